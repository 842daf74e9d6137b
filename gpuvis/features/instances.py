"""`Instances`: the copies of known objects that `ObjectFinder` found."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor

from gpuvis.core.detections import Detection, Detections
from gpuvis.features.keypoints import Keypoints
from gpuvis.io.decode import ImageLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Instances(Detections):
    """Objects with their poses. The `score` counts the `matches`, less for repeated texture.

    Attributes:
        picture: (N,) which of the fitted pictures.
        matches: (N,) how many keypoints agree on the pose.
        pose: (N, 2, 3) affine maps from (x, y, 1) in the picture to (x, y) in the scene.
        corners: (N, 4, 2) the picture's corners in the scene, clockwise from its top left.
        first_keypoint: (N,) where each row's `matches` keypoints start in `keypoints`.
        keypoints: the scene's keypoints that were used. A single object has its own.
    """

    picture: Tensor
    matches: Tensor
    pose: Tensor
    corners: Tensor
    first_keypoint: Tensor
    keypoints: Keypoints

    def outlines(self) -> Tensor:
        return self.corners

    def __getitem__(self, index: int) -> Detection:
        found = super().__getitem__(index)
        first = vars(found).pop("first_keypoint")
        used = self.keypoints.take(slice(first, first + found.matches))
        found.keypoints = used.to(self.pose.device)
        return found

    def records(self) -> list[dict[str, Any]]:
        rows = super().records()
        return [{k: v for k, v in row.items() if k != "first_keypoint"} for row in rows]

    def plot(self, scene: ImageLike) -> "Figure":
        """Draws each object's parallelogram and keypoints on the scene."""
        from gpuvis.plot.features import plot_instances

        return plot_instances(self, scene)
