"""Images of any size as square pictures of one working size."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.geometry import cell_centres, scaling
from gpuvis.core.images import ImageBatch
from gpuvis.core.table import Table
from gpuvis.io.pixels import premultiplied

OPAQUE = 0.97  # alpha that covers more of a picture, as with rounded corners, is no object's mask
ICON = 48  # pixels; in so small a picture, a drawing's strokes are as fine as noise
NOISE_BLOCK = 8  # pixels
STRUCTURE = 5.0  # block means vary this many times more than they would in white noise
DRAWN = 0.6  # share of pixels that equal their neighbour in a drawing; noise has at most half
FLAT = 0.5 / 255  # a smaller deviation is no contrast


@dataclass(frozen=True, eq=False, repr=False)
class Views(Table):
    """Whole images, centred in a square.

    Attributes:
        pixels: (B, 4, S, S) colours times alpha, and alpha. An image without a mask repeats its
            border pixels to fill the square, and its alpha is about even.
        extent: (B, 2) half the image's width and height, in unit coordinates.
        masked: (B,) whether the image came with a mask.
        structured: (B,) False for a blank image and for noise.
        to_original: (B, 2, 3) from unit coordinates to the original's pixels.
        index: (B,) each image's position in its `Images`.
    """

    pixels: Tensor
    extent: Tensor
    masked: Tensor
    structured: Tensor
    to_original: Tensor
    index: Tensor


def squared(batch: ImageBatch, side: int) -> Views:
    """Scales the images' longer side to `side`, and pads the other."""
    pixels = premultiplied(batch.pixels.contiguous())
    count, _, height, width = pixels.shape
    masked = torch.zeros(count, dtype=torch.bool, device=pixels.device)
    if batch.has_alpha:
        alpha = pixels[:, -1]
        masked = alpha.mean((1, 2)) <= OPAQUE * alpha.amax((1, 2))
    structured = _structured(pixels)
    # Even margins keep the image in the middle of the square.
    top, left = (
        min(round(side * (1 - s / max(height, width)) / 2), side // 2 - 1) for s in (height, width)
    )
    size = (side - 2 * top, side - 2 * left)
    if size != (height, width):
        pixels = F.interpolate(pixels, size, mode="bilinear", antialias=max(height, width) > side)
    if pixels.shape[1] < 4:
        colours = pixels[:, : 3 if pixels.shape[1] == 3 else 1].expand(-1, 3, -1, -1)
        alpha = pixels[:, -1:] if batch.has_alpha else pixels.new_ones(count, 1, *size)
        pixels = torch.cat([colours, alpha], 1)
    extent = torch.stack([pixels.new_full((count,), s / side) for s in size[::-1]], 1)
    if top or left:
        pixels = F.pad(pixels, (left, left, top, top), mode="replicate")
        pixels *= (inside(extent, side) | ~masked[:, None, None])[:, None]
    half = batch.box[:, 2:] / 2
    to_original = scaling(half / extent, batch.box[:, :2] + half - 0.5)
    return Views(pixels, extent, masked, structured, to_original, batch.index)


def inside(extent: Tensor, side: int) -> Tensor:
    """(B, side, side) which cells lie in pictures of this (B, 2) extent."""
    within = cell_centres(side, extent.device).abs() < extent[..., None]
    return within[:, 1, :, None] & within[:, 0, None, :]


def _structured(pixels: Tensor) -> Tensor:
    """(B,) whether (B, C, H, W) pixels vary over more than the distance between neighbours."""
    if min(pixels.shape[-2:]) < 2:
        return torch.zeros(len(pixels), dtype=torch.bool, device=pixels.device)
    block = max(1, min(NOISE_BLOCK, min(pixels.shape[-2:]) // 4))
    rows = pixels[:, :, : pixels.shape[2] // block * block].unflatten(2, (-1, block))
    means = F.avg_pool2d(rows.mean(3), (1, block))
    variance = means.var((2, 3), correction=0).sum(1)
    noise = rows[:, :, :, 0].diff().square().mean((2, 3)).sum(1) / (2 * block**2)
    if max(pixels.shape[-2:]) <= ICON:
        drawn = (pixels.diff() == 0).all(1).float().mean((1, 2)) > DRAWN
        noise = noise * ~drawn
    return variance > (STRUCTURE * noise).clamp(min=FLAT**2 / NOISE_BLOCK**2)
