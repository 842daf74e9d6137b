"""`SynchronousMatcher`: binding, matching and inhibition, level by level, on both pictures.

Q pairs of pictures are matched at once. A level holds N prototype features for each, and M places
per feature for the image features that match it. The children of a candidate have equal
descriptors already, so above H1 comparing geometry codes compares whole descriptors, exactly.
"""

import math
from copy import copy
from typing import Self

import torch
from torch import Tensor

from gpuvis.core.device import numbers
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError
from gpuvis.hierarchy.beams import FILLER, least, pick
from gpuvis.hierarchy.binding import H0, bind, relation
from gpuvis.hierarchy.matches import Level
from gpuvis.hierarchy.space import CODES, ConceptualSpace
from gpuvis.learn.points import checked_count

MOST_LEVELS = 12  # a match then has 4,096 leaves
WORDS = 2**16  # more than a codebook has
FIELD_SLACK = 1.5  # the image's receptive field is this much wider than the prototype's
WIDE = {"partners": 12, "image_partners": 32, "beam": 256, "matches": 4}
TIE_BREAK = 1e-6  # per place, in log radius and in residual


class SynchronousMatcher(Stage):
    """Builds the same composite features in a prototype and an image, and keeps those that match.

    Args:
        levels: how often features are bound; the last level is H`levels`.
        partners: the paper's f, how many features each one is bound with. More finds more.
        field: the receptive field, a ring: the least, preferred and greatest distance of a partner,
            in mean radii of the two.
        image_partners: how many partners an image's H0 feature offers to the prototype's pairs.
        beam: prototype features that survive inhibition on each level.
        matches: image features that survive for each of them.
        growth: a composite's radius, as a share of its span. More reaches the object's size sooner.
        crowding: the residual that a composite forfeits for each better one of the same first
            part. More spreads the survivors over the object.
    """

    def __init__(
        self,
        levels: int = 5,
        partners: int = 5,
        field: tuple[float, float, float] = (1.3, 2.6, 6.0),
        image_partners: int = 8,
        beam: int = 32,
        matches: int = 2,
        growth: float = 0.28,
        crowding: float = 0.1,
    ) -> None:
        super().__init__()
        if checked_count("levels", levels) > MOST_LEVELS:
            raise GpuvisError(f"levels is {levels}; use at most {MOST_LEVELS}")
        if len(field) != 3 or not 0 < field[0] <= field[1] <= field[2]:
            raise GpuvisError(f"field is {field}; give three positive, ascending distances")
        if not (growth > 0 and crowding >= 0):
            raise GpuvisError(f"growth={growth}, crowding={crowding}: use above 0, and 0 or more")
        self.levels, self.field = int(levels), tuple(field)
        self.partners = checked_count("partners", partners)
        self.image_partners = checked_count("image_partners", image_partners)
        self.beam = checked_count("beam", beam, 2)
        self.matches = checked_count("matches", matches)
        self.growth, self.crowding = growth, crowding

    def bytes_per_pair(self, features: int) -> int:
        """The working memory for one image and one prototype, with this many H0 features each."""
        widest = max(features, self.beam)
        candidates = widest * (self.partners * self.matches**2 + self.image_partners)
        return 100 * candidates + 20 * widest**2

    def widened(self) -> Self:
        """A copy whose beams are at least `WIDE`: too slow for a batch, right for one pair."""
        wide = copy(self)
        for name, least_width in WIDE.items():
            setattr(wide, name, max(getattr(self, name), least_width))
        return wide

    def forward(
        self, prototype: H0, image: H0, space: ConceptualSpace, prototypes: Tensor, shared: int = 1
    ) -> list[Level]:
        """Matches Q prototypes with Q images.

        Args:
            prototypes: (Q,) the rows of `space` that hold their bins.
            shared: each run of this many images has the same geometry, which is then bound once.
        """
        levels: list[Level] = []
        mine, theirs, alive = prototype.planes, image.planes, prototype.words >= 0
        nearest, furthest = map(math.log1p, self._ring(in_prototype=False))  # as the attribute l
        for number in range(1, self.levels + 1):
            children, real = self._pairs(mine, alive, self.partners, in_prototype=True)
            wanted = relation(*pick(mine, children).unbind(2))
            code = space(wanted, prototypes, number)
            if levels:
                left, right, inherited = _combined(levels[-1].residual, children)
            else:
                offers = self._offers(image, space, prototypes, shared)
                descriptors = _descriptors(code, prototype.words, children)
                left, right, inherited = _joined(descriptors, *offers, self.matches**2)
            found = relation(pick(theirs, left), pick(theirs, right))
            differs = space(found, prototypes, number).ne_(code.where(real, -1)[:, None, None])
            differs += found[1].clamp(nearest, furthest).ne_(found[1])
            residual = _residual(wanted, found).add_(inherited).add_(differs, alpha=FILLER)
            levels.append(self._inhibited(mine, theirs, children, left, right, residual))
            mine, theirs = levels[-1].prototype.transpose(0, 1), levels[-1].image.transpose(0, 1)
            alive = levels[-1].residual[:, 0] < FILLER
        return levels

    def bind_alone(self, prototype: H0) -> tuple[Tensor, Tensor]:
        """Binds P prototypes with themselves, where every pair matches.

        Returns:
            (5, P, levels, N) attributes of the pairs, and (P, levels, N) which are no fillers.
        """
        geometry, alive = prototype.planes, prototype.words >= 0
        width = self.partners * max(self.beam, alive.shape[1])
        attributes = geometry.new_zeros(5, len(alive), self.levels, width)
        seen = torch.zeros_like(attributes[0], dtype=torch.bool)
        for level in range(self.levels):
            children, real = self._pairs(geometry, alive, self.partners, in_prototype=True)
            attributes[:, :, level, : real.shape[1]] = relation(*pick(geometry, children).unbind(2))
            seen[:, level, : real.shape[1]] = real
            kept = self._survivors(~real * FILLER, alive.shape[1])
            geometry, alive = self._bound(geometry, _columns(children, kept)), pick(real, kept)
        return attributes, seen

    def _ring(self, in_prototype: bool) -> tuple[float, float]:
        """The least and greatest distance in a receptive field, in mean radii."""
        slack = 1 if in_prototype else FIELD_SLACK
        return self.field[0] / slack, self.field[2] * slack

    def _pairs(
        self, geometry: Tensor, alive: Tensor, partners: int, in_prototype: bool
    ) -> tuple[Tensor, Tensor]:
        """Pairs each of (5, Q, N) features with the partners that suit its receptive field best.

        A prototype's pair has the larger feature first. An image's pairs come in any order, since
        nearly equal sizes may rank the other way there.

        Returns:
            (Q, 2, partners * N) first and second features, and (Q, partners * N) which are real.
        """
        x, y, radius = geometry[:3, :, None]
        index = numbers(alive.shape[1], alive.device)
        inner, outer = self._ring(in_prototype)
        half = radius * 0.5
        distance = (x - x.mT).square_().add_((y - y.mT).square_()).sqrt_().div_(half + half.mT)
        size = half.log_().sub_(index, alpha=TIE_BREAK)
        smaller_by = size - size.mT  # the rows are the partners
        # Positive wherever a rule is broken. Floats are much faster than flags on a CPU.
        barred = (distance - (inner + outer) / 2).abs_().sub_((outer - inner) / 2)
        if in_prototype:
            barred.clamp_(min=-smaller_by)
        barred.clamp_(min=torch.where(alive, -1.0, 1.0)[..., None])
        cost = distance.sub_(self.field[1]).abs_().add_(smaller_by.abs_())
        second = least(cost.add_(barred.gt_(0), alpha=FILLER), partners, 1)
        real = (cost.gather(1, second) < FILLER) & alive[:, None]
        return torch.stack([index.expand_as(second), second], 1).flatten(2), real.flatten(1)

    def _offers(
        self, image: H0, space: ConceptualSpace, prototypes: Tensor, shared: int
    ) -> tuple[Tensor, Tensor]:
        """The (Q, S) descriptors, -1 for a filler, and (Q, 2, S) children of the image's pairs."""
        geometry, alive = image.planes[:, ::shared], image.words[::shared] >= 0
        children, real = self._pairs(geometry, alive, self.image_partners, in_prototype=False)
        attributes = relation(*pick(geometry, children).unbind(2)).repeat_interleave(shared, 1)
        children, real = children.repeat_interleave(shared, 0), real.repeat_interleave(shared, 0)
        descriptors = _descriptors(space(attributes, prototypes, 1), image.words, children)
        return descriptors.where(real, -1), children

    def _inhibited(
        self,
        mine: Tensor,
        theirs: Tensor,
        children: Tensor,
        left: Tensor,
        right: Tensor,
        residual: Tensor,
    ) -> Level:
        """The next level, of the best candidates.

        Args:
            mine, theirs: (5, Q, ...) the features of this level.
            children: (Q, 2, S) the prototype's pairs.
            left, right: the children of the image's candidates; they broadcast to `residual`.
            residual: (Q, A, B, S) of A * B candidates for each pair.
        """
        sides = [side.expand_as(residual).flatten(1, 2) for side in (left, right)]
        residual = residual.flatten(1, 2)
        count = residual.clone().lt_(FILLER).sum((1, 2)).long()
        kept = self._survivors(residual.amin(1), mine.shape[2])
        residual = _columns(residual, kept)
        best = least(residual, self.matches, 1)
        places = torch.add(kept[:, None], best, alpha=children.shape[2]).flatten(1)
        matched = torch.stack([pick(side.flatten(1), places) for side in sides], 1)
        children = _columns(children, kept)
        return Level(
            prototype=self._bound(mine, children).transpose(0, 1),
            image=self._bound(theirs, matched).transpose(0, 1),
            residual=residual.gather(1, best).clamp_(max=FILLER),
            prototype_children=children,
            image_children=matched,
            count=count,
        )

    def _survivors(self, residual: Tensor, parents: int) -> Tensor:
        """The (Q, beam) best of pairs with (Q, partners * parents) residuals; see `crowding`."""
        siblings = residual.unflatten(1, (-1, parents))
        order = numbers(siblings.shape[1], residual.device)[:, None]
        siblings = torch.add(siblings, order, alpha=TIE_BREAK)
        rank = (siblings[:, None] - siblings[:, :, None]).gt_(0).sum(1).flatten(1)
        return least(torch.add(residual, rank, alpha=self.crowding), self.beam, 1)

    def _bound(self, geometry: Tensor, children: Tensor) -> Tensor:
        """The (5, Q, S) composites of (Q, 2, S) pairs of (5, Q, N) features."""
        first, second = pick(geometry, children).unbind(2)
        return bind(first, second, self.growth)


def _columns(values: Tensor, index: Tensor) -> Tensor:
    """The (Q, R, N) columns of (Q, R, S) values at (Q, N) indices."""
    return values.gather(2, index[:, None].expand(-1, values.shape[1], -1))


def _descriptors(code: Tensor, words: Tensor, children: Tensor) -> Tensor:
    """(Q, S) exact hashes of H1 descriptors: the two words and the geometry code, in one int64."""
    first, second = pick(words, children).unbind(1)
    return code.long().add_(first, alpha=WORDS * CODES).add_(second, alpha=CODES)


def _joined(wanted: Tensor, offered: Tensor, children: Tensor, most: int) -> tuple[Tensor, ...]:
    """For each of (Q, S) descriptors, `most` of the image's pairs that have the same.

    Returns:
        Their left and right children, and a residual that is 0 or `FILLER`, each (Q, most, 1, S).
    """
    offered, order = offered.sort(stable=True)
    steps = torch.arange(most, device=wanted.device)[:, None, None]
    place = torch.searchsorted(offered, wanted)[:, None, None] + steps
    beyond = place >= offered.shape[1]
    place.clamp_(max=offered.shape[1] - 1)
    unequal = (pick(offered, place) != wanted[:, None, None]) | beyond
    left, right = pick(_columns(children, order).transpose(0, 1), place)
    return left, right, unequal.float().mul_(FILLER)


def _combined(residual: Tensor, children: Tensor) -> tuple[Tensor, ...]:
    """For (Q, 2, S) pairs, every match of the first part with every match of the second.

    Returns:
        (Q, M, 1, S) left and (Q, 1, M, S) right children, and (Q, M, M, S) the worse of their
        (Q, M, N) residuals.
    """
    slots, count = residual.shape[1:]
    starts = torch.arange(0, slots * count, count, device=residual.device)[:, None]
    matches = children[:, :, None] + starts
    inherited = pick(residual.flatten(1), matches)
    worse = torch.maximum(inherited[:, 0, :, None], inherited[:, 1, None])
    return matches[:, 0, :, None], matches[:, 1, None], worse


def _residual(wanted: Tensor, found: Tensor) -> Tensor:
    """(Q, A, B, S) squared distances of (5, Q, A, B, S) attributes from (5, Q, S) ones."""
    error = found[:4].sub_(wanted[:4, :, None, None]).square_()
    return torch.add(*error[:2].add_(error[2:]))
