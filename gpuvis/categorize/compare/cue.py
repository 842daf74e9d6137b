"""`Cue`: one way to tell objects apart that needs no pose."""

from torch import Tensor

from gpuvis.categorize.locate.regions import Regions
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError


class WeightedStage(Stage):
    """A stage that gives one term of the distance.

    Args:
        weight: the share that it has in a decision between it and the shape. 0 ignores it. None
            leaves the weight to `fit`.
    """

    def __init__(self, weight: float | None = None) -> None:
        super().__init__()
        if weight is not None and not 0 <= weight <= 1:
            raise GpuvisError(f"a cue's weight is {weight}; use a share in 0..1, or None")
        self.weight = weight


class Cue(WeightedStage):
    """Describes each region by a vector, and gives a distance between two such vectors.

    A distance is 0 for equal objects and about 1 for unrelated ones.
    """

    def describe(self, regions: Regions) -> Tensor:
        """(R, D) descriptors."""
        raise NotImplementedError

    def forward(self, queries: Tensor, exemplars: Tensor) -> Tensor:
        """(R, E) distances between (R, D) and (E, D) descriptors."""
        raise NotImplementedError
