"""Binding two features into one of the next level.

A feature's geometry is five planes of a tensor (5, ...): x, y, radius, and the cosine and sine of
its direction. The planes come first so that every operation runs along long, contiguous rows.
Tables, whose rows are pictures, hold it as (Q, 5, N).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from gpuvis.core.table import Table

TINY = 1e-6  # pixels; keeps fillers and coinciding features finite


@dataclass(frozen=True, eq=False, repr=False)
class H0(Table):
    """The H0 features of Q pictures, padded to N each, and the N regions that they come from.

    Attributes:
        geometry, regions: (Q, 5, N) of the features, and of the regions.
        words: (Q, N) each feature's codebook word; -1 for a filler.
        groups: (Q, N) each region's feature.
    """

    geometry: Tensor
    regions: Tensor
    words: Tensor
    groups: Tensor

    @classmethod
    def ungrouped(cls, regions: Tensor, words: Tensor) -> "H0":
        """One feature for each of (Q, 5, N) regions with (Q, N) words."""
        groups = torch.arange(words.shape[1], device=words.device).expand_as(words)
        return cls(regions, regions, words, groups)

    @property
    def planes(self) -> Tensor:
        """The (5, Q, N) geometry."""
        return self.geometry.transpose(0, 1)


def mirror(geometry: Tensor, mirrored: Tensor) -> Tensor:
    """(Q, 5, N) geometry, with x negated in the rows where (Q,) `mirrored` is set."""
    sign = torch.where(mirrored, -1.0, 1.0)[:, None]
    x, y, radius, cos, sin = geometry.unbind(1)
    return torch.stack([x * sign, y, radius, cos * sign, sin], 1)


def joining_line(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The (...) length and (2, ...) unit vector of the line between (5, ...) features."""
    line = second[:2] - first[:2]
    length = torch.add(*(line * line)).sqrt_().clamp_(min=TINY)
    return length, line.div_(length)


def relation(first: Tensor, second: Tensor) -> Tensor:
    """How two (5, ...) features lie to each other, whatever their place, size and rotation.

    Returns:
        (5, ...): the paper's s = log(1 + r1 / r2) and l = log(1 + 2 d / (r1 + r2)); the angle in
        0..pi between each direction and the joining line; and `or` in 0..3, whose two bits say to
        which side of that line each direction points.
    """
    length, (cos, sin) = joining_line(first, second)
    attributes = length.new_empty(5, *length.shape)
    torch.div(first[2], second[2], out=attributes[0])
    torch.div(length.mul_(2), first[2] + second[2], out=attributes[1])
    attributes[:2].add_(1).log_()
    sides = []
    for angle, feature in zip(attributes[2:4], (first, second), strict=True):
        torch.mul(feature[3], cos, out=angle).add_(feature[4] * sin)
        sides.append((feature[4] * cos).ge_(feature[3] * sin))
    attributes[2:4].clamp_(-1, 1).acos_()
    torch.add(sides[0], sides[1], alpha=2, out=attributes[4])
    return attributes


def bind(first: Tensor, second: Tensor, growth: float) -> Tensor:
    """The (5, ...) composite: at the midpoint, along the joining line, `growth` times its span."""
    length, direction = joining_line(first, second)
    composite = first + second
    composite[:2].mul_(0.5)
    composite[2].add_(length).mul_(growth)
    composite[3:] = direction
    return composite
