"""The scores that `TemplateMatcher` reports, from the pixels of each window.

A score map rounds, since it subtracts large sums. Differences taken pixel by pixel do not, so a
copy scores exactly 1.
"""

import torch
from torch import Tensor
from torch.nn import functional

from gpuvis.blocks.views import LEAST_CONTRAST
from gpuvis.learn.distances import Metric

# Light and dark make up most of any correlation, so a blue shape correlates by 0.8 with a grey one.
# This power of the cosine between the colours leaves a tint of 5 degrees 97% of its score, and
# another colour, from 20 degrees on, 60% or less.
COLOUR_POWER = 8


def on_background(
    background_share: Tensor, masks: Tensor, colour: Tensor, windows: Tensor
) -> Tensor:
    """Silhouettes of a (C, 1, 1) colour, each drawn on the background that its window shows.

    Args:
        background_share, masks: (N, 1, h, w).
        windows: (N, C, h, w).

    Returns:
        (N, C, h, w).
    """
    weights = background_share * masks
    total = (weights * background_share).sum((2, 3), keepdim=True).clamp(min=1e-12)
    return colour + background_share * (((windows - colour) * weights).sum((2, 3), True) / total)


def exact_scores(windows: Tensor, templates: Tensor, masks: Tensor, metric: Metric) -> Tensor:
    """(N,) scores of (N, C, h, w) windows against their templates, under (N, 1, h, w) masks."""
    roots, area = masks.flatten(2).sqrt(), masks.sum((1, 2, 3))

    def deviations(values: Tensor) -> Tensor:
        mean = (values * masks).sum((2, 3)) / area[:, None]
        return (values.flatten(2) - mean[..., None]).mul_(roots)

    seen, wanted = deviations(windows), deviations(templates)
    if metric == "zncc":
        first, second = (functional.normalize(v.flatten(1)) for v in (seen, wanted))
        # A flat side has length 0, and correlates with nothing.
        lengths = first.norm(dim=1).round() * second.norm(dim=1).round()
        scores = (1 - (first - second).square_().sum(1) / 2) * lengths
    else:
        error = seen - wanted if metric == "zssd" else (windows - templates).flatten(2) * roots
        energy = wanted.square().sum((1, 2)).clamp(min=area * LEAST_CONTRAST**2)
        scores = 1 - error.square_().sum((1, 2)) / (2 * energy)
    if windows.shape[1] == 1:
        return scores
    likeness = _colour_cosine(seen, wanted) ** COLOUR_POWER
    textured = wanted.square().sum((1, 2)) >= area * LEAST_CONTRAST**2
    return torch.where(textured & (scores > 0), scores * likeness, scores)


def _colour_cosine(seen: Tensor, wanted: Tensor) -> Tensor:
    """(N,) in 0..1, between the colours in which (N, C, P) deviations show the wanted pattern.

    It compares covariances with the pattern, to which noise in the window adds nothing.
    """
    found, own = (
        functional.normalize((values[:, :, None] * wanted[:, None]).sum(3).flatten(1))
        for values in (seen, wanted)
    )
    return (1 - (found - own).square_().sum(1) / 2).relu_()
