"""The SIFT descriptor: 4 x 4 histograms of 8 gradient directions, in OpenCV's order."""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.device import chunks
from gpuvis.features.keypoints import REGION_RADIUS
from gpuvis.features.patches import gradient_points, gradient_window, gradients

CELLS = 4  # along a side
DIRECTIONS = 8
LENGTH = CELLS * CELLS * DIRECTIONS
PATCH_RADIUS = 7.5  # sigmas; the outer cells fade out beyond the region
PATCH_SIZE = 15  # samples along a side
CLIP = 0.2  # of the descriptor's length, so that no strong edge dominates


def sift_descriptors(patches: Tensor, root: bool = True) -> Tensor:
    """Describes (N, P, P) oriented patches of `PATCH_RADIUS`.

    Args:
        patches: grey values.
        root: take the square root of the histogram's shares (RootSIFT).

    Returns:
        (N, 128) by cell row, cell column and direction: of length 1, or 0 for a flat patch.
    """
    parts = chunks(len(patches), 256 * patches.shape[-1] ** 2, patches.device)
    histograms = torch.cat([_histograms(patches[part]) for part in parts])
    histograms.clamp_(max=CLIP * histograms.norm(dim=1, keepdim=True))
    if root:
        return histograms.div_(histograms.sum(1, keepdim=True).clamp_(min=1e-12)).sqrt_()
    return F.normalize(histograms)


def _histograms(patches: Tensor) -> Tensor:
    directions, cells = _weights(patches.shape[-1], patches.device)
    along = directions @ gradients(patches).flatten(1)
    # A gradient is the sum of two vectors along the directions on either side of it. The length
    # of each is the smaller projection onto its own neighbours, which needs no arc tangent.
    shares = torch.minimum(along[:-2], along[2:]).relu_()
    pooled = shares.view(DIRECTIONS, len(patches), len(cells)) @ cells
    return pooled.permute(1, 2, 0).flatten(1)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _weights(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """(10, 2) the directions with one more at each end, and (M, 16) each gradient's cell shares."""
    angles = torch.arange(-1, DIRECTIONS + 1, device=device) * (-math.tau / DIRECTIONS)
    region = REGION_RADIUS / PATCH_RADIUS
    in_cells = gradient_points(size, device) * (CELLS / 2 / region) + (CELLS - 1) / 2
    x, y = (1 - (in_cells[..., None] - torch.arange(CELLS, device=device)).abs()).relu()
    cells = (y[:, :, None] * x[:, None]).flatten(1) * gradient_window(size, region, device)[:, None]
    return torch.stack([angles.cos(), angles.sin()], 1), cells
