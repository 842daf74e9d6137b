"""`ColourHistogram`: which hues an object has, whatever its pose and brightness."""

import torch
from torch import Tensor

from gpuvis.categorize.compare.cue import Cue
from gpuvis.categorize.locate.regions import Regions
from gpuvis.categorize.sampling import smoothed
from gpuvis.errors import GpuvisError

UNKNOWN = 0.35  # distance to a black and white prototype: about that within a category
DARK = 0.1  # added to the brightness, so that noise in dark parts is no hue
WARM = 0.2  # chromaticity at the middle of each axis; objects lean to red and yellow
COLOURLESS = 1e-3  # mean chromaticity below which a picture is taken to be black and white


class ColourHistogram(Cue):
    """A histogram over the red-green and the yellow-blue chromaticity.

    Args:
        bins: per axis.
        weight: see `WeightedStage`.
    """

    def __init__(self, bins: int = 11, weight: float | None = None) -> None:
        super().__init__(weight)
        if bins < 2:
            raise GpuvisError("a colour histogram needs 2 or more bins")
        self.bins = bins

    def describe(self, regions: Regions) -> Tensor:
        """(R, bins * bins) square roots of the shares; all 0 for a black and white picture."""
        small = smoothed(regions.canvas, regions.subject.shape[-1], 0.625)
        colours = (small[:, :3] / small[:, 3:].clamp(min=0.05).where(regions.masked, 1)).flatten(2)
        weights = regions.subject.flatten(1).square()
        red, green, blue = colours.unbind(1)
        chroma = torch.stack([red - green, (red + green) / 2 - blue], 1)
        chroma /= colours.mean(1, keepdim=True) + DARK
        weights = (weights / weights.sum(1, keepdim=True).clamp(min=1e-6))[:, None]
        coloured = (chroma.abs() * weights).sum((1, 2)) > COLOURLESS
        place = (chroma - WARM).clamp_(-1, 1).add_(1).mul_((self.bins - 1) / 2)
        bins = torch.arange(self.bins, device=colours.device)[:, None]
        first, second = (place[:, :, None] - bins).abs_().neg_().add_(1).clamp_(min=0).unbind(1)
        return ((first * weights) @ second.mT).flatten(1).sqrt_() * coloured[:, None]

    def forward(self, queries: Tensor, exemplars: Tensor) -> Tensor:
        """(R, E) Hellinger distances. Colour has no say on a black and white picture."""
        distance = (1 - queries @ exemplars.T).clamp_(min=0).sqrt_()
        return distance.where(exemplars.any(1), UNKNOWN) * queries.any(1, keepdim=True)
