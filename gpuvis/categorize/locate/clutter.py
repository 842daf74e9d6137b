"""Synthetic clutter, on which a prototype's score by chance is measured."""

import math

import torch
from torch import Tensor

from gpuvis.categorize.sampling import cell_centres
from gpuvis.core.device import constant

LEAVES = 60  # per picture
SEED = 0


@constant
def dead_leaves(count: int, side: int) -> Tensor:
    """(count, 3, side, side) ovals and rectangles that fall on each other, on the CPU.

    Sizes follow a power law and many edges are level or plumb, as in photographs.
    """
    cpu = torch.device("cpu")
    generator = torch.Generator(cpu).manual_seed(SEED)
    draws = torch.rand(LEAVES, 11, count, 1, 1, 1, generator=generator, device=cpu)
    places = cell_centres(side, cpu)
    pictures = torch.full((count, 3, side, side), 0.5, device=cpu)
    for number, (size, aspect, turn, level, x, y, kind, grey, *hue) in enumerate(draws):
        angle = (turn * math.pi).where(level > 0.4, (turn * 2).round() * (math.pi / 2))
        right, down = places - (2 * x - 1), places[:, None] - (2 * y - 1)
        radius = 0.9 / (1 + 0.3 * number * size)
        along = ((right * angle.cos() + down * angle.sin()) / radius).abs()
        across = (
            (down * angle.cos() - right * angle.sin()) / (radius * (0.15 + 0.85 * aspect))
        ).abs()
        distance = torch.where(kind < 0.5, along.hypot(across), along.maximum(across))
        cover = ((1 - distance) * radius * (side / 4) + 0.5).clamp(0, 1)
        pictures = pictures.lerp(0.7 * grey + 0.3 * torch.cat(hue, 1), cover)
    return pictures
