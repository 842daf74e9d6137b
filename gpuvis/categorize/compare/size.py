"""`Size`: how large an object is in the original's pixels."""

from torch import Tensor

from gpuvis.categorize.compare.cue import Cue
from gpuvis.categorize.locate.regions import Regions
from gpuvis.categorize.pose import scale_of

TOLERANCE = 0.25  # log ratio of two sizes at which their distance is 0.63


class Size(Cue):
    """The distance levels off, so that it says nothing where all sizes differ."""

    def describe(self, regions: Regions) -> Tensor:
        """(R, 1) the logarithm of half the canvas's side."""
        return scale_of(regions.to_original).log()[:, None]

    def forward(self, queries: Tensor, exemplars: Tensor) -> Tensor:
        """(R, E) in 0..1."""
        return 1 - ((queries - exemplars.T) / TOLERANCE).abs_().neg_().exp_()
