"""Peaks of sampled values: local maxima, and their places between the samples."""

import torch
from torch import Tensor

MAX_TILT = 0.9  # at 1, a valley of distances has no lowest point
LEAST_CURVATURE = 1e-12  # of a parabola; level samples then peak at the middle one


def neighbourhood_max(maps: Tensor, radius: int = 1) -> Tensor:
    """The maximum of each full square window: (..., H, W) to (..., H - 2 radius, W - 2 radius)."""
    # Shifted slices are some twenty times faster than max_pool2d on a CPU.
    return running_max(running_max(maps, -2, radius), -1, radius)


def running_max(values: Tensor, dim: int, radius: int = 1, step: int = 1) -> Tensor:
    """The maximum of each 2 radius + 1 values that lie `step` apart along `dim`."""
    lead = (slice(None),) * (dim % values.ndim)
    first, second = (*lead, slice(-step)), (*lead, slice(step, None))
    for _ in range(2 * radius):
        values = torch.maximum(values[first], values[second])
    return values


def parabola_peak(before: Tensor, middle: Tensor, after: Tensor) -> Tensor:
    """Where the parabolas through values at -1, 0 and 1 peak; far off, if they have no peak."""
    return (after - before).div_(
        (4 * middle).sub_(before + after, alpha=2).clamp_(min=LEAST_CURVATURE)
    )


def parabola_value(values: Tensor, at: Tensor) -> Tensor:
    """(..., N) the parabolas through (3, ..., N) values at -1, 0 and 1, at (N,) places."""
    before, middle, after = values
    half, square = at / 2, at * at
    return (
        (middle * (1 - square)).addcmul_(before, half * (at - 1)).addcmul_(after, half * (at + 1))
    )


def lowest_point(cost: Tensor) -> tuple[Tensor, Tensor]:
    """Where the quadric through (3, 3, ...) neighbouring distances is lowest.

    An axis with an infinite neighbour, or of length 1, is not refined. No distance is negative, so
    the dip cannot be deeper than the middle one: a perfect match stays put.

    Returns:
        (...) x and y offsets from the middle, within -0.5..0.5.
    """
    row, column = cost[len(cost) // 2], cost[:, cost.shape[1] // 2]
    middle = row[len(row) // 2]
    # In units of each axis' curvature, the quadric is (x^2 + y^2) / 2 + tilt x y - slope . (x, y).
    unit_x, unit_y = ((line[0] + line[-1] - 2 * middle).rsqrt_() for line in (row, column))
    slope_x, slope_y = (row[0] - row[-1]) * unit_x / 2, (column[0] - column[-1]) * unit_y / 2
    tilt = (cost[0, 0] - cost[0, -1] + cost[-1, -1] - cost[-1, 0]) * unit_x * unit_y / 4
    for values in (unit_x, unit_y, slope_x, slope_y, tilt):
        values.nan_to_num_(0, 0, 0)
    tilt.clamp_(-MAX_TILT, MAX_TILT)
    x, y = ((a - tilt * b) / (1 - tilt**2) for a, b in ((slope_x, slope_y), (slope_y, slope_x)))
    share = (2 * middle.relu() / (x * slope_x + y * slope_y)).nan_to_num_(0).clamp_(0, 1).sqrt_()
    return (x * unit_x * share).clamp_(-0.5, 0.5), (y * unit_y * share).clamp_(-0.5, 0.5)
