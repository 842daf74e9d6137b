"""`ColourHistogram`: which hues an object has, whatever its pose and brightness."""

import torch
from torch import Tensor

from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError

CELLS = 24  # per side of the canvas, on which colours are counted
DARK = 0.1  # added to the brightness, so that noise in dark parts is no hue
WARM = 0.2  # chromaticity at the middle of each axis; objects lean to red and yellow
COLOURLESS = 1e-3  # mean chromaticity below which a picture is taken to be black and white


class ColourHistogram(Stage):
    """A histogram over the red-green and the yellow-blue chromaticity.

    Args:
        bins: per axis.
        weight: the share of the score that colour decides. 0 ignores it.
    """

    def __init__(self, bins: int = 11, weight: float = 0.08) -> None:
        super().__init__()
        if bins < 2 or not 0 <= weight <= 1:
            raise GpuvisError("a colour histogram needs 2 or more bins and a weight in 0..1")
        self.bins = bins
        self.weight = weight

    def forward(self, colours: Tensor, mask: Tensor) -> Tensor:
        """Histograms of (..., 3, N) colours under a (..., N) mask.

        Returns:
            (..., bins * bins) square roots of the shares; all 0 for a black and white picture.
        """
        red, green, blue = colours.unbind(-2)
        chroma = torch.stack([red - green, (red + green) / 2 - blue], -2)
        chroma /= colours.mean(-2, keepdim=True) + DARK
        weights = mask.square()
        weights = (weights / weights.sum(-1, keepdim=True).clamp(min=1e-6))[..., None, :]
        coloured = (chroma.abs() * weights).sum((-2, -1)) > COLOURLESS
        place = (chroma - WARM).clamp_(-1, 1).add_(1).mul_((self.bins - 1) / 2)
        bins = torch.arange(self.bins, device=colours.device)[:, None]
        first, second = (place[..., None, :] - bins).abs_().neg_().add_(1).clamp_(min=0).unbind(-3)
        return ((first * weights) @ second.mT).flatten(-2).sqrt_() * coloured[..., None]

    def blended(self, shape: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """(B, K) `shape` scores with the likeness of (B, K or 1, D) histograms mixed in.

        Colour has no say where either picture is black and white.
        """
        both = first.square().sum(-1) * second.square().sum(-1)
        return shape + self.weight * ((first * second).sum(-1) - both * shape)
