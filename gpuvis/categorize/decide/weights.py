"""`Weights`: what each term of a distance costs.

The distance between a region and an exemplar is a weighted sum of terms, in nats: one more makes a
category e times less likely. Every term is 0 for an exact, upright copy.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from gpuvis.categorize.locate.regions import Kind
from gpuvis.categorize.pose import is_upright

FORBIDDEN = 1000.0  # nats; no other term makes up for this
LEAST_SHAPE = 4.0  # nats that the shape always counts on a shortlist

WeightTable = dict[str, list[float]]  # for each term, its weight for each `Kind` of region


@dataclass(frozen=True)
class Weights:
    """One column of a table of weights: `weights["shape"]` is a number."""

    table: WeightTable
    kind: Kind

    def __getitem__(self, term: str) -> float:
        return self.table[term][self.kind]

    @property
    def shape(self) -> float:
        """What it costs to go from an exact shape to an unrelated one, roughly."""
        return max(self["shape"] + self["mismatch"], LEAST_SHAPE)

    def total(self, terms: dict[str, Tensor]) -> Tensor:
        """The weighted sum of one or more terms, whose shapes broadcast."""
        (first, values), *others = terms.items()
        total = values * self[first]
        for name, values in others:
            total = torch.add(total, values, alpha=self[name])
        return total

    def of_turns(self, angle: Tensor, mirrored: Tensor) -> Tensor:
        """The distance that these turns add."""
        return self.total(turn_terms(angle, mirrored))


def turn_terms(angle: Tensor, mirrored: Tensor) -> dict[str, Tensor]:
    """1 where a pose is not upright, and 1 where it is a mirror image."""
    return {"turned": (~is_upright(angle)).float(), "mirrored": mirrored.float()}
