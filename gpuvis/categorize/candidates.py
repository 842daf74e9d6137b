"""`Candidates`: prototypes in poses that await verification."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from gpuvis.core.device import numbers
from gpuvis.core.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Candidates(Table):
    """N candidates for each of B images.

    Attributes:
        prototype: (B, N) rows of a gallery.
        pose: (B, N, 2, 3) from the prototype's canvas to the image's, in unit coordinates.
        edge: (B, N, 3) the line beyond which the object is taken to be hidden; see `Guesses`.
        weight: (B, N) what the verified score is multiplied by; 0 for filler.
    """

    prototype: Tensor
    pose: Tensor
    edge: Tensor
    weight: Tensor

    def picked(self, which: Tensor) -> Self:
        """The (B, M) candidates of these numbers."""
        return self.map(lambda column: picked(column, which))


def picked(values: Tensor, which: Tensor) -> Tensor:
    """(B, M, ...) entries of (B, N, ...) values, by their (B, M) numbers."""
    return values[numbers(len(values), values.device)[:, None], which]


def best_of(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` highest (B, N) scores and their numbers; of equal ones, the first."""
    values, order = scores.sort(dim=1, descending=True, stable=True)
    return values[:, :count], order[:, :count]
