"""Affine maps on unit coordinates, where a square picture spans -1..1 whatever its resolution."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.device import constant
from gpuvis.features.geometry import determinant, product


@constant
def cell_centres(count: int, device: torch.device) -> Tensor:
    """(count,) centres of equal cells that span -1..1."""
    return torch.linspace(1 / count - 1, 1 - 1 / count, count, device=device)


@constant
def cell_points(count: int, device: torch.device) -> Tensor:
    """(3, count * count) homogeneous (x, y, 1) of a square grid's cells, row by row."""
    y, x = torch.meshgrid([cell_centres(count, device)] * 2, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)]).flatten(1)


def similarity(scale: Tensor, angle: Tensor, mirrored: Tensor, shift: Tensor) -> Tensor:
    """(..., 2, 3) maps that negate y where `mirrored`, then scale, turn and shift by (..., 2)."""
    cos, sin, sign = scale * angle.cos(), scale * angle.sin(), 1 - 2 * mirrored.float()
    entries = torch.broadcast_tensors(
        cos, -sin * sign, shift[..., 0], sin, cos * sign, shift[..., 1]
    )
    return torch.stack(entries, -1).unflatten(-1, (2, 3))


def scaling(scale: Tensor, shift: Tensor) -> Tensor:
    """(..., 2, 3) maps that multiply (x, y) by (..., 1 or 2) `scale` and add (..., 2) `shift`."""
    return torch.cat([scale.expand_as(shift).diag_embed(), shift[..., None]], -1)


@constant
def from_pixels(side: int, device: torch.device) -> Tensor:
    """The (2, 3) map from the pixels of a square picture to unit coordinates."""
    one = torch.ones(2, device=device)
    return scaling(one * (2 / side), one * (1 / side - 1))


def composed(outer: Tensor, inner: Tensor) -> Tensor:
    """The (..., 2, 3) maps that apply `inner`, then `outer`."""
    return product(outer[..., :2], inner) + F.pad(outer[..., 2:], (2, 0))


def turn_of(maps: Tensor) -> tuple[Tensor, Tensor]:
    """The (...) `angle` and `mirrored` that `similarity` takes, of (..., 2, 3) maps."""
    mirrored = determinant(maps) < 0
    sign = 1 - 2 * mirrored
    sin, cos = maps[..., 1, 0] - sign * maps[..., 0, 1], maps[..., 0, 0] + sign * maps[..., 1, 1]
    return torch.atan2(sin, cos), mirrored


def warped(maps: Tensor, poses: Tensor, side: int, outside: str = "zeros") -> Tensor:
    """Samples (N, C, H, W) maps where (N, M, 2, 3) poses send a grid: (N, C, M, side, side)."""
    points = (poses @ cell_points(side, maps.device)).mT
    samples = F.grid_sample(maps, points, padding_mode=outside, align_corners=False)
    return samples.unflatten(3, (side, side))


def averaging(centres: Tensor, width: Tensor | float, count: int) -> Tensor:
    """(..., N, count) tent weights that resample a row of `count` cells.

    Args:
        centres: (..., N) where to sample.
        width: how far each tent reaches, as a number or (..., 1, 1).
        count: cells of the row. It is zero beyond them.
    """
    distance = (centres[..., None] - cell_centres(count, centres.device)).abs_()
    weights = distance.div_(-width).add_(1).clamp_(min=0)
    inside = (centres.abs() < 1)[..., None]
    return weights.mul_(inside / weights.sum(-1, keepdim=True).clamp(min=1e-6))


def smoothed(maps: Tensor, side: int, reach: float) -> Tensor:
    """(..., S, S) maps as (..., side, side) means under tents that reach `reach` new cells."""
    weights = _tents(maps.shape[-1], side, reach, maps.device)
    return weights @ (maps @ weights.T)


@constant
def _tents(count: int, side: int, reach: float, device: torch.device) -> Tensor:
    return averaging(cell_centres(side, device), 2 * reach / side, count)
