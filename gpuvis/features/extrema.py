"""Tests on differences of Gaussians, in fixed shapes: local maxima and the Hessian's edge test."""

from torch import Tensor

from gpuvis.blocks.peaks import neighbourhood_max

__all__ = ["hessian", "neighbourhood_max", "on_edge"]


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
