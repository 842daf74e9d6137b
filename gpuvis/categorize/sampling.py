"""Sampling square maps in unit coordinates: smoothing, warping and antialiased cuts."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.device import constant, numbers
from gpuvis.core.products import matmul


@constant
def cell_centres(count: int, device: torch.device) -> Tensor:
    """(count,) centres of equal cells that span -1..1."""
    return torch.linspace(1 / count - 1, 1 - 1 / count, count, device=device)


@constant
def cell_points(count: int, device: torch.device) -> Tensor:
    """(3, count * count) homogeneous (x, y, 1) of a square grid's cells, row by row."""
    y, x = torch.meshgrid([cell_centres(count, device)] * 2, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)]).flatten(1)


def inside(box: Tensor, side: int) -> Tensor:
    """(B, 1, side, side) 1 for the cells whose centres lie in (B, 4) boxes x0, y0, x1, y1."""
    centres = cell_centres(side, box.device)
    within = ((centres > box[:, :2, None]) & (centres < box[:, 2:, None])).float()
    return within[:, 1, None, :, None] * within[:, 0, None, None, :]


def box_around(mask: Tensor) -> Tensor:
    """(B, 4) x0, y0, x1, y1 around the cells of (B, s, s) masks above half their highest value."""
    profiles = torch.stack([mask.amax(1), mask.amax(2)], 1)
    outside = 2.0 * (profiles < profiles.amax(2, keepdim=True) / 2)
    centres, half_cell = cell_centres(mask.shape[-1], mask.device), 1 / mask.shape[-1]
    low, high = (centres + outside).amin(2), (centres - outside).amax(2)
    return torch.cat([low - half_cell, high + half_cell], 1)


def warped(
    maps: Tensor, poses: Tensor, side: int, outside: str = "zeros", mode: str = "bilinear"
) -> Tensor:
    """Samples (N, C, H, W) maps where (N, M, 2, 3) poses send a grid: (N, C, M, side, side)."""
    points = (poses @ cell_points(side, maps.device)).mT
    samples = F.grid_sample(maps, points, mode, outside, align_corners=False)
    return samples.unflatten(3, (side, side))


def smoothed(maps: Tensor, side: int, reach: float) -> Tensor:
    """(..., S, S) maps as (..., side, side) means under tents that reach `reach` new cells."""
    weights = _tents(maps.shape[-1], side, reach, maps.device)
    return weights @ matmul(maps, weights.T)


def resampled(
    maps: Tensor,
    size: Tensor,
    rows: Tensor,
    centre: Tensor,
    half: Tensor,
    side: int,
    widest: float | None = None,
) -> Tensor:
    """Antialiased squares of pictures, as (N, C, side, side). Beyond a picture, its rim repeats.

    Args:
        maps: (B, C, H, W) with each picture in the top left corner.
        size: (N, 2) width and height of each square's picture, whose longer side spans -1..1.
        rows: (N,) each square's picture.
        centre, half: (N, 2) and (N,) each square's centre and half its side.
        widest: a close bound on `half`, if one is known. It spares a wait for the GPU.
    """
    channels, cells_per_unit = maps.shape[1], size.amax(1, keepdim=True) / 2
    step = half[:, None] * cells_per_unit
    middle = (centre * cells_per_unit).add_(size - 1, alpha=0.5)
    places = middle[..., None].addcmul(step[..., None], cell_centres(side, maps.device))
    reach = (step * (2 / side)).clamp_(min=1)[..., None, None]
    longest = float(reach.max()) if widest is None else widest * max(maps.shape[2:]) / side
    cells, weights = _taps(places, reach, max(longest, 1), size[..., None, None])
    for axis in (1, 0):
        # A bag adds up a few whole rows, which is several times faster than a matrix of weights.
        planes = rows[:, None] * channels + numbers(channels, maps.device)
        taken = cells[:, axis, None] + (planes * maps.shape[2])[..., None, None]
        shares = weights[:, axis, None].expand_as(taken).flatten(0, 2)
        sums = F.embedding_bag(
            taken.flatten(0, 2), maps.flatten(0, 2), mode="sum", per_sample_weights=shares
        )
        maps, rows = sums.view(*taken.shape[:3], -1).mT, numbers(len(rows), maps.device)
    return maps.contiguous()


def _taps(
    places: Tensor, reach: Tensor | float, longest: float, count: Tensor
) -> tuple[Tensor, Tensor]:
    """The (..., T) cells under tents at (...) places in a row, and their weights.

    Args:
        reach, longest: of each tent in cells, which broadcasts to (..., 1); and its maximum.
        count: cells of the row, which broadcasts likewise.
    """
    place = places[..., None].clamp(min=0).minimum(count - 1)
    wanted = (place - reach).floor_().add_(1) + numbers(math.ceil(2 * longest), places.device)
    cells = wanted.clamp(min=0).minimum(count - 1)
    weights = (reach - (wanted - place).abs_()).relu_().mul_(cells == wanted)
    return cells.long(), weights.div_(weights.sum(-1, keepdim=True))


@constant
def _tents(count: int, side: int, reach: float, device: torch.device) -> Tensor:
    places = (cell_centres(side, device)[:, None] + 1) * (count / 2) - 0.5
    in_cells = max(reach * count / side, 1)
    weights = (in_cells - (numbers(count, device) - places).abs()).clamp(min=0)
    return weights / weights.sum(1, keepdim=True)
