"""`Evidence`: the matches of all regions of a batch of pictures, as the flow gathers them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from gpuvis.categorize.decide.weights import FORBIDDEN, Weights
from gpuvis.categorize.describe.describer import Described
from gpuvis.categorize.gallery import Gallery
from gpuvis.categorize.locate.locator import Located
from gpuvis.categorize.locate.regions import Kind, Regions
from gpuvis.categorize.matcher import Matches
from gpuvis.categorize.selection import least_by

POOLING = 1.0  # nats within which a category's other prototypes add to the evidence of its best


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """B pictures against P prototypes.

    Attributes:
        located, gallery: the pictures and the prototypes.
        prior: (B, P) see `Matcher`.
        support: (B,) by keypoints, of the prototype that has the most; see `support_of`.
        several: (B,) whether a picture was found to show several objects.
        terms: the (B, P) terms that hold for a whole picture, whichever region is matched.
        rounds: the regions that were matched, with their descriptions and their matches.
    """

    located: Located
    gallery: Gallery
    prior: Tensor
    support: Tensor
    several: Tensor
    terms: dict[str, Tensor] = field(default_factory=dict)
    rounds: tuple[tuple[Regions, Described, Matches], ...] = ()

    @classmethod
    def none(cls, located: Located, gallery: Gallery, prior: Tensor | None) -> Self:
        """Nothing is matched yet."""
        zeros = gallery.size.new_zeros(len(located.views))
        prior = zeros[:, None].expand(-1, len(gallery)) if prior is None else prior
        return cls(located, gallery, prior, zeros, zeros > 0)

    def with_term(self, name: str, values: Tensor) -> Self:
        """With one more (B, P) term."""
        return replace(self, terms={**self.terms, name: values})

    def with_matches(self, regions: Regions, described: Described, matches: Matches) -> Self:
        """With one more round."""
        return replace(self, rounds=(*self.rounds, (regions, described, matches)))

    def of_picture(self, index: int) -> Self:
        """The evidence on one of the pictures alone."""
        at, rounds = slice(index, index + 1), []
        for regions, described, matches in self.rounds:
            own = regions.owner == index
            rounds.append((regions.of_picture(index), described.take(own), matches.take(own)))
        terms = {name: values[at] for name, values in self.terms.items()}
        columns = self.prior[at], self.support[at], self.several[at]
        return type(self)(
            self.located.of_picture(index), self.gallery, *columns, terms, tuple(rounds)
        )

    @cached_property
    def regions(self) -> Regions:
        """Of all rounds; there must be one."""
        return Regions.cat([regions for regions, _, _ in self.rounds])

    @cached_property
    def described(self) -> Described:
        """Of all rounds."""
        return Described.cat([described for _, described, _ in self.rounds])

    @cached_property
    def matches(self) -> Matches:
        """Of all rounds."""
        return Matches.cat([matches for _, _, matches in self.rounds])

    def picture_distances(self) -> Tensor:
        """(B, P) what the `terms` add to every region's distance."""
        if not self.terms:
            return torch.zeros_like(self.prior)
        return Weights(self.gallery.weights, Kind.MASKED).total(self.terms)

    def verified_distances(self) -> Tensor:
        """(R, K) the `matches`' distances, with those of their pictures."""
        prototype = self.gallery.exemplars.prototype[self.matches.exemplar]
        return (
            self.matches.distance + self.picture_distances()[self.regions.owner[:, None], prototype]
        )

    def distances(self) -> Tensor:
        """(B, P) each prototype's distance in its best region; `FORBIDDEN` without any."""
        return self._distances

    @cached_property
    def _distances(self) -> Tensor:
        least = torch.full_like(self.prior, FORBIDDEN)
        for regions, _, matches in self.rounds:
            owner = regions.owner[:, None].expand_as(matches.distances)
            least.scatter_reduce_(0, owner, matches.distances, "amin")
        least = least + self.picture_distances()
        least = least + _agreement(least, self.gallery.category) * (least < FORBIDDEN)
        return least.where(self.located.evidence[:, None], FORBIDDEN)


def _agreement(distances: Tensor, category: Tensor) -> Tensor:
    """(B, P) what is added to distances so that several near prototypes count for more than one.

    Half of what a category gains by merely having more prototypes is taken back.
    """
    nearest = least_by(distances, category, len(category))[:, category]
    votes = torch.zeros_like(distances).index_add_(
        1, category, ((nearest - distances) / POOLING).exp()
    )
    counts = votes.new_zeros(len(category)).index_add_(0, category, torch.ones_like(votes[0]))
    return POOLING * (counts[category].sqrt() / votes[:, category]).log()
