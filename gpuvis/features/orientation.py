"""Orientations of patches, from the peaks of their histograms of gradient directions."""

import math

import torch
from torch import Tensor

from gpuvis.blocks.peaks import parabola_peak
from gpuvis.core.device import constant
from gpuvis.features.patches import gradient_window, gradients

BINS = 36
FINE_BINS = 72  # a gradient votes for the nearest of these, which are then smoothed into BINS
SMOOTHING = math.radians(18)
WINDOW = 0.45  # sigma of the weights, as a share of the patch's half side


def orientation_histogram(patches: Tensor) -> Tensor:
    """(..., BINS) gradient strength by direction in (..., P, P) patches. Bin 0 points along x."""
    dx, dy = gradients(patches.detach())
    window = gradient_window(patches.shape[-1], WINDOW, patches.device)
    strength = torch.hypot(dx, dy).mul_(window)
    bins = torch.atan2(dy, dx).mul_(FINE_BINS / math.tau).add_((FINE_BINS + 1) / 2).long()
    # In float64 the sum does not depend on the order, which varies on CUDA.
    votes = patches.new_zeros(*bins.shape[:-1], FINE_BINS + 1, dtype=torch.float64)
    return votes.scatter_add_(-1, bins, strength.double()).float() @ _smoothing(patches.device)


def peak_angles(histogram: Tensor) -> Tensor:
    """(..., BINS) radians at which a parabola through each bin and its neighbours peaks."""
    shift = parabola_peak(histogram.roll(1, -1), histogram, histogram.roll(-1, -1))
    return shift.add_(torch.arange(BINS, device=histogram.device)).mul_(math.tau / BINS)


def dominant_orientation(patches: Tensor) -> Tensor:
    """(...) radians in which (..., P, P) patches mostly get brighter; 0 for a flat patch."""
    histogram = orientation_histogram(patches)
    return peak_angles(histogram).gather(-1, histogram.argmax(-1, keepdim=True))[..., 0]


def peak_orientations(patches: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Every peak of (N, P, P) patches' histograms that reaches `share` of the highest.

    Returns:
        (M,) ascending numbers of the patches, and (M,) radians.
    """
    histogram = orientation_histogram(patches)
    peaks = (histogram > histogram.roll(1, 1)) & (histogram >= histogram.roll(-1, 1))
    patch, peak = (peaks & (histogram >= share * histogram.amax(1, keepdim=True))).nonzero().T
    return patch, peak_angles(histogram)[patch, peak]


@constant
def _smoothing(device: torch.device) -> Tensor:
    """(FINE_BINS + 1, BINS) circular weights. The fine bins run from -pi to pi inclusive."""
    fine = torch.linspace(-math.pi, math.pi, FINE_BINS + 1, device=device)
    apart = fine[:, None] - torch.arange(BINS, device=device) * (math.tau / BINS)
    weights = ((apart.cos() - 1) / SMOOTHING**2).exp()
    return weights * (weights > 1e-6)  # products of tinier weights are slow denormals
