"""`Objects`: what `Categorizer.detect` finds in a picture."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.detections import Detection, Detections

MASK_SIDE = 64  # cells per side on which a mask is kept


class Object(Detection):
    """One row of `Objects`. Its label is None if it matches no prototype."""

    box_mask: Tensor
    image_size: Tensor

    @property
    def mask(self) -> Tensor:
        """(H, W) booleans over the whole original. It is made anew on each use."""
        width, height = self.image_size.tolist()
        x0, y0, x1, y1 = (value + 0.5 for value in self.box.tolist())
        left, top = min(max(round(x0), 0), width - 1), min(max(round(y0), 0), height - 1)
        mask = self.box_mask.new_zeros(height, width, dtype=torch.bool)
        part = mask[top : max(round(y1), top + 1), left : max(round(x1), left + 1)]
        part.copy_(
            F.interpolate(self.box_mask[None, None].float(), part.shape, mode="bilinear")[0, 0]
            > 127
        )
        return mask


@dataclass(frozen=True, eq=False, repr=False)
class Objects(Detections):
    """N objects. `names` are the model's categories, and a `label_index` of -1 is no label.

    Attributes:
        score: (N,) in 0..1, as in a `Result`.
        confidence: (N,) the probability that it is an object, and of its best category.
        mirrored: (N,) see `Result`.
        prototype: (N,) the best one.
        box_mask: (N, s, s) uint8; each one's mask, stretched over its `box`.
        image_size: (N, 2) the original's width and height.
    """

    confidence: Tensor
    mirrored: Tensor
    prototype: Tensor
    box_mask: Tensor
    image_size: Tensor

    @classmethod
    def none(cls, names: tuple[str, ...], device: torch.device) -> Self:
        """A table with no rows."""
        empty = torch.zeros(0, device=device)
        index, masks = empty.long(), empty.byte().view(0, MASK_SIDE, MASK_SIDE)
        return cls(
            names,
            index,
            empty,
            empty.view(0, 4),
            empty,
            empty,
            empty > 0,
            index,
            masks,
            index.view(0, 2),
        )

    @property
    def labels(self) -> list[Any]:
        """The label of each row, or None."""
        return [None if index < 0 else self.names[index] for index in self.label_index.tolist()]

    def __getitem__(self, index: int) -> Object:
        values = vars(super().__getitem__(index))
        return Object(
            **values | {"label": values["label"] if self.label_index[index] >= 0 else None}
        )

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {label}" for label, count in self.counts().items())
        return f"Objects({len(self)}: {counts or 'none'})"

    def counts(self) -> dict[str | None, int]:
        """How many objects have each label, the commonest first."""
        return dict(Counter(self.labels).most_common())

    def numpy(self) -> dict[str, np.ndarray]:
        return super().numpy() | {"label": np.array(self.labels, dtype=object)}

    def records(self) -> list[dict[str, Any]]:
        """One dict of plain values per object, without its mask."""
        names = ("score", "confidence", "box", "angle", "mirrored", "prototype")
        columns = {"label": self.labels} | {name: getattr(self, name).tolist() for name in names}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
