"""Which changes of pose leave an object in its category."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gpuvis.core.device import constant

UPRIGHT = math.radians(15)  # turns that pass where rotation counts
SIZE_TOLERANCE = 0.2  # log ratio of sizes that costs 40% of the score where size counts


@dataclass(frozen=True)
class Invariance:
    """Each switch is True where that change does not matter."""

    mirror: bool = True
    rotation: bool = True
    size: bool = True

    def allows(self, angle: Tensor, mirrored: Tensor) -> Tensor:
        """Whether these turns, as `geometry.similarity` takes them, are allowed."""
        # A mirror image that is still upright is y negated and half a turn.
        upright = (angle + math.pi * mirrored).cos() > math.cos(UPRIGHT) - 1e-6
        return (upright | self.rotation) & (~mirrored | self.mirror)

    def size_factor(self, ratio: Tensor) -> Tensor:
        """What is left of a score where the image's object is `ratio` times the prototype's."""
        if self.size:
            return torch.ones_like(ratio)
        return (ratio.log() / SIZE_TOLERANCE).square().mul(-0.5).exp()


@constant
def even_turns(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The (2 * count,) angles and mirror flags of `count` even turns, then of their mirrors."""
    steps = torch.arange(2 * count, device=device)
    return (steps % count) * (math.tau / count), steps >= count


@constant
def allowed_turns(invariance: Invariance, count: int, device: torch.device) -> Tensor:
    """(2 * count,) which of the `even_turns` are allowed."""
    return invariance.allows(*even_turns(count, device))
