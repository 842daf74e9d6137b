"""Binding two features into one of the next level.

A feature's geometry is five planes of a tensor (5, ...): x, y, radius, and the cosine and sine of
its direction. The planes come first so that every operation runs along long, contiguous rows.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

TINY = 1e-6  # pixels; keeps fillers and coinciding features finite
ATTRIBUTES = ("size", "distance", "first_angle", "second_angle")


@dataclass(frozen=True)
class Features:
    """The H0 features of Q pictures, padded to N each.

    Attributes:
        geometry: (5, Q, N).
        words: (Q, N) int64 codebook words, -1 for a filler.
    """

    geometry: Tensor
    words: Tensor


def mirror(geometry: Tensor, mirrored: Tensor) -> Tensor:
    """(5, Q, N) geometry, with x negated in the rows where (Q,) `mirrored` is set."""
    sign = torch.where(mirrored, -1.0, 1.0)[:, None]
    x, y, radius, cos, sin = geometry
    return torch.stack([x * sign, y, radius, cos * sign, sin])


def joining_line(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The length, cosine and sine of the line between (5, ...) features."""
    dx, dy = second[0] - first[0], second[1] - first[1]
    length = (dx * dx).add_(dy * dy).sqrt_().clamp_(min=TINY)
    return length, dx.div_(length), dy.div_(length)


def relation(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """How two (5, ...) features lie to each other, whatever their place, size and rotation.

    Returns:
        attributes: (4, ...) the paper's s = log(1 + r1 / r2), l = log(1 + 2 d / (r1 + r2)), and the
            angle in 0..pi between each direction and the joining line.
        sides: (2, ...) 1 or -1, the side of that line to which each direction points: its `or`.
    """
    length, cos, sin = joining_line(first, second)
    attributes = length.new_empty(4, *length.shape)
    sides = length.new_empty(2, *length.shape)
    torch.div(first[2], second[2], out=attributes[0])
    torch.div(length.mul_(2), first[2] + second[2], out=attributes[1])
    attributes[:2].add_(1).log_()
    for index, feature in enumerate((first, second)):
        torch.add(feature[3] * cos, feature[4] * sin, out=attributes[2 + index])
        torch.ge(feature[4] * cos, feature[3] * sin, out=sides[index])
    attributes[2:].clamp_(-1, 1).acos_()
    return attributes, sides.mul_(2).sub_(1)


def bind(first: Tensor, second: Tensor, growth: float) -> Tensor:
    """The (5, ...) composite: at the midpoint, along the joining line, `growth` times its span."""
    length, cos, sin = joining_line(first, second)
    x, y = (first[:2] + second[:2]).mul_(0.5)
    return torch.stack([x, y, length.add_(first[2]).add_(second[2]).mul_(growth), cos, sin])
