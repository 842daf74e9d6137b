"""What the hierarchy found: padded levels for other stages, and traces for people."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gpuvis.core.table import Table
from gpuvis.hierarchy.binding import Features

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gpuvis.io.decode import ImageLike

BIG = 1e30


@dataclass(frozen=True)
class Level:
    prototype: Tensor
    image: Tensor
    residual: Tensor
    prototype_children: Tensor
    image_children: Tensor
    count: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Matches:
    counts: Tensor
    region_counts: Tensor
    mirrored: Tensor
    prototype: Features
    image: Features
    levels: list[Level]
