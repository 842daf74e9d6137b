"""Integral images: the sum of any rectangle from four look-ups."""

import math

import torch
from torch import Tensor

from gpuvis.core.memory import recycled_empty
from gpuvis.errors import GpuvisError
from gpuvis.learn.points import PointsLike, as_tensor

ROW_VALUES = 1024  # in one row of all images, from which adding whole rows pays
BAND_VALUES = 2**17  # which fill a second-level cache of 1 MiB


def integral_image(values: PointsLike) -> Tensor:
    """(..., H + 1, W + 1) sums of (..., H, W) values: entry [y, x] adds all above and left of it.

    Integers are summed exactly, as int64, and floats as float64.
    """
    values = as_tensor(values)
    if values.ndim < 2:
        raise GpuvisError(f"values have the shape {tuple(values.shape)}; pass (..., H, W)")
    dtype = torch.float64 if values.is_floating_point() else torch.int64
    *batch, height, width = values.shape
    sums = recycled_empty((*batch, height + 1, width + 1), values.device, dtype)
    sums[..., 0, :], sums[..., 0] = 0, 0
    inner, row_values = sums[..., 1:, 1:], math.prod(batch) * width
    if not sums.is_cpu or row_values < ROW_VALUES:
        inner.copy_(values).cumsum_(-1).cumsum_(-2)
        return sums
    # A CPU's cumsum walks each column alone, against the cache. So whole rows are added, in bands
    # that are finished while they are still in it.
    above, rows = sums[..., 0, 1:], max(1, BAND_VALUES // row_values)
    for band, source in zip(inner.split(rows, -2), values.split(rows, -2), strict=True):
        for row in band.copy_(source).cumsum_(-1).unbind(-2):
            above = row.add_(above)
    return sums


def rectangle_sums(integral: Tensor, rectangles: PointsLike) -> Tensor:
    """(..., R) sums of (R, 4) rectangles x, y, width, height, from an `integral_image`."""
    boxes = as_tensor(rectangles, integral.device)
    if boxes.ndim != 2 or boxes.shape[1] != 4 or boxes.is_floating_point():
        raise GpuvisError("rectangles must be (R, 4) whole numbers: x, y, width, height")
    left, top, width, height = boxes.long().unbind(1)
    right, bottom = left + width, top + height
    if ((boxes < 0).any(1) | (right >= integral.shape[-1]) | (bottom >= integral.shape[-2])).any():
        raise GpuvisError("a rectangle leaves the image; give x, y, width and height within it")
    lower = integral[..., bottom, right] - integral[..., bottom, left]
    return lower - integral[..., top, right] + integral[..., top, left]
