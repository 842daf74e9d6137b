"""`Detections`: the objects that `ObjectFinder` found."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import Tensor

from gpuvis.core.table import Table
from gpuvis.features.keypoints import Keypoints
from gpuvis.io.decode import ImageLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Detection:
    """One object in a scene. The fields are those of a row of `Detections`."""

    label: str
    picture: int
    matches: int
    pose: Tensor = field(repr=False)
    corners: Tensor = field(repr=False)
    keypoints: Keypoints = field(repr=False)


@dataclass(frozen=True, eq=False, repr=False)
class Detections(Table):
    """Found objects, those with the most matches first. `detections[i]` is one `Detection`.

    Attributes:
        picture: (N,) which of the fitted pictures.
        matches: (N,) how many keypoints agree on the pose.
        pose: (N, 2, 3) affine maps from (x, y, 1) in the picture to (x, y) in the scene.
        corners: (N, 4, 2) the picture's corners in the scene, clockwise from its top left.
        first_keypoint: (N,) where each row's `matches` keypoints start in `keypoints`.
        keypoints: the scene's keypoints that were used.
        picture_labels: the label of each fitted picture.
    """

    picture: Tensor
    matches: Tensor
    pose: Tensor
    corners: Tensor
    first_keypoint: Tensor
    keypoints: Keypoints
    picture_labels: tuple[str, ...]

    @property
    def labels(self) -> list[str]:
        """The label of each row."""
        return [self.picture_labels[picture] for picture in self.picture.tolist()]

    def __getitem__(self, index: int) -> Detection:
        row = range(len(self))[index]
        picture, count, first = (
            int(column[row]) for column in (self.picture, self.matches, self.first_keypoint)
        )
        used = self.keypoints.take(slice(first, first + count)).to(self.pose.device)
        label = self.picture_labels[picture]
        return Detection(label, picture, count, self.pose[row], self.corners[row], used)

    def __iter__(self) -> Iterator[Detection]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Detections({len(self)}: {', '.join(sorted(set(self.labels))) or 'none'})"

    def records(self) -> list[dict[str, Any]]:
        """One dict per object: label, picture, matches, pose and corners."""
        return [
            {"label": label, **{k: v for k, v in record.items() if k != "first_keypoint"}}
            for label, record in zip(self.labels, super().records(), strict=True)
        ]

    def plot(self, scene: ImageLike) -> "Figure":
        """Draws each object's parallelogram and keypoints on the scene."""
        from gpuvis.plot.features import plot_detections

        return plot_detections(self, scene)
