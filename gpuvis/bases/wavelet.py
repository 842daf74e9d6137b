"""The Haar basis and its multi-level transform, orthonormal at any size.

A level turns neighbouring coefficients a, b into (a + b) / sqrt 2 and (a - b) / sqrt 2. An odd one
out waits for the next level. It then covers fewer samples than its partner, and the pair is
weighted by that, so a constant signal still has no detail.
"""

import math

import torch
from torch import Tensor

from gpuvis.bases.orthonormal import as_signals, unit_signals
from gpuvis.core.device import chunks
from gpuvis.core.memory import recycled_empty
from gpuvis.learn.points import PointsLike, checked_count


def haar_transform(x: PointsLike, dims: int = 1, levels: int | None = None) -> Tensor:
    """The Haar coefficients of (..., N) signals or, with `dims=2`, of (..., H, W) images.

    They have the input's shape: each level leaves its averages in the first half of each axis,
    for the next level, and its details in the second. Without `levels`, one average remains.
    """
    return _in_levels(x, dims, levels, inverse=False)


def inverse_haar_transform(
    coefficients: PointsLike, dims: int = 1, levels: int | None = None
) -> Tensor:
    """The signals or images that `haar_transform` was given."""
    return _in_levels(coefficients, dims, levels, inverse=True)


def haar_basis(size: int | tuple[int, int], dtype: torch.dtype = torch.float32) -> Tensor:
    """(D, D) orthonormal rows in the order of `haar_transform`, flattened for an (h, w) size."""
    units = unit_signals(size)
    return inverse_haar_transform(units, units.ndim - 1).flatten(1).to(dtype)


def _in_levels(x: PointsLike, dims: int, levels: int | None, inverse: bool) -> Tensor:
    signals = as_signals(x, dims)
    size = signals.shape[-dims:]
    count = (max(size) - 1).bit_length()
    count = count if levels is None else min(checked_count("levels", levels, 0), count)
    values = (
        recycled_empty(signals.shape, signals.device, signals.dtype).copy_(signals).view(-1, *size)
    )
    for some in chunks(len(values), 4 * values[:1].nbytes, values.device):
        for level in reversed(range(count)) if inverse else range(count):
            corner = (some, *(slice(math.ceil(side / 2**level)) for side in size))
            averages = values[corner]
            for dim in range(-dims, 0):
                averages = (_join if inverse else _split)(averages, dim, size[dim], level)
            values[corner] = averages
    return values.view(signals.shape)


def _reflect(first: Tensor, second: Tensor, dim: int, length: int, level: int) -> list[Tensor]:
    """Averages and details of pairs along an axis of `length` samples. It is its own inverse."""
    pairs, span = first.shape[dim], 2**level
    turned = [(first + second).mul_(math.sqrt(0.5)), (first - second).mul_(math.sqrt(0.5))]
    if pairs and (last := length - (2 * pairs - 1) * span) < span:
        cos, sin = math.sqrt(span / (span + last)), math.sqrt(last / (span + last))
        a, b = first.select(dim, -1), second.select(dim, -1)
        turned[0].select(dim, -1).copy_(cos * a + sin * b)
        turned[1].select(dim, -1).copy_(sin * a - cos * b)
    return turned


def _split(values: Tensor, dim: int, length: int, level: int) -> Tensor:
    pairs, odd = divmod(values.shape[dim], 2)
    paired, single = values.split([2 * pairs, odd], dim)
    first, second = paired.unflatten(dim, (pairs, 2)).unbind(dim)
    averages, details = _reflect(first, second, dim, length, level)
    return torch.cat([averages, single, details], dim)


def _join(values: Tensor, dim: int, length: int, level: int) -> Tensor:
    pairs, odd = divmod(values.shape[dim], 2)
    averages, single, details = values.split([pairs, odd, pairs], dim)
    paired = torch.stack(_reflect(averages, details, dim, length, level), dim).flatten(dim - 1, dim)
    return torch.cat([paired, single], dim) if odd else paired
