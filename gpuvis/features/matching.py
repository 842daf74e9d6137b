"""Matching descriptors by their nearest neighbours, in bounded memory."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gpuvis.core.device import at_float32
from gpuvis.core.ragged import Ragged
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError
from gpuvis.features.keypoints import Features
from gpuvis.io.decode import ImageLike
from gpuvis.learn.neighbours import two_nearest
from gpuvis.learn.points import PointsLike, as_tensor, require_finite

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RATIO = 0.8  # Lowe's: it drops nine in ten false matches, and one in twenty true ones


@dataclass(frozen=True, eq=False, repr=False)
class DescriptorMatches(Table):
    """Pairs of rows of two sets of descriptors.

    Attributes:
        first, second: (N,) row numbers; `first` ascends.
        distance: (N,) Euclidean, between the two descriptors.
        first_xy, second_xy: (N, 2) the keypoints, where `Features` were matched.
    """

    first: Tensor
    second: Tensor
    distance: Tensor
    first_xy: Tensor | None = None
    second_xy: Tensor | None = None

    def plot(self, first_image: ImageLike, second_image: ImageLike) -> "Figure":
        """Draws both images, and a line for each match."""
        from gpuvis.plot.features import plot_matches

        return plot_matches(self, first_image, second_image)


@at_float32
@torch.no_grad()
def match_descriptors(
    first: Features | PointsLike,
    second: Features | PointsLike,
    ratio: float = RATIO,
    mutual: bool = True,
) -> DescriptorMatches:
    """Pairs rows of `first` with their nearest rows of `second`, on the device of `first`.

    Args:
        first, second: one image's `Features` each, or (N, D) descriptors. With fewer than two
            rows in `second` there is no ratio, and no match.
        ratio: the nearest must be nearer than this share of the second nearest.
        mutual: the row of `first` must in turn be the nearest to its partner.
    """
    if not 0 < ratio <= 1:
        raise GpuvisError(f"ratio is {ratio}; use a number above 0 and up to 1")
    queries = _descriptors(first)
    candidates = _descriptors(second).to(queries.device)
    if queries.shape[1] != candidates.shape[1]:
        raise GpuvisError(
            f"descriptors of {queries.shape[1]} and of {candidates.shape[1]} values do not compare"
        )
    matches = distinct_nearest(queries, candidates, ratio)
    if mutual and len(matches):
        back = two_nearest(candidates[matches.second], queries)[0]
        matches = matches.take(back == matches.first)
    if isinstance(first, Features) and isinstance(second, Features):
        xy = first.xy[matches.first], second.xy.to(queries.device)[matches.second]
        return DescriptorMatches(matches.first, matches.second, matches.distance, *xy)
    return matches


def distinct_nearest(
    queries: Tensor, candidates: Tensor, ratio: float, groups: Tensor | None = None
) -> DescriptorMatches:
    """The (N, D) queries whose nearest of (K, D) candidates passes the ratio test.

    With (K,) `groups`, the second nearest comes from the nearest's own group, so that alike
    groups do not cancel each other's matches.
    """
    if len(candidates) < 2 or not len(queries):
        none = queries.new_empty(0, dtype=torch.long)
        return DescriptorMatches(none, none, queries.new_empty(0))
    nearest = two_nearest(queries, candidates, None if groups is None else groups.float())
    distance, runner_up = ((candidates[index] - queries).norm(dim=1) for index in nearest)
    rows = (distance < ratio * runner_up).nonzero()[:, 0]
    return DescriptorMatches(rows, nearest[0][rows], distance[rows])


def _descriptors(features: Features | PointsLike) -> Tensor:
    if isinstance(features, Features):
        return features.descriptors
    if isinstance(features, Ragged):
        raise GpuvisError("these are the features of several images; pass one's, as features[0]")
    rows = as_tensor(features).float()
    if rows.ndim != 2:
        raise GpuvisError(f"descriptors have the shape {tuple(rows.shape)}; pass (N, D) rows")
    require_finite(rows.square().sum())
    return rows
