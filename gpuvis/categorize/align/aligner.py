"""`Aligner`: which exemplars are worth verifying for a region, and in which poses."""

import math
from dataclasses import dataclass

import torch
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
from gpuvis.core.device import chunks
from gpuvis.core.table import Table

FEW = 8  # prototypes for which `verified` is the number verified
LISTED = 1.5  # exemplars whose poses are refined, for each one that is verified
PEAKS = 2  # turned or mirrored poses that are refined for each, beside the upright one
ROUGH_GAIN = 1.0  # a loss in correlation is taken to become this loss in the verified shape
REPEAT = (
    1.5  # nats added on the shortlist for each of: not its prototype's best, nor its category's
)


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
        prototypes, gain = len(exemplars), ROUGH_GAIN * weights["shape"]
        count = min(prototypes, math.ceil(self.verified * max(1, prototypes / FEW) ** (1 / 3)))
        rough = self._rough(described.spectra, exemplars.spectra, orders, weights) * gain + cost
        listed = _shortlist(rough, exemplars.prototype, category, math.ceil(LISTED * count))
        guesses = nothing_hidden(len(regions), cost.device)
        if weights.kind == Kind.MASKED:
            guesses = self.occlusion(regions.subject)
        each = 2**17 * listed.shape[1]
        found = [
            self._poses(
                described.coarse[at], guesses.take(at), orders, exemplars, listed[at], weights
            )
            for at in chunks(len(regions), each, cost.device)
        ]
        loss, candidates = torch.cat([f[0] for f in found]), Candidates.cat([f[1] for f in found])
        distance = loss * gain + picked(cost, listed)
        best = _shortlist(distance, exemplars.prototype[listed], category[listed], count)
        return rough, candidates.map(lambda column: picked(column, best))

    def _rough(self, queries: Tensor, spectra: Tensor, orders: Tensor, weights: Weights) -> Tensor:
        """(R, E) the loss in correlation at the best turn, with that turn's cost."""
        search = self.rotation_search
        prior = _prior(*even_turns(search.turns // 2, orders.device), weights)[:, None]
        parts = chunks(len(queries), 8 * search.turns * len(spectra), orders.device)
        best = [search.rough(queries[at], spectra, orders).sub_(prior).amax(1) for at in parts]
        return 1 - torch.cat(best)

    def _poses(
        self,
        coarse: Tensor,
        guesses: Guesses,
        orders: Tensor,
        exemplars: Exemplars,
        listed: Tensor,
        weights: Weights,
    ) -> tuple[Tensor, Candidates]:
        """The (R, K) least loss of the `listed` exemplars, and their two most promising poses."""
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
        turn, guess = _peaks(correlations, is_upright(angle) & ~mirrored)
        chosen = guesses.map(
            lambda column: picked(column, guess.flatten(1)).unflatten(1, guess.shape[1:])
        )
        pose = similarity(chosen.scale, angle[turn], mirrored[turn], chosen.centre)

        smooth, templates = refinement.reduced(coarse), exemplars.coarse[listed][:, :, None]

        def query(poses: Tensor) -> Tensor:
            samples = sampled(smooth, orders, poses.flatten(1, 2), templates.shape[-1])
            return samples.unflatten(1, poses.shape[1:3])

        seen = templates * visible_cells(chosen.edge, pose, templates.shape[-1])
        pose = refinement.refined(query(pose), seen, pose, refinement.RIDGE, refinement.GAIN)
        fit = refinement.correlation(query(pose), seen) * chosen.weight
        fit, best = (fit - _prior(*turn_of(pose), weights)).topk(2)
        candidates = Candidates(listed[..., None].expand_as(turn), pose, chosen.edge, chosen.weight)
        return 1 - fit[..., 0], candidates.along_poses(best)


def _prior(angle: Tensor, mirrored: Tensor, weights: Weights) -> Tensor:
    """The loss in correlation that these turns are worth."""
    return weights.of_turns(angle, mirrored) / (ROUGH_GAIN * weights["shape"])


def _shortlist(distance: Tensor, prototype: Tensor, category: Tensor, count: int) -> Tensor:
    """(R, count) columns of low (R, N) distances, which seldom share a prototype or category."""
    ranked = distance.clone()
    for group in (prototype, category):
        group = group.expand_as(distance)
        # Numbered by their first column in sorted order, the groups stay below N.
        group = torch.searchsorted(group.sort(1).values.contiguous(), group.contiguous())
        ranked += REPEAT * (distance > least_by(distance, group, group.shape[1]).gather(1, group))
    return best_of(-ranked, count)[1]


def _peaks(correlations: Tensor, upright: Tensor) -> tuple[Tensor, Tensor]:
    """The (R, K, M) turns and guesses to refine, of (R, H, turns, K) correlations.

    They are the best of the (turns,) `upright` ones, other peaks, and the best with a hidden side.
    """
    whole = correlations[:, 0].mT.unflatten(2, (2, -1))
    is_peak = ((whole >= whole.roll(1, 3)) & (whole >= whole.roll(-1, 3))).flatten(2)
    whole = whole.flatten(2)
    first = whole.where(upright, -torch.inf).argmax(2, keepdim=True)
    turn = torch.cat([first, whole.where(is_peak & ~upright, -torch.inf).topk(PEAKS).indices], 2)
    guess = torch.zeros_like(turn)
    if correlations.shape[1] == 1:
        return turn, guess
    hidden = correlations[:, 1:].permute(0, 3, 1, 2).flatten(2).argmax(2, keepdim=True)
    return torch.cat([turn, hidden % len(upright)], 2), torch.cat(
        [guess, hidden // len(upright) + 1], 2
    )
