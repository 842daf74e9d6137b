"""`Detections`: the table that every stage which finds objects returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from gpuvis.core.images import ImagesLike
from gpuvis.core.ragged import Ragged
from gpuvis.core.table import Table
from gpuvis.io.decode import ImageLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Detection(SimpleNamespace):
    """One object: its label, and its row of each column. Single values are Python numbers."""

    label: str
    score: float
    box: Tensor
    angle: float

    def __repr__(self) -> str:
        box = [round(value, 1) for value in self.box.tolist()]
        return f"Detection({self.label!r}, score={self.score:.3g}, box={box})"


@dataclass(frozen=True, eq=False, repr=False)
class Detections(Table):
    """Found objects, the best first. `detections[i]` is one `Detection`.

    A stage subclasses it to add columns of its own, which each `Detection` then has too.

    Attributes:
        names: the labels that `label_index` points to.
        label_index: (N,).
        score: (N,) higher is better; each stage says on what scale.
        box: (N, 4) upright, as x0, y0, x1, y1.
        angle: (N,) radians from x towards y, by which the object is turned.
    """

    names: tuple[str, ...]
    label_index: Tensor
    score: Tensor
    box: Tensor
    angle: Tensor

    @property
    def labels(self) -> list[str]:
        """The label of each row."""
        return [self.names[index] for index in self.label_index.tolist()]

    def outlines(self) -> Tensor:
        """(N, 4, 2) the corners to draw, clockwise from the object's top left."""
        return self.box[:, [0, 1, 2, 1, 2, 3, 0, 3]].view(-1, 4, 2)

    def __getitem__(self, index: int) -> Detection:
        """Override this to give an object what is not a column."""
        row = range(len(self))[index]
        values: dict[str, Any] = {
            name: column[row].item() if column.ndim == 1 else column[row]
            for name, column in self.columns().items()
        }
        return Detection(label=self.names[values.pop("label_index")], **values)

    def __iter__(self) -> Iterator[Detection]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        labels = ", ".join(sorted(set(self.labels))) or "none"
        return f"{type(self).__name__}({len(self)}: {labels})"

    def numpy(self) -> dict[str, np.ndarray]:
        """The columns as NumPy arrays, with the labels as "label"."""
        return {"label": np.array(self.labels, dtype=str), **super().numpy()}

    def records(self) -> list[dict[str, Any]]:
        """One dict of plain values per object, with its "label"."""
        return [{"label": self.names[row.pop("label_index")], **row} for row in super().records()]

    def plot(self, image: ImageLike) -> "Figure":
        """Each object's outline, label and score on its image."""
        from gpuvis.plot.detections import plot_detections

        return plot_detections([self], [image])


class BatchDetections[Objects: Detections](Ragged[Objects]):
    """The objects in each of several images: `found[i]` is the table of image i."""

    def plot(self, images: ImagesLike) -> "Figure":
        """The outlines on the first few of their images."""
        from gpuvis.plot.detections import plot_detections

        return plot_detections(self, images)


def bounding_box(points: Tensor) -> Tensor:
    """The (..., 4) upright boxes x0, y0, x1, y1 around (..., P, 2) points."""
    return torch.cat([points.amin(-2), points.amax(-2)], -1)
