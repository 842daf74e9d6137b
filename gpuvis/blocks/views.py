"""Templates as they are searched for: grouped, turned and scaled."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from gpuvis.blocks.peaks import neighbourhood_max
from gpuvis.blocks.scores import template_spread
from gpuvis.core.images import luma

LEAST_CONTRAST = 2 / 255  # standard deviation that a flatter template is taken to have
FAINT_CONTRAST = 12 / 255  # up to which the pattern on a cut-out may be noise or ringing
BAND, LEAST_BAND = 1 / 16, 2  # of background around a silhouette: share of its longer side, pixels


@dataclass(frozen=True, eq=False)
class Patterns:
    """T templates of one size, which are searched for in the same planes.

    A cut-out of one colour has no pattern under its mask, so it is searched for as a silhouette:
    in the pixels' distance from its colour, which is 0 on it and high in a band around it.

    Attributes:
        layers: (T, C + 1, h, w) premultiplied values, and then the mask.
        template: (T,) their numbers.
        colour: (C, 1, 1) of silhouettes, whose one value is the background's share; else None.
    """

    layers: Tensor
    template: Tensor
    colour: Tensor | None = None

    def colours(self, images: Tensor) -> Tensor:
        """(B, C, H, W) images, as grey if the templates are."""
        channels = self.layers.shape[1] - 1 if self.colour is None else len(self.colour)
        return images if channels == images.shape[1] else luma(images)

    def planes(self, colours: Tensor) -> Tensor:
        """What the values are compared with, from the result of `colours`."""
        if self.colour is None:
            return colours
        return (colours - self.colour).abs_().mean(1, keepdim=True)


def patterns_of(layers: Tensor, template: Tensor, grey: bool) -> Iterator[Patterns]:
    """The searches for (T, C + 1, h, w) templates with (T,) numbers, in grey or colour images."""
    if grey:
        layers = torch.cat([luma(layers[:, :-1]), layers[:, -1:]], 1)
    colours, masks = unpacked(layers)
    spread, area = template_spread(colours, masks)
    contrast = (spread.energy / (area * colours.shape[1])).sqrt().flatten()
    cut_out = masks.amin((1, 2, 3)) < masks.amax((1, 2, 3)) / 2
    textured = (~cut_out | (contrast >= LEAST_CONTRAST)).nonzero()[:, 0]
    if len(textured):
        yield Patterns(layers[textured], template[textured])
    faint = (cut_out & (contrast < FAINT_CONTRAST)).nonzero()[:, 0]
    if not len(faint):
        return
    alpha = masks[faint] / masks[faint].amax((2, 3), keepdim=True)
    radius = max(LEAST_BAND, round(BAND * max(alpha.shape[2:])))
    band = neighbourhood_max(functional.pad(alpha, [radius] * 4), radius)
    silhouettes = torch.cat([(1 - alpha) * band, band], 1)
    means = (spread.mean.flatten(1).T[faint] * 255).round_().div_(255)
    distinct, kind = means.unique(dim=0, return_inverse=True)
    for number, colour in enumerate(distinct):
        own = (kind == number).nonzero()[:, 0]
        yield Patterns(silhouettes[own], template[faint[own]], colour[:, None, None])


def unpacked(layers: Tensor) -> tuple[Tensor, Tensor]:
    """(V, C + 1, h, w) premultiplied layers as (V, C, h, w) values and (V, 1, h, w) masks."""
    masks = layers[:, -1:]
    # Without a warp's rounding, opposite turns of a rectangle have the very same mask.
    rounded = (masks * 255).round_().div_(255).clamp_(min=1e-12)
    return layers[:, :-1] / masks.clamp(min=1e-12), rounded


def extent(size: Sequence[int], angle: float, scale: float) -> tuple[int, int]:
    """Whole pixels that a turned and scaled (h, w) template spans, down and across."""
    cos, sin = abs(math.cos(angle)) * scale, abs(math.sin(angle)) * scale
    down, across = cos * size[0] + sin * size[1], cos * size[1] + sin * size[0]
    return max(1, int(down + 0.01)), max(1, int(across + 0.01))


def warped(layers: Tensor, angles: Sequence[float], scale: float, shape: Sequence[int]) -> Tensor:
    """(T, C, h, w) layers at A angles, centred on canvases: (T * A, C, *shape), 0 outside."""
    if list(angles) == [0] and scale == 1:
        return layers
    size = layers.shape[2:]
    if scale < 1:
        small = [max(1, round(side * scale)) for side in size]
        layers = functional.interpolate(layers, small, mode="bilinear", antialias=True)
    grid = turned_grid(size, layers.new_tensor(angles), scale, shape)
    return sampled(layers, grid)


def turned_grid(size: Sequence[int], angles: Tensor, scale: float, shape: Sequence[int]) -> Tensor:
    """(A, *shape, 2) where a canvas's pixels lie in an (h, w) template, which spans -1..1."""
    y, x = (torch.arange(side, device=angles.device) - (side - 1) / 2 for side in shape)
    cos, sin = (turn(angles)[:, None, None] * (2 / scale) for turn in (torch.cos, torch.sin))
    across, down = cos * x + sin * y[:, None], cos * y[:, None] - sin * x
    return torch.stack([across / size[1], down / size[0]], 3)


def sampled(layers: Tensor, grid: Tensor) -> Tensor:
    """(T, C, h, w) layers on each of (A, H, W, 2) grids: (T * A, C, H, W), 0 outside."""
    grids = grid.flatten(0, 1).expand(len(layers), -1, -1, -1)
    views = functional.grid_sample(layers, grids, padding_mode="border", align_corners=False)
    inside = torch.maximum(*grid.abs().unbind(3)).le_(1)
    return (views.unflatten(2, (len(grid), -1)) * inside).transpose(1, 2).flatten(0, 1)
