"""The geometry of square patches. x points right, y down, and angles turn from x towards y."""

from functools import lru_cache

import torch
from torch import Tensor


def oriented_axes(radius: Tensor, angle: Tensor) -> Tensor:
    """(..., 2, 2) axes of patches with (...) half sides, whose x axes point along (...) radians."""
    cos, sin = radius * angle.cos(), radius * angle.sin()
    return torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2))


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def patch_points(size: int, device: torch.device) -> Tensor:
    """(3, size * size) homogeneous sample positions (x, y, 1) in -1..1, row by row."""
    steps = torch.linspace(-1, 1, size, device=device)
    x, y = torch.meshgrid(steps, steps, indexing="xy")
    return torch.stack([x, y, torch.ones_like(x)]).flatten(1)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def gaussian_window(size: int, sigma: float, device: torch.device) -> Tensor:
    """(size * size,) weights that peak at 1, with `sigma` as a share of the half side."""
    return (patch_points(size, device)[:2].square().sum(0) / (-2 * sigma**2)).exp()


def gradients(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences of (..., P, P) patches along x and y, each (..., (P - 2) ** 2)."""
    dx = patches[..., 1:-1, 2:] - patches[..., 1:-1, :-2]
    dy = patches[..., 2:, 1:-1] - patches[..., :-2, 1:-1]
    return dx.flatten(-2), dy.flatten(-2)
