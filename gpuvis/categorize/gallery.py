"""`Gallery`: all that is derived from the prototypes, and can be derived again."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from gpuvis.categorize.decide.weights import WeightTable
from gpuvis.categorize.describe.exemplars import Exemplars
from gpuvis.categorize.locate.regions import Kind
from gpuvis.core.table import Table
from gpuvis.features.recognition import KnownFeatures

TEXTURED_SHARE = 0.4  # of the prototypes; from so many textured ones, keypoints are matched


@dataclass(frozen=True, eq=False, repr=False)
class Gallery(Table):
    """P prototypes, ready to be matched.

    Attributes:
        category: (P,) the number of each one's category.
        masked: (P,) whether a mask that is given or trusted cuts its object out.
        textured: (P,) whether it has print or a pattern; see `KeypointCue`.
        evidence: (P,) whether it shows anything; an image of a `Network` may be blank.
        size: (P, 2) width and height of its picture, in the original's pixels.
        to_original: (P, 2, 3) from its main exemplar's canvas to those pixels.
        embedding: (P, turns, D); D is 0 without one.
        exemplars: their regions.
        keypoints: of those that are textured.
        weights: of the terms of a distance.
    """

    category: Tensor
    masked: Tensor
    textured: Tensor
    evidence: Tensor
    size: Tensor
    to_original: Tensor
    embedding: Tensor
    exemplars: Exemplars
    keypoints: KnownFeatures
    weights: WeightTable = field(default_factory=dict)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The prototypes of one or more galleries, numbered through."""
        exemplars, keypoints, start = [], [], 0
        for part in parts:
            exemplars.append(replace(part.exemplars, prototype=part.exemplars.prototype + start))
            keypoints.append(replace(part.keypoints, picture=part.keypoints.picture + start))
            start += len(part)
        return replace(
            cls.cat(parts),
            exemplars=Exemplars.cat(exemplars),
            keypoints=KnownFeatures.cat(keypoints),
        )

    def categorized(self, category: Tensor, weights: WeightTable) -> Self:
        """The gallery with these (P,) categories and weights.

        If every category has a prototype with a given mask, the exemplars without one become
        `secondary`, which costs extra: photographs resemble each other in light and background.
        """
        own, given = category[self.exemplars.prototype], self.exemplars.given
        references = torch.zeros_like(category).index_add_(0, own, given.long())
        exemplars = replace(self.exemplars, secondary=~given & references[category].all())
        return replace(self, category=category, exemplars=exemplars, weights=weights)

    def comparable(self, kind: Kind) -> Tensor:
        """(E,) the exemplars that a region of this kind is compared with."""
        whole = self.exemplars.kind == Kind.WHOLE
        if kind == Kind.MASKED:
            return ~whole | self.exemplars.main
        return whole if kind == Kind.WHOLE else torch.ones_like(whole)

    @cached_property
    def has_print(self) -> bool:
        """Whether enough prototypes are textured for keypoints to be worth their time."""
        return float(self.textured.float().mean()) >= TEXTURED_SHARE

    @cached_property
    def has_unmasked(self) -> bool:
        """Whether any prototype came without a mask."""
        return bool((self.exemplars.kind == Kind.WHOLE).any())

    def main_exemplars(self) -> Tensor:
        """(P,) the row of each prototype's main exemplar."""
        return self.exemplars.main.nonzero()[:, 0]

    def tensors(self) -> dict[str, Tensor]:
        """All tensors by name, as `of_tensors` takes them."""
        tables = {"": self, "exemplars_": self.exemplars, "keypoints_": self.keypoints}
        return {f"{at}{n}": c for at, table in tables.items() for n, c in table.columns().items()}

    @classmethod
    def of_tensors(cls, tensors: dict[str, Tensor], weights: WeightTable) -> Self:
        """The gallery whose `tensors` these are."""
        own = dict(tensors)

        def taken(prefix: str) -> dict[str, Tensor]:
            return {n.removeprefix(prefix): own.pop(n) for n in tensors if n.startswith(prefix)}

        exemplars, keypoints = (
            Exemplars(**taken("exemplars_")),
            KnownFeatures(**taken("keypoints_")),
        )
        return cls(**own, exemplars=exemplars, keypoints=keypoints, weights=weights)
