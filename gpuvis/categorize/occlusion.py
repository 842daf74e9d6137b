"""`Occlusion`: guesses at where the whole object lies, if one side of it is hidden."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.geometry import cell_points
from gpuvis.core.stage import Stage
from gpuvis.core.table import Table

GROWTH = 2.2  # the squared radius grows by this times the squared shift, for discs as for bars
FADE = 0.05  # unit coordinates over which features fade out towards the hidden side


@dataclass(frozen=True, eq=False, repr=False)
class Guesses(Table):
    """For each image, H guesses. The first is that nothing is hidden.

    Attributes:
        centre: (B, H, 2) of the whole object, on the canvas.
        scale: (B, H) its size, relative to the visible part's.
        edge: (B, H, 3) a line a x + b y + c, which is positive on the visible side.
    """

    centre: Tensor
    scale: Tensor
    edge: Tensor


class Occlusion(Stage):
    """A hidden side moves a mask's centroid, shrinks its radius and gives it a false outline.

    Args:
        sides: directions in which a part may be hidden. 0 takes every mask to be whole.
        shift: how far the centroid is taken to have moved, in the mask's standard deviations
            along that direction. The default suits a quarter hidden.
        margin: how much is ignored next to the cut, in unit coordinates.
        penalty: the share of its score that a match loses for assuming a hidden side.
    """

    def __init__(
        self, sides: int = 12, shift: float = 0.56, margin: float = 0.08, penalty: float = 0.04
    ) -> None:
        super().__init__()
        self.sides = sides
        self.shift = shift
        self.margin = margin
        self.penalty = penalty

    def forward(self, masks: Tensor) -> Guesses:
        """Guesses for (B, s, s) masks whose centroid is in the middle."""
        points = cell_points(masks.shape[-1], masks.device)[:2]
        shares = masks.flatten(1)[:, None]
        covariance = (shares * points) @ points.T / shares.sum(2, keepdim=True).clamp(min=1e-6)
        covariance += 1e-6 * torch.eye(2, device=masks.device)
        angles = torch.arange(self.sides, device=masks.device) * (math.tau / max(1, self.sides))
        outwards = torch.stack([angles.cos(), angles.sin()], 1)
        pull = outwards @ covariance
        centre = self.shift * pull * (pull * outwards).sum(2, keepdim=True).rsqrt()
        variance = covariance[:, 0, 0] + covariance[:, 1, 1]
        scale = (1 + GROWTH * centre.square().sum(2) / variance[:, None]).sqrt()
        cut = ((outwards @ points) * (shares > 0.5)).amax(2, keepdim=True)
        edge = torch.cat([-outwards.expand_as(centre), cut - self.margin], 2)
        whole = nothing_hidden(len(masks), masks.device)
        return Guesses(
            torch.cat([whole.centre, centre], 1),
            torch.cat([whole.scale, scale], 1),
            torch.cat([whole.edge, edge], 1),
        )

    def kept(self, guess: Tensor) -> Tensor:
        """What is left of a score under the guesses of these numbers."""
        return 1 - self.penalty * (guess > 0)


def nothing_hidden(count: int, device: torch.device) -> Guesses:
    """For `count` images, the one guess that all of the object shows."""
    scale = torch.ones(count, 1, device=device)
    far_away = F.pad(scale[..., None], (2, 0))
    return Guesses(torch.zeros(count, 1, 2, device=device), scale, far_away)


def visibility(edge: Tensor, points: Tensor) -> Tensor:
    """(..., N) in 0..1: how visible (..., 3, N) homogeneous points are beside (..., 3) edges."""
    return ((edge / FADE)[..., None, :] @ points)[..., 0, :].add_(0.5).clamp_(0, 1)
