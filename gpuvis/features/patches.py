"""The geometry of square patches. x points right, y down, and angles turn from x towards y."""

import torch
from torch import Tensor

from gpuvis.core.device import constant


def oriented_axes(radius: Tensor | float, angle: Tensor) -> Tensor:
    """(..., 2, 2) axes of patches with (...) half sides, whose x axes point along (...) radians."""
    cos, sin = radius * angle.cos(), radius * angle.sin()
    return torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2))


@constant
def patch_points(size: int, device: torch.device) -> Tensor:
    """(3, size * size) homogeneous sample positions (x, y, 1) in -1..1, row by row."""
    steps = torch.linspace(-1, 1, size, device=device)
    x, y = torch.meshgrid(steps, steps, indexing="xy")
    return torch.stack([x, y, torch.ones_like(x)]).flatten(1)


def gradients(patches: Tensor) -> Tensor:
    """(2, ..., M) central differences along x and y of (..., P, P) patches.

    The patches are read as one long row, which is much faster than P short ones. The M values
    thus include some that wrap around a side; `gradient_window` gives those no weight.
    """
    size, flat = patches.shape[-1], patches.flatten(-2)
    result = flat.new_empty(2, *flat.shape[:-1], size * (size - 2))
    torch.sub(flat[..., size + 1 : 1 - size], flat[..., size - 1 : -1 - size], out=result[0])
    torch.sub(flat[..., 2 * size :], flat[..., : -2 * size], out=result[1])
    return result


def gradient_points(size: int, device: torch.device) -> Tensor:
    """(2, M) the x and y, in -1..1, of a patch's `gradients`."""
    return patch_points(size, device)[:2, size:-size]


@constant
def gradient_window(size: int, sigma: float, device: torch.device) -> Tensor:
    """(M,) Gaussian weights for a patch's `gradients`, with `sigma` as a share of the half side."""
    x, y = gradient_points(size, device)
    return ((x * x + y * y) / (-2 * sigma**2)).exp() * (x.abs() < 1)
