"""Affine maps on unit coordinates, where a square picture spans -1..1 whatever its resolution."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.device import constant
from gpuvis.core.products import matmul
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


def resampled(maps: Tensor, centre: Tensor, half: Tensor, side: int) -> Tensor:
    """Squares of (B, C, S, S) maps as (B, C, side, side), antialiased, and 0 beyond the maps.

    Args:
        centre: (B, 2) of the squares.
        half: (B, 1) half their sides.
    """
    count, planes = maps.shape[-1], maps.shape[0] * maps.shape[1]
    points = centre[..., None].addcmul(half[..., None], cell_centres(side, maps.device))
    reach = (half * (count / side)).clamp_(min=1)[..., None, None]
    cells, weights = _taps(points, reach, float(reach.max()), count)
    firsts = torch.arange(0, planes * count, count, device=maps.device).view(len(maps), -1, 1, 1)
    for axis in (1, 0):
        # A bag adds up a few whole rows, which is several times faster than a matrix of weights.
        rows = cells[:, axis, None] + firsts
        shares = weights[:, axis, None].expand_as(rows).flatten(0, 2)
        sums = F.embedding_bag(
            rows.flatten(0, 2), maps.flatten(0, 2), mode="sum", per_sample_weights=shares
        )
        maps = sums.view(*rows.shape[:3], -1).mT
    return maps.contiguous()


def _taps(
    points: Tensor, reach: Tensor | float, longest: float, count: int
) -> tuple[Tensor, Tensor]:
    """The (..., T) cells under tents at (...) points of a row, and their weights.

    Args:
        reach, longest: of each tent in cells, which broadcasts to (..., 1); and its maximum.
        count: cells of the row. A point beyond them gets no weights.
    """
    place = (points[..., None] + 1).mul_(count / 2).sub_(0.5)
    steps = torch.arange(math.ceil(2 * longest), device=points.device)
    wanted = (place - reach).floor_().add_(1) + steps
    cells = wanted.clamp(0, count - 1)
    weights = (reach - (wanted - place).abs_()).relu_().mul_(cells == wanted)
    inside = points[..., None].abs() < 1
    return cells.long(), weights.mul_(inside / weights.sum(-1, keepdim=True).clamp_(min=1e-6))


def smoothed(maps: Tensor, side: int, reach: float) -> Tensor:
    """(..., S, S) maps as (..., side, side) means under tents that reach `reach` new cells."""
    weights = _tents(maps.shape[-1], side, reach, maps.device)
    return weights @ matmul(maps, weights.T)


@constant
def _tents(count: int, side: int, reach: float, device: torch.device) -> Tensor:
    in_cells = reach * count / side
    cells, weights = _taps(cell_centres(side, device), in_cells, in_cells, count)
    return weights.new_zeros(side, count).scatter_add_(1, cells, weights)
