"""Telling a picture that shows something from a blank one, noise, or an empty surface."""

import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.locate.masking import edge_strength, mean_under
from gpuvis.categorize.sampling import smoothed

RARE = 5.0  # no step of noise or of a surface's grain exceeds their mean this many times
FAINT = 0.008  # of the range of values; the least such step between cells that is an edge
CLEAR = 0.05  # the least highest step of a picture that has edges all over
COHERENT = 0.42  # share of its curvature that such a picture keeps at a quarter of its size
TINY = 32  # pixels; a picture with so short a side cannot be told from noise


def shows_something(pictures: Tensor, size: Tensor) -> Tensor:
    """(B,) for (B, 4, s, s) coarse pictures of (B, 2) pixels; alpha is 0 around them."""
    colours, shown, side = pictures[:, :3], pictures[:, 3:], pictures.shape[-1]
    steps = edge_strength(colours) * shown
    pixel = (side / size.amax(1)).clamp(min=1)  # in cells
    highest, mean = steps.amax((1, 2, 3)), mean_under(steps, shown)
    fine = mean_under(_curvature(colours), shown)
    coarse = mean_under(_curvature(smoothed(colours, side // 4, 1)), smoothed(shown, side // 4, 1))
    coherent = (coarse > (COHERENT * pixel).square() * fine) | (size.amin(1) <= TINY)
    stands_out = (highest > RARE * mean) & (highest * pixel > FAINT)
    return stands_out | (coherent & (highest * pixel > CLEAR))


def _curvature(colours: Tensor) -> Tensor:
    """(B, 1, H, W) the squared Laplacian of (B, 3, H, W) colours, which even light lacks."""
    padded = F.pad(colours, (1, 1, 1, 1), mode="replicate")
    around = padded[..., 1:-1, 2:] + padded[..., 1:-1, :-2]
    around.add_(padded[..., 2:, 1:-1]).add_(padded[..., :-2, 1:-1])
    return around.sub_(colours, alpha=4).square_().mean(1, keepdim=True)
