"""Tests on differences of Gaussians, in fixed shapes: local maxima and the Hessian's edge test."""

import torch
from torch import Tensor


def neighbourhood_max(maps: Tensor, radius: int = 1) -> Tensor:
    """The maximum of each full square window: (..., H, W) to (..., H - 2 radius, W - 2 radius)."""
    # Shifted slices are some twenty times faster than max_pool2d on a CPU.
    for _ in range(2 * radius):
        maps = torch.maximum(maps[..., 1:, :], maps[..., :-1, :])
        maps = torch.maximum(maps[..., 1:], maps[..., :-1])
    return maps


def hessian(maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Second differences xx, yy and xy of (..., H, W) maps, each (..., H - 2, W - 2)."""
    centre = maps[..., 1:-1, 1:-1]
    xx = (maps[..., 1:-1, 2:] + maps[..., 1:-1, :-2]).sub_(centre, alpha=2)
    yy = (maps[..., 2:, 1:-1] + maps[..., :-2, 1:-1]).sub_(centre, alpha=2)
    across = maps[..., 2:] - maps[..., :-2]
    return xx, yy, (across[..., 2:, :] - across[..., :-2, :]).mul_(0.25)


def on_edge(xx: Tensor, yy: Tensor, xy: Tensor, ratio: float = 10.0) -> Tensor:
    """True where the two principal curvatures differ in sign, or by more than `ratio` times."""
    return (xx + yy).square_() * ratio >= (xx * yy - xy * xy) * (ratio + 1) ** 2
