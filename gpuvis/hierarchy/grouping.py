"""`Gestalt`: merging the redundant regions along an edge into H0 features."""

import math

import torch
from torch import Tensor

from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError
from gpuvis.hierarchy.beams import least
from gpuvis.hierarchy.binding import H0, TINY
from gpuvis.learn.points import checked_count


class Gestalt(Stage):
    """Groups edge regions by proximity, similarity (the same word) and common fate.

    A region joins the first of its neighbours that agrees with it in all three, and so on up the
    chain. A group has its members' word, their mean position and direction, and their mean radius
    widened by their spread.

    Args:
        proximity: the greatest distance between neighbours, in mean radii. More merges more.
        angle: the greatest difference between their directions, in radians.
        size_ratio: the greatest ratio of their radii.
        links: the longest chain from a member to its group's first region.
    """

    def __init__(
        self, proximity: float = 0.7, angle: float = 0.4, size_ratio: float = 1.5, links: int = 2
    ) -> None:
        super().__init__()
        if not (proximity >= 0 and 0 <= angle <= math.pi and size_ratio >= 1):
            raise GpuvisError(
                f"proximity={proximity}, angle={angle}, size_ratio={size_ratio}: "
                "use 0 or more, 0 to pi, and 1 or more"
            )
        self.proximity, self.angle, self.size_ratio = proximity, angle, size_ratio
        self.links = checked_count("links", links)

    def forward(self, regions: H0, edge: Tensor) -> H0:
        """Groups `H0.ungrouped` regions with (Q, N) edge flags. Merged places become fillers."""
        count = edge.shape[1]
        index = torch.arange(count, device=edge.device)
        free = edge & (regions.words >= 0)
        kind = torch.where(free, regions.words, -1 - index).float()
        # Regions of one kind, and those alone, differ by 0.
        apart = self._apart(regions.planes).add_((kind[:, None] - kind[..., None]).abs_())
        apart.diagonal(dim1=1, dim2=2).zero_()
        leader = group = least(apart.sign_(), 1, 1)[:, 0]
        for _ in range(self.links - 1):
            group = leader.gather(1, group)
        geometry, members = _merged(regions.planes, group)
        words = regions.words.where(members > 0, -1)
        return H0(geometry.transpose(0, 1), regions.regions, words, group)

    def _apart(self, geometry: Tensor) -> Tensor:
        """(Q, N, N), 0 where two regions may be grouped by their geometry, else positive."""
        x, y, radius, cos, sin = geometry[:, :, None]
        reach = (radius + radius.mT).mul_(self.proximity / 2).square_()
        far = (x - x.mT).square_().add_((y - y.mT).square_()).sub_(reach)
        turned = (-cos * cos.mT).sub_(sin * sin.mT).add_(math.cos(self.angle))
        size = radius.contiguous().log()
        unlike = (size - size.mT).abs_().sub_(math.log(self.size_ratio))
        return far.clamp_(min=turned).clamp_(min=unlike).clamp_(min=0)


def _merged(geometry: Tensor, group: Tensor) -> tuple[Tensor, Tensor]:
    """The (5, Q, N) geometry and (Q, N) sizes of the groups that (Q, N) `group` assigns."""
    # In float64 the sums do not depend on their order, which varies on CUDA.
    exact = geometry.double()
    terms = torch.cat([exact, exact[:2].square().sum(0, keepdim=True), torch.ones_like(exact[:1])])
    sums = torch.zeros_like(terms).scatter_add_(2, group.expand_as(terms), terms)
    x, y, radius, cos, sin, square, _ = sums / sums[-1].clamp(min=1)
    # Points spread evenly over a length 2 h have a variance of h^2 / 3.
    radius = (radius * radius + 3 * (square - x * x - y * y)).clamp_(min=TINY).sqrt_()
    length = (cos * cos + sin * sin).sqrt_().clamp_(min=TINY)
    return torch.stack([x, y, radius, cos / length, sin / length]).float(), sums[-1]
