"""Finding prototypes of different labels that can hardly be told apart."""

from dataclasses import dataclass

from gpuvis.categorize.network import neighbours
from gpuvis.categorize.parts import Parts
from gpuvis.categorize.prototypes import Prototypes
from gpuvis.categorize.result import category_numbers

LOOKALIKE = 0.8  # as high as two very similar objects of one category score
NEAREST = 4  # prototypes of other labels that are verified for each


@dataclass(frozen=True)
class Lookalike:
    """Two prototypes, by their numbers, and the score of one with the other."""

    first: int
    second: int
    score: float


def lookalikes(parts: Parts, prototypes: Prototypes, least: float) -> list[Lookalike]:
    """The pairs that score at `least` this, closest first."""
    category = category_numbers(prototypes.labels, prototypes.device)
    near = neighbours(parts, prototypes.objects.rows, category, prototypes.masked, NEAREST)
    own, slot = ((near.likeness >= least) & (near.likeness > 0)).nonzero().T
    columns = (near.likeness[own, slot], own, near.other[own, slot])
    found: dict[tuple[int, int], float] = {}
    for score, a, b in sorted(zip(*(c.tolist() for c in columns), strict=True), reverse=True):
        found.setdefault((min(a, b), max(a, b)), score)
    return [Lookalike(*pair, score) for pair, score in found.items()]
