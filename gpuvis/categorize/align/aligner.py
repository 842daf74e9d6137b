"""`Aligner`: which exemplars are worth verifying for a region, and in which poses."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuvis.categorize.align import refinement
from gpuvis.categorize.align.occlusion import Guesses, Occlusion, nothing_hidden, visible_cells
from gpuvis.categorize.align.rotation_search import RotationSearch
from gpuvis.categorize.decide.weights import Weights
from gpuvis.categorize.describe.describer import Described
from gpuvis.categorize.describe.exemplars import Exemplars
from gpuvis.categorize.describe.feature_map import sampled
from gpuvis.categorize.locate.regions import Kind, Regions
from gpuvis.categorize.pose import even_turns, is_upright, similarity, turn_of
from gpuvis.categorize.selection import best_of, least_by, picked
from gpuvis.core.device import chunks, numbers
from gpuvis.core.table import Table
from gpuvis.learn.distances import highest

FEW = 8  # prototypes for which `verified` is the number verified
LISTED = 1.5  # exemplars whose poses are refined, for each one that is verified
PEAKS = 2  # turned or mirrored poses that are refined for each, beside the upright one
VERIFIED_POSES = 2  # for each exemplar
EXACT = 0.06  # doubt up to which a mask's centre and size are taken as they are
BYTES_PER_PAIR = 2**17
REPEAT = 1.5  # nats added on the shortlist to a prototype's further exemplars, and a category's


@dataclass(frozen=True, eq=False, repr=False)
class Candidates(Table):
    """For each of R regions, K exemplars in M poses each.

    Attributes:
        exemplar: (R, K, M), the same along M.
        pose: (R, K, M, 2, 3) from the exemplar's canvas to the region's.
        edge: (R, K, M, 3) and `kept`: (R, K, M) the `edge` and `weight` of the pose's `Guesses`.
    """

    exemplar: Tensor
    pose: Tensor
    edge: Tensor
    kept: Tensor

    def along_poses(self, which: Tensor) -> "Candidates":
        """The candidates with only the poses of these (R, K, m) numbers."""
        rows, shape = which.flatten(0, 1), which.shape[:2]
        return self.map(lambda column: picked(column.flatten(0, 1), rows).unflatten(0, shape))


class Aligner(nn.Module):
    """Ranks all exemplars by a rough correlation, then searches and refines the best ones' poses.

    Args:
        rotation_search, occlusion: the stages.
        verified: see `Categorizer`.
    """

    def __init__(
        self, rotation_search: RotationSearch, occlusion: Occlusion, verified: int
    ) -> None:
        super().__init__()
        self.rotation_search, self.occlusion, self.verified = rotation_search, occlusion, verified

    def forward(
        self,
        regions: Regions,
        described: Described,
        orders: Tensor,
        exemplars: Exemplars,
        category: Tensor,
        cost: Tensor,
        weights: Weights,
    ) -> tuple[Tensor, Candidates]:
        """Aligns R regions of one kind with E exemplars.

        Args:
            regions, described: the regions.
            orders: (C,) of their features.
            exemplars, category: the exemplars, and the (E,) number of each one's category.
            cost: (R, E) the distance in nats that is known without a pose.
            weights: for this kind of region.

        Returns:
            (R, E) rough distances in nats, and the candidates.
        """
        prototypes, gain = len(exemplars), weights.shape
        count = min(prototypes, math.ceil(self.verified * max(1, prototypes / FEW) ** (1 / 3)))
        rough = self._rough(described.spectra, exemplars.spectra, orders, weights) * gain + cost
        listed = _shortlist(rough, exemplars.prototype, category, math.ceil(LISTED * count))
        loss, candidates = self.poses(regions, described, orders, exemplars, listed, weights)
        distance = loss * gain + picked(cost, listed)
        best = _shortlist(distance, exemplars.prototype[listed], category[listed], count)
        return rough, candidates.map(lambda column: picked(column, best))

    def poses(
        self,
        regions: Regions,
        described: Described,
        orders: Tensor,
        exemplars: Exemplars,
        listed: Tensor,
        weights: Weights,
    ) -> tuple[Tensor, Candidates]:
        """The (R, K) least loss in correlation of `listed` exemplars, and their two best poses."""
        guesses = nothing_hidden(len(regions), listed.device)
        if weights.kind == Kind.MASKED:
            guesses = self.occlusion(F.avg_pool2d(regions.canvas[:, 3], 2))
        found = [
            self._searched(
                described.coarse[at], guesses.take(at), orders, exemplars, listed[at], weights
            )
            for at in chunks(len(regions), BYTES_PER_PAIR * listed.shape[1], listed.device)
        ]
        fit, candidates = torch.cat([f[0] for f in found]), Candidates.cat([f[1] for f in found])
        loose = numbers(len(regions), listed.device)
        if weights.kind == Kind.MASKED:
            loose = (regions.doubt > EXACT).nonzero()[:, 0]
        for at in (
            chunks(len(loose), BYTES_PER_PAIR * listed.shape[1], listed.device)
            if len(loose)
            else ()
        ):
            rows = loose[at]
            fit[rows], candidates.pose[rows] = _refined(
                described.coarse[rows], orders, exemplars, candidates.take(rows), weights
            )
        fit, best = fit.topk(VERIFIED_POSES)
        return 1 - fit[..., 0], candidates.along_poses(best)

    def _rough(self, queries: Tensor, spectra: Tensor, orders: Tensor, weights: Weights) -> Tensor:
        """(R, E) the loss in correlation at the best turn, with that turn's cost."""
        search = self.rotation_search
        prior = _prior(*even_turns(search.turns // 2, orders.device), weights)[:, None]
        parts = chunks(len(queries), 8 * search.turns * len(spectra), orders.device)
        best = [search.rough(queries[at], spectra, orders).sub_(prior).amax(1) for at in parts]
        return 1 - torch.cat(best)

    def _searched(
        self,
        coarse: Tensor,
        guesses: Guesses,
        orders: Tensor,
        exemplars: Exemplars,
        listed: Tensor,
        weights: Weights,
    ) -> tuple[Tensor, Candidates]:
        """The (R, K, M) peaks of the correlation over turns, less their cost, and their poses."""
        search = self.rotation_search
        angle, mirrored = even_turns(search.turns, orders.device)
        correlations = search.correlations(
            search(coarse, orders, guesses),
            exemplars.spectra[listed],
            exemplars.energy[listed],
            orders,
        )
        correlations.mul_(guesses.weight[..., None, None]).sub_(
            _prior(angle, mirrored, weights)[:, None]
        )
        fit, turn, guess = _peaks(correlations, is_upright(angle) & ~mirrored)
        chosen = guesses.map(
            lambda column: picked(column, guess.flatten(1)).unflatten(1, guess.shape[1:])
        )
        pose = similarity(chosen.scale, angle[turn], mirrored[turn], chosen.centre)
        exemplar = listed[..., None].expand_as(turn)
        return fit, Candidates(exemplar, pose, chosen.edge, chosen.weight)


def _refined(
    coarse: Tensor, orders: Tensor, exemplars: Exemplars, found: Candidates, weights: Weights
) -> tuple[Tensor, Tensor]:
    """The candidates' (R, K, M) correlations less their cost, and their poses, after refinement."""
    smooth, cells = refinement.reduced(coarse), refinement.REFINEMENT_CELLS
    templates = exemplars.coarse[found.exemplar[..., :1]] * visible_cells(
        found.edge, found.pose, cells
    )

    def query(poses: Tensor) -> Tensor:
        return sampled(smooth, orders, poses.flatten(1, 2), cells).unflatten(1, poses.shape[1:3])

    pose = refinement.refined(
        query(found.pose), templates, found.pose, refinement.RIDGE, refinement.GAIN
    )
    fit = refinement.correlation(query(pose), templates) * found.kept
    return fit - _prior(*turn_of(pose), weights), pose


def _prior(angle: Tensor, mirrored: Tensor, weights: Weights) -> Tensor:
    """The loss in correlation that these turns are worth."""
    return weights.of_turns(angle, mirrored) / weights.shape


def _shortlist(distance: Tensor, prototype: Tensor, category: Tensor, count: int) -> Tensor:
    """(R, count) columns of low (R, N) distances, which seldom share a prototype or category."""
    ranked = distance.clone()
    for group in (prototype, category):
        group = group.expand_as(distance)
        # Numbered by their first column in sorted order, the groups stay below N.
        group = torch.searchsorted(group.sort(1).values.contiguous(), group.contiguous())
        ranked += REPEAT * (distance > least_by(distance, group, group.shape[1]).gather(1, group))
    return best_of(-ranked, count)[1]


def _peaks(correlations: Tensor, upright: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The (R, K, M) values, turns and guesses to verify, of (R, H, turns, K) correlations.

    They are the best of the (turns,) `upright` ones, other peaks, and the best with a hidden side.
    """
    whole = correlations[:, 0].mT.unflatten(2, (2, -1))
    is_peak = ((whole >= whole.roll(1, 3)) & (whole >= whole.roll(-1, 3))).flatten(2)
    whole = whole.flatten(2)
    peaks = [
        whole.where(upright, -torch.inf).topk(1),
        whole.where(is_peak & ~upright, -torch.inf).topk(PEAKS),
    ]
    values, places = [peak.values for peak in peaks], [peak.indices for peak in peaks]
    if correlations.shape[1] > 1:
        value, place = highest(correlations[:, 1:].flatten(1, 2))
        values.append(value[..., None])
        places.append(place[..., None] + len(upright))
    place = torch.cat(places, 2)
    return torch.cat(values, 2), place % len(upright), place // len(upright)
