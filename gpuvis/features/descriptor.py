"""The SIFT descriptor: 4 x 4 histograms of 8 gradient directions, in OpenCV's order."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.device import chunks, constant
from gpuvis.features.keypoints import REGION_RADIUS
from gpuvis.features.patches import gradient_points, gradient_window, gradients

CELLS = 4  # along a side
DIRECTIONS = 8
LENGTH = CELLS * CELLS * DIRECTIONS
PATCH_RADIUS = 7.5  # sigmas; the outer cells fade out beyond the region
PATCH_SIZE = 13  # samples along a side
SAMPLE_BYTES = 128  # of working memory per sample of a patch
FLAT = 1e-4  # a shorter histogram is rounding; an edge of one grey level gives a hundred times this
CLIP = 0.2  # of the descriptor's length, so that no strong edge dominates


def sift_descriptors(patches: Tensor, root: bool = True) -> Tensor:
    """Describes (N, P, P) oriented patches of `PATCH_RADIUS`.

    Args:
        patches: grey values.
        root: take the square root of the histogram's shares (RootSIFT).

    Returns:
        (N, 128) by cell row, cell column and direction: of length 1, or 0 for a flat patch.
    """
    parts = chunks(len(patches), SAMPLE_BYTES * patches.shape[-1] ** 2, patches.device)
    histograms = torch.cat([_histograms(patches[part]) for part in parts])
    length = histograms.norm(dim=1, keepdim=True)
    histograms.clamp_(max=F.threshold(length, FLAT, 0).mul_(CLIP))
    if root:
        return histograms.div_(histograms.sum(1, keepdim=True).clamp_(min=1e-12)).sqrt_()
    return F.normalize(histograms)


def _histograms(patches: Tensor) -> Tensor:
    """(N, 128) each gradient split between the two directions beside it, and summed by cell.

    A gradient (x, y) is a diagonal vector of length sqrt(2) min(|x|, |y|), plus a rest along an
    axis. All eight lengths are linear in eight cheap terms, so the terms are summed in their place.
    """
    gradient = gradients(patches)
    terms = gradient.new_empty(DIRECTIONS, *gradient.shape[1:])
    terms[:2] = gradient
    torch.abs(gradient, out=terms[2:4])
    least = torch.minimum(terms[2], terms[3], out=terms[4])
    torch.copysign(least, gradient, out=terms[5:7])
    torch.copysign(least, gradient[0] * gradient[1], out=terms[7])
    cells, lengths = _weights(patches.shape[-1], patches.device)
    return ((terms @ cells).flatten(1).T @ lengths).view(len(patches), LENGTH).relu_()


@constant
def _weights(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """(M, 16) each gradient's share in each cell, and (8, 8) each term's in each direction."""
    region = REGION_RADIUS / PATCH_RADIUS
    in_cells = gradient_points(size, device) * (CELLS / 2 / region) + (CELLS - 1) / 2
    x, y = (1 - (in_cells[..., None] - torch.arange(CELLS, device=device)).abs()).relu()
    cells = (y[:, :, None] * x[:, None]).flatten(1) * gradient_window(size, region, device)[:, None]
    d = math.sqrt(0.5)
    lengths = [
        # x, y, |x|, |y|, then the smaller of those: plain, and with the sign of x, of y and of xy
        [1, 0, 1, 0, -1, -1, 0, 0],  # right
        [0, 0, 0, 0, d, d, -d, -d],
        [0, -1, 0, 1, -1, 0, 1, 0],  # up
        [0, 0, 0, 0, d, -d, -d, d],
        [-1, 0, 1, 0, -1, 1, 0, 0],  # left
        [0, 0, 0, 0, d, -d, d, -d],
        [0, 1, 0, 1, -1, 0, -1, 0],  # down
        [0, 0, 0, 0, d, d, d, d],
    ]
    return cells, torch.tensor(lengths, device=device).T / 2
