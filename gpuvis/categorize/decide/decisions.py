"""`Decisions`: what is decided about a batch of pictures, by whichever method."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from gpuvis.core.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Decisions(Table):
    """B pictures against P prototypes. All is 0 for a picture without a match.

    Attributes:
        scores: (B, P) in 0..1.
        confidence: (B,) that the best category is right.
        box, angle, mirrored: (B, 4), (B,) and (B,) of the best match; see `Result`.
        several: (B,) whether the picture shows more objects than that one.
    """

    scores: Tensor
    confidence: Tensor
    box: Tensor
    angle: Tensor
    mirrored: Tensor
    several: Tensor

    @classmethod
    def none(cls, count: int, prototypes: int, device: torch.device) -> Self:
        """For pictures without a match."""
        zeros = torch.zeros(count, device=device)
        scores, box = zeros.new_zeros(count, prototypes), zeros.new_zeros(count, 4)
        return cls(scores, zeros, box, zeros, zeros > 0, zeros > 0)
