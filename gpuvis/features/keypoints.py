"""`Keypoints` and `Features`: the tables that SIFT returns, and their conversions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError
from gpuvis.features.geometry import determinant, mapped, product, stretch
from gpuvis.features.patches import oriented_axes
from gpuvis.io.decode import ImageLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REGION_RADIUS = 6.0  # sigmas: half the side of the square that a descriptor's 4 x 4 cells cover


@dataclass(frozen=True, eq=False, repr=False)
class Keypoints(Table):
    """Points with a size, an orientation and a shape.

    Attributes:
        xy: (N, 2) pixels.
        axes: (N, 2, 2). The columns are the keypoint's own x and y axes, one sigma long.
        response: (N,) the |DoG| at the point, in grey values of 0..1.
    """

    xy: Tensor
    axes: Tensor
    response: Tensor

    @property
    def sigma(self) -> Tensor:
        """(N,) the scale in pixels."""
        return determinant(self.axes).abs().sqrt()

    @property
    def narrowest(self) -> Tensor:
        """(N,) the scale in pixels across the ellipse; `sigma` for a round keypoint."""
        return self.sigma / stretch(self.axes).sqrt()

    @property
    def angle(self) -> Tensor:
        """(N,) radians from the image's x axis towards its y axis, so clockwise on the screen."""
        return torch.atan2(self.axes[:, 1, 0], self.axes[:, 0, 0])

    @staticmethod
    def at(xy: Any, sigma: Any = 2.0, angle: Any = 0.0) -> "Keypoints":
        """Round keypoints at (N, 2) places, with one or N sigmas (pixels) and angles (radians)."""
        xy = torch.as_tensor(xy, dtype=torch.float32, device=getattr(xy, "device", "cpu"))
        sigma, angle = (
            torch.as_tensor(v, dtype=xy.dtype, device=xy.device) for v in (sigma, angle)
        )
        xy = xy if xy.numel() else xy.reshape(0, 2)
        if xy.shape[1:] != (2,) or {sigma.shape, angle.shape} - {(), (len(xy),)}:
            raise GpuvisError(
                f"xy is {tuple(xy.shape)}, sigma {tuple(sigma.shape)} and angle "
                f"{tuple(angle.shape)}; give (N, 2) places, and one or N of each of the others"
            )
        axes = oriented_axes(sigma.expand(len(xy)), angle)
        if not (xy.isfinite().all() & axes.isfinite().all() & (sigma > 0).all()):
            raise GpuvisError("keypoints need finite places and angles, and sigmas above 0")
        return Keypoints(xy, axes, torch.zeros_like(xy[:, 0]))

    @staticmethod
    def from_opencv(points: Sequence[Any]) -> "Keypoints":
        """The keypoints of a sequence of `cv2.KeyPoint`. One with no angle is upright."""
        angles = [math.radians(max(0, p.angle)) for p in points]
        found = Keypoints.at([p.pt for p in points], [p.size / 2 for p in points], angles)
        return replace(found, response=found.xy.new_tensor([p.response for p in points]))

    def to_opencv(self) -> list[Any]:
        """A `cv2.KeyPoint` for each row, which has no room for an affine shape. Needs OpenCV."""
        import cv2

        columns = [*self.xy.T, 2 * self.sigma, self.angle.rad2deg() % 360, self.response]
        return [cv2.KeyPoint(*row) for row in torch.stack(columns, 1).tolist()]

    def to_laf(self) -> Tensor:
        """(1, N, 2, 3) local affine frames of the described regions, as kornia takes them."""
        return torch.cat([REGION_RADIUS * self.axes, self.xy[..., None]], 2)[None]

    def transformed(self, maps: Tensor) -> Self:
        """The keypoints after one (2, 3) affine map, or (N, 2, 3) maps."""
        return replace(self, xy=mapped(maps, self.xy), axes=product(maps[..., :2], self.axes))

    def plot(self, image: ImageLike) -> "Figure":
        """Draws the keypoints on their image."""
        from gpuvis.plot.features import plot_keypoints

        return plot_keypoints(self, image)


@dataclass(frozen=True, eq=False, repr=False)
class Features(Keypoints):
    """Keypoints with (N, D) `descriptors`."""

    descriptors: Tensor
