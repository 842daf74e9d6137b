"""One scale for the scores of all images, on which 0.5 is about where a category ends."""

import math

from torch import Tensor

from gpuvis.categorize.gallery import Described

# The raw score that divides an object's own category from the nearest other one. Round things
# resemble each other more than animals do, so it rises with the share of the features that no
# turn changes.
BORDERLINE = 0.41
BORDERLINE_PER_ROUNDNESS = 0.35


def calibrated(scores: Tensor, images: Described) -> Tensor:
    """Bends each image's (B, N) raw scores. Their order stays, and so do 0 and 1."""
    roundness = images.spectra[:, 0].square().sum((1, 2))
    borderline = BORDERLINE + BORDERLINE_PER_ROUNDNESS * roundness
    return scores.clamp(0, 1) ** (math.log(0.5) / borderline.log())[:, None]


def lifted(scores: Tensor, lift: float) -> Tensor:
    """Raises a score of 0 to `lift`, and leaves 1 as it is."""
    return lift + (1 - lift) * scores
