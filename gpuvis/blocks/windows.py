"""Sliding windows: unfolded, summed, and compared through their moments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError
from gpuvis.learn.distances import FLAT, Metric

# A window whose deviations are shorter than this share of the contrast around it counts as flat:
# the rounding of a float32 product would be most of its correlation.
UNRESOLVED = 1e-5


def unfold_blocks(images: Tensor, size: int | tuple[int, int], stride: int = 1) -> Tensor:
    """The (h, w) windows of (B, C, H, W) images, row by row, as (B, N, C * h * w) blocks."""
    height, width = (size, size) if isinstance(size, int) else size
    require_inside((height, width), images.shape[-2:])
    windows = images.unfold(2, height, stride).unfold(3, width, stride)
    return windows.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)


def require_inside(window: tuple[int, ...], image: tuple[int, ...]) -> None:
    """Refuses an (h, w) window that does not fit into an (H, W) image."""
    if not (0 < window[0] <= image[0] and 0 < window[1] <= image[1]):
        raise GpuvisError(
            f"a window of {window[1]} x {window[0]} pixels does not fit into an image of "
            f"{image[1]} x {image[0]}; use a smaller one"
        )


def box_sum(values: Tensor, size: tuple[int, int]) -> Tensor:
    """The sum of each (h, w) window of (..., H, W) values, as (..., H - h + 1, W - w + 1).

    Sums of 1, 2, 4... neighbours are added, so unlike with an integral image nothing cancels.
    """
    require_inside(size, values.shape[-2:])
    return _running_sum(_running_sum(values, size[0], -2), size[1], -1)


def _running_sum(values: Tensor, size: int, dim: int) -> Tensor:
    sums, span = values, 1
    for bit in f"{size:b}"[1:]:
        grown = 2 * span + int(bit)
        length = values.shape[dim] - grown + 1
        sums = sums.narrow(dim, 0, length) + sums.narrow(dim, span, length)
        if bit == "1":
            sums += values.narrow(dim, 2 * span, length)
        span = grown
    return sums


def tiles(shape: tuple[int, ...], size: tuple[int, ...]) -> Iterator[tuple[slice, slice]]:
    """The rows and columns of (h, w) tiles that cover an (H, W) grid."""
    for top, left in product(range(0, shape[0], size[0]), range(0, shape[1], size[1])):
        yield slice(top, min(top + size[0], shape[0])), slice(left, min(left + size[1], shape[1]))


def crops(images: Tensor, image: Tensor, top: Tensor, left: Tensor, size: Sequence[int]) -> Tensor:
    """(N, C, h, w) windows of (B, C, H, W) images, at (N,) places that lie inside them."""
    return images.unfold(2, size[0], 1).unfold(3, size[1], 1)[image, :, top, left]


@dataclass(frozen=True, eq=False, repr=False)
class Spread(Table):
    """What the block distances need of windows, besides their products with each other.

    Attributes:
        mean: (C, ...) of each channel.
        energy: (...) the sum of squared deviations from those means; 0 for a flat window.
        scale: (...) the factor that gives those deviations length 1, or 0.
    """

    mean: Tensor
    energy: Tensor
    scale: Tensor

    @classmethod
    def of_sums(cls, sums: Tensor, squares: Tensor, area: Tensor | int, floor: Tensor) -> "Spread":
        """From (C, ...) sums and (...) sums of squares in float64. Energy up to `floor` is flat."""
        mean = sums / area
        energy = squares
        for total, own in zip(sums, mean, strict=True):
            energy = energy.addcmul(total, own, value=-1)
        energy = energy.float().relu_()
        # A comparison into floats is vectorized, which a mask is not.
        energy *= torch.gt(energy, floor.float(), out=torch.empty_like(energy))
        return cls(mean.float(), energy, energy.rsqrt().nan_to_num_(posinf=0))


def channel_sum(values: Tensor) -> Tensor:
    """(C, ...) values summed over C."""
    return values[0] if len(values) == 1 else values.sum(0)


def flat_energy(level: Tensor, variance: Tensor | float, area: Tensor | int) -> Tensor:
    """The energy that is only rounding, where pixels have (C, ...) levels and (...) variance."""
    rounding = FLAT * torch.finfo(torch.float32).eps
    return UNRESOLVED**2 * variance + area * rounding**2 * channel_sum(level.square())


def block_distance(
    cross: Tensor, first: Spread, second: Spread, area: Tensor | int, metric: Metric
) -> Tensor:
    """Turns `cross`, the summed products of two windows' deviations, into `metric`, in place.

    This is `ssd`, `zero_mean_ssd` or `correlation` for windows that were never unfolded.
    """
    if metric == "zncc":
        return cross.mul_(first.scale).mul_(second.scale).clamp_(-1, 1)
    distance = torch.add(first.energy, cross, alpha=-2, out=cross).add_(second.energy).relu_()
    if metric == "ssd":
        for one, other in zip(first.mean, second.mean, strict=True):
            distance += (one - other).square_().mul_(area)
    return distance
