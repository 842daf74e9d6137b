"""Affine shape: the ellipse in which a keypoint's gradients are the same in all directions."""

import torch
from torch import Tensor

from gpuvis.features.geometry import determinant, product, stretch
from gpuvis.features.keypoints import Keypoints
from gpuvis.features.patches import gradient_window, gradients
from gpuvis.features.scale_space import Pyramid

ITERATIONS = 5
PATCH_RADIUS = 6.0  # sigmas
PATCH_SIZE = 17  # samples along a side
WINDOW = 0.55  # sigma of the weights, as a share of the patch's half side
BLUR = 0.4  # sigmas; the pyramid's blur is round, so more of it would round the ellipse
MAX_STRETCH = 8.0  # the longest axis over the shortest


def affine_axes(pyramid: Pyramid, points: Keypoints, owner: Tensor) -> Tensor:
    """(N, 2, 2) axes of the same area as the keypoints', in which their surroundings look round.

    Each step samples the patch along the axes so far, and multiplies them by M ** -1/2, where M
    is the patch's autocorrelation matrix. A step that stretches too far is not taken.
    """
    axes, blur = points.axes, BLUR * points.sigma
    for _ in range(ITERATIONS):
        patches = pyramid.packed_patches(owner, points.xy, PATCH_RADIUS * axes, blur, PATCH_SIZE)
        reshaped = product(axes, _inverse_root(autocorrelation(patches)))
        axes = torch.where((stretch(reshaped) <= MAX_STRETCH)[:, None, None], reshaped, axes)
    return axes


def autocorrelation(patches: Tensor) -> Tensor:
    """(N, 2, 2) second moments of the gradients in (N, P, P) patches, weighted to the middle."""
    dx, dy = gradients(patches)
    window = gradient_window(patches.shape[-1], WINDOW, patches.device)
    xx, xy, yy = ((a * b) @ window for a, b in ((dx, dx), (dx, dy), (dy, dy)))
    return torch.stack([xx, xy, xy, yy], 1).view(-1, 2, 2)


def _inverse_root(moments: Tensor) -> Tensor:
    """M ** -1/2 of (N, 2, 2) moments, scaled to determinant 1, so that contrast has no say."""
    unit = moments / determinant(moments).sqrt()[:, None, None]
    trace = unit[:, :1, :1] + unit[:, 1:, 1:]
    return ((trace + 1) * torch.eye(2, device=unit.device) - unit) / (trace + 2).sqrt()
