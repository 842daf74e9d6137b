"""Learning the weights of the terms from labelled matches, by a conditional logit.

A category's probability is proportional to exp(-distance) of its best match. The weights maximize
the probability of the right categories, under a Gaussian prior about where they start.
"""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.decide.evidence import Evidence
from gpuvis.categorize.decide.weights import FORBIDDEN, WeightTable
from gpuvis.categorize.locate.regions import Kind
from gpuvis.categorize.selection import least_of_each
from gpuvis.core.table import Table

STEPS = 12  # of Newton's method
STEP_LENGTHS = (1, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4)  # shares of a step, tried until the loss falls
SOFTNESS = 0.3  # nats within which other matches of a category count beside its best one
SPREAD = 0.4  # a collection's weights are expected this share away from where they start
LEAST_SPREAD = 1.0  # and at least this many nats
KIND_SPREAD = 1.0  # likewise, for the cost of a kind of region
SHARPNESS_SPREAD, LEAST_SHARPNESS = 0.5, 0.3  # of the factor that all weights share
KIND_ROOM = 0.25  # that cost is fitted as a factor with this spread, which keeps it clear of 0
# Terms whose weights are learned, beside those of the cues.
FITTED = ("shape", "mismatch", "common", "turned", "mirrored", "doubt", "secondary")


@dataclass(frozen=True, eq=False, repr=False)
class Trials(Table):
    """N verified matches of labelled pictures.

    Attributes:
        terms: (N, T), in the order of `names`.
        kind: (N,) of the region.
        picture, category: (N,) what was matched with what.
        right: (N,) whether that is the picture's category.
    """

    terms: Tensor
    kind: Tensor
    picture: Tensor
    category: Tensor
    right: Tensor
    names: tuple[str, ...]

    @classmethod
    def of(cls, evidence: Evidence, truth: Tensor, first: int) -> Self:
        """From pictures of these (B,) categories, which are numbered from `first`."""
        gallery, regions, matches = evidence.gallery, evidence.regions, evidence.matches
        prototype = gallery.exemplars.prototype[matches.exemplar]
        owner, category = regions.owner[:, None].expand_as(prototype), gallery.category[prototype]
        terms = dict(zip(matches.names, matches.terms.unbind(2), strict=True))
        terms |= {name: values[owner, prototype] for name, values in evidence.terms.items()}
        zeros, names = torch.zeros_like(matches.distance), tuple(gallery.weights)
        table = torch.stack([terms.get(name, zeros) for name in names], 2)
        kind = regions.kind[:, None].expand_as(owner)
        trials = cls(table, kind, owner + first, category, category == truth[owner], names)
        verified = (matches.distance < FORBIDDEN).flatten()
        return trials.map(lambda column: column.flatten(0, 1)).take(verified)


def conditional_logit(
    trials: Trials,
    offset: Tensor,
    design: Tensor,
    start: Tensor,
    spread: Tensor,
    share: Tensor,
    steps: int = STEPS,
) -> Tensor:
    """The (D,) weights, none below 0, under which distances are `offset + design @ weights`.

    Args:
        trials: N matches.
        offset, design: (N,) and (N, D).
        start, spread: (D,) mean and standard deviation of the prior.
        share: (N,) how much each match's picture counts.
    """
    picture = trials.picture.unique(return_inverse=True)[1]
    pairs, pair = (picture * (trials.category.max() + 1) + trials.category).unique(
        return_inverse=True
    )
    weights, count, right = start.clone(), int(picture.max()) + 1, trials.right.float()
    # A picture whose own category was not verified says nothing about the weights.
    share = share * (right.new_zeros(count).index_add_(0, picture, right) > 0)[picture]

    def judged(weights: Tensor) -> tuple[float, Tensor, Tensor]:
        """The loss; each match's probability among those of its category, and among all."""
        distance = offset + design @ weights
        within = _softmin(distance / SOFTNESS, pair, len(pairs))
        belief = _softmin(distance - (1 - SOFTNESS) * within, picture, count)
        loss = (share * right * within.exp()) @ (within - belief)
        return (
            float(loss + ((weights - start) / spread).square().sum() / 2),
            within.exp(),
            belief.exp(),
        )

    loss, within, belief = judged(weights)
    for _ in range(steps):
        mean = design.new_zeros(count, len(weights))
        terms = design - mean.index_add_(0, picture, belief[:, None] * design)[picture]
        slope = (share * right * within) @ terms + (weights - start) / spread.square()
        curvature = (terms.T * (share * belief)) @ terms + spread.pow(-2).diag()
        free = (weights > 0) | (slope < 0)
        curvature = curvature * (free[:, None] & free) + (~free).float().diag()
        step = torch.linalg.solve(curvature, slope * free)
        for length in STEP_LENGTHS:
            tried = (weights - length * step).clamp(min=0)
            if (outcome := judged(tried))[0] < loss:
                weights, (loss, within, belief) = tried, outcome
                break
        else:
            break
    return weights


def _softmin(values: Tensor, group: Tensor, count: int) -> Tensor:
    """(N,) the logarithm of each value's share of exp(-value) in its (N,) group."""
    excess = values[least_of_each(values, group, count)[group]] - values
    return excess - values.new_zeros(count).index_add_(0, group, excess.exp()).log_()[group]


def _sharpness(trials: Trials, distance: Tensor) -> Tensor:
    """(1,) the factor under which (N,) distances are as decisive as the labels bear out.

    Without it, a hard collection would lower whichever weights are free, and so raise the rest.
    """
    one, zeros = distance.new_ones(1), torch.zeros_like(distance)
    spread = one * SHARPNESS_SPREAD
    factor = conditional_logit(trials, zeros, distance[:, None], one, spread, zeros + 1)
    return factor.clamp(min=LEAST_SHARPNESS)


def learned_weights(trials: Trials, table: WeightTable, free: list[str]) -> WeightTable:
    """The table after learning a factor on each `free` term, and how far to trust each `Kind`."""
    start = trials.terms.new_tensor([table[name] for name in trials.names]).T
    columns = [trials.names.index(name) for name in free]
    weighted = (trials.terms * start[trials.kind]).nan_to_num()
    weighted *= _sharpness(trials, weighted.sum(1))
    region = trials.terms[:, trials.names.index("region"), None]
    kinds = F.one_hot(trials.kind, len(Kind)) * region * (KIND_SPREAD / KIND_ROOM)
    design = torch.cat([weighted[:, columns], kinds], 1)
    spread = (LEAST_SPREAD / start[:, columns].mean(0).clamp(min=0.1)).clamp(min=SPREAD)
    spread = F.pad(spread, (0, len(Kind)), value=KIND_ROOM)
    offset, share = weighted.sum(1) - design.sum(1), torch.ones_like(region[:, 0])
    factors = conditional_logit(trials, offset, design, torch.ones_like(spread), spread, share)
    costs = factors[len(free) :] * (KIND_SPREAD / KIND_ROOM)
    costs += start[:, trials.names.index("region")]
    pairs = zip(free, factors.tolist(), strict=False)
    learned = {name: [w * f for w in table[name]] for name, f in pairs}
    return table | learned | {"region": (costs - costs.min()).tolist()}
