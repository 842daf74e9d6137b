"""Learning the weights of the terms from labelled matches, by a conditional logit.

A category's probability is proportional to exp(-distance) of its best match. The weights maximize
the probability of the right categories, under a Gaussian prior about where they start.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from gpuvis.categorize.decide.evidence import Evidence
from gpuvis.categorize.decide.weights import FORBIDDEN, WeightTable
from gpuvis.categorize.selection import least_of_each
from gpuvis.core.table import Table

STEPS = 12  # of Newton's method
DAMPING = 0.7  # share of each step that is taken, since the best matches change with the weights
SPREAD = 0.5  # a collection's weights are expected this share away from where they start
LEAST_SPREAD = 1.0  # and at least this many nats
FITTED = ("shape", "layout", "turned", "mirrored", "region")  # beside the cues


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
    trials: Trials, offset: Tensor, design: Tensor, start: Tensor, spread: Tensor, share: Tensor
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
    weights, count = start.clone(), int(picture.max()) + 1
    for _ in range(STEPS):
        distance = offset + design @ weights
        rows = least_of_each(distance, pair, len(pairs))
        distance, terms, owner, right = (
            distance[rows],
            design[rows],
            picture[rows],
            trials.right[rows],
        )
        odds = (distance[least_of_each(distance, owner, count)][owner] - distance).exp()
        belief = odds / odds.new_zeros(count).index_add_(0, owner, odds)[owner]
        # A picture whose own category was not verified says nothing about the weights.
        counted = odds.new_zeros(count).index_add_(0, owner, right.float())[owner] * share[rows]
        mean = terms.new_zeros(count, len(weights)).index_add_(0, owner, belief[:, None] * terms)
        terms = terms - mean[owner]
        slope = (counted * right) @ terms + (weights - start) / spread.square()
        curvature = (terms.T * (counted * belief)) @ terms + spread.pow(-2).diag()
        free = (weights > 0) | (slope < 0)
        curvature = curvature * (free[:, None] & free) + (~free).float().diag()
        weights = (weights - DAMPING * torch.linalg.solve(curvature, slope * free)).clamp(min=0)
    return weights


def learned_weights(trials: Trials, table: WeightTable, free: list[str]) -> WeightTable:
    """The table after the `free` terms' weights are fitted, each by one factor for all kinds."""
    start = trials.terms.new_tensor([table[name] for name in trials.names]).T
    columns = [trials.names.index(name) for name in free]
    weighted = (trials.terms * start[trials.kind]).nan_to_num()
    design, ones = weighted[:, columns], weighted.new_ones(len(columns))
    spread = (LEAST_SPREAD / start[:, columns].mean(0).clamp(min=0.1)).clamp(min=SPREAD)
    offset, share = weighted.sum(1) - design.sum(1), torch.ones_like(weighted[:, 0])
    factors = conditional_logit(trials, offset, design, ones, spread, share).tolist()
    return table | {
        n: [w * factor for w in table[n]] for n, factor in zip(free, factors, strict=True)
    }
