"""Integral images: the sum of any rectangle from four look-ups."""

import torch
from torch import Tensor

from gpuvis.core.memory import recycled_empty
from gpuvis.errors import GpuvisError
from gpuvis.learn.points import PointsLike, as_tensor

ROW_VALUES = 1024  # in one row of all images, from which adding whole rows pays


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
    sums[..., 1:, 1:] = values
    sums.cumsum_(-1)
    if sums.device.type != "cpu" or sums[..., 0, :].numel() < ROW_VALUES:
        return sums.cumsum_(-2)
    for row in range(1, height):  # a CPU's cumsum walks each column alone, against the cache
        sums[..., row + 1, :].add_(sums[..., row, :])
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
