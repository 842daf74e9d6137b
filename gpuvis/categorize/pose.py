"""Poses: affine maps on unit coordinates, where a square picture spans -1..1 at any resolution."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.device import constant
from gpuvis.features.geometry import determinant, product

UPRIGHT = math.radians(15)  # the most that an upright object is turned


def similarity(scale: Tensor, angle: Tensor, mirrored: Tensor, shift: Tensor) -> Tensor:
    """(..., 2, 3) maps that negate x where `mirrored`, then scale, turn and shift by (..., 2)."""
    cos, sin, sign = scale * angle.cos(), scale * angle.sin(), 1 - 2 * mirrored.float()
    entries = torch.broadcast_tensors(
        cos * sign, -sin, shift[..., 0], sin * sign, cos, shift[..., 1]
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
    cos, sin = (maps[..., 0].where(~mirrored[..., None], -maps[..., 0])).unbind(-1)
    return torch.atan2(sin - maps[..., 0, 1], cos + maps[..., 1, 1]), mirrored


def scale_of(maps: Tensor) -> Tensor:
    """(...) by how much (..., 2, 3) maps enlarge a length."""
    return determinant(maps).abs().sqrt()


def is_upright(angle: Tensor) -> Tensor:
    """Whether these angles leave an object upright."""
    return angle.cos() > math.cos(UPRIGHT) - 1e-6


@constant
def even_turns(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The (2 * count,) angles and mirror flags of `count` even turns, then of their mirrors."""
    steps = torch.arange(2 * count, device=device)
    return (steps % count) * (math.tau / count), steps >= count


def box_under(maps: Tensor, box: Tensor) -> Tensor:
    """The (..., 4) boxes x0, y0, x1, y1 around (..., 4) boxes under (..., 2, 3) maps."""
    centre, half = (box[..., :2] + box[..., 2:]) / 2, (box[..., 2:] - box[..., :2]) / 2
    centre = product(maps[..., :2], centre[..., None])[..., 0] + maps[..., 2]
    half = product(maps[..., :2].abs(), half[..., None])[..., 0]
    return torch.cat([centre - half, centre + half], -1)
