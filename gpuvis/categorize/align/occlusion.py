"""`Occlusion`: guesses at where the whole object lies, if one side of it is hidden."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.sampling import cell_points
from gpuvis.categorize.selection import picked
from gpuvis.core.device import constant
from gpuvis.core.stage import Stage
from gpuvis.core.table import Table

GROWTH = 2.2  # the squared radius grows by this times the squared shift, for discs as for bars
FADE = 0.05  # unit coordinates over which features fade out towards the hidden side
DIRECTIONS = 4  # tried for each side, to find where the outline is flattest
TRIED = 3  # sides whose outline is flattest
RIM = 0.06  # depth of the strip along a side in which its flatness is measured
FLAT = (0.6, 1.4)  # lengths in that strip of a round and of a cut outline, in RMS radii


@dataclass(frozen=True, eq=False, repr=False)
class Guesses(Table):
    """For each image, H guesses. The first is that nothing is hidden.

    Attributes:
        centre: (B, H, 2) of the whole object, on the canvas.
        scale: (B, H) its size, relative to the visible part's.
        edge: (B, H, 3) a line a x + b y + c, which is positive on the visible side.
        weight: (B, H) what is left of a score under the guess.
    """

    centre: Tensor
    scale: Tensor
    edge: Tensor
    weight: Tensor


class Occlusion(Stage):
    """A hidden side moves a mask's centroid, shrinks its radius and gives it a false outline.

    Args:
        sides: directions in which a part may be hidden. 0 takes every mask to be whole.
        shift: how far the centroid is taken to have moved, in the mask's standard deviations
            along that direction. The default suits a quarter hidden.
        margin: how much is ignored next to the cut, in unit coordinates.
        penalty: the share of its score that a match loses for assuming a hidden side: where the
            outline is flat, as a cut leaves it, and where it is not.
    """

    def __init__(
        self,
        sides: int = 12,
        shift: float = 0.56,
        margin: float = 0.06,
        penalty: tuple[float, float] = (0.05, 0.25),
    ) -> None:
        super().__init__()
        self.sides = sides
        self.shift = shift
        self.margin = margin
        self.penalty = penalty

    def forward(self, masks: Tensor) -> Guesses:
        """Guesses for (B, s, s) masks whose centroid is in the middle."""
        whole = nothing_hidden(len(masks), masks.device)
        if not self.sides:
            return whole
        points = cell_points(masks.shape[-1], masks.device)[:2]
        shares = masks.flatten(1)[:, None]
        covariance = (shares * points) @ points.T / shares.sum(2, keepdim=True).clamp(min=1e-6)
        covariance += 1e-6 * torch.eye(2, device=masks.device)
        variance = (covariance[:, 0, 0] + covariance[:, 1, 1])[:, None]
        outwards, cut, length = self._flattest(shares, points)
        pull = outwards @ covariance
        centre = self.shift * pull * (pull * outwards).sum(2, keepdim=True).rsqrt()
        flat = ((length * variance.rsqrt() - FLAT[0]) / (FLAT[1] - FLAT[0])).clamp(0, 1)
        hidden = Guesses(
            centre,
            (1 + GROWTH * centre.square().sum(2) / variance).sqrt(),
            torch.cat([-outwards, cut[..., None] - self.margin], 2),
            1 - self.penalty[0] * flat - self.penalty[1] * (1 - flat),
        )
        likeliest = length.topk(min(TRIED, self.sides)).indices
        return Guesses.cat([whole, hidden.map(lambda column: picked(column, likeliest))], dim=1)

    def _flattest(self, shares: Tensor, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each side's (B, sides, 2) direction, and the (B, sides) reach and length of the mask."""
        count = self.sides * DIRECTIONS
        angles = torch.arange(count, device=shares.device) * (math.tau / count)
        outwards = torch.stack([angles.cos(), angles.sin()], 1)
        depth = (outwards @ points) * (shares > 0.5).float()
        reach = depth.amax(2, keepdim=True)
        strip = depth.sub_(reach - RIM).clamp_(min=0)
        # Each cell counts by how far out it lies, which makes a triangle of area RIM^2 / 2.
        length = (strip @ shares.mT)[..., 0] * (4 / points.shape[1]) / (RIM**2 / 2)
        length, best = length.unflatten(1, (self.sides, -1)).max(2)
        best += torch.arange(0, count, DIRECTIONS, device=shares.device)
        return outwards[best], reach[..., 0].gather(1, best), length


@constant
def nothing_hidden(count: int, device: torch.device) -> Guesses:
    """For `count` images, the one guess that all of the object shows."""
    one = torch.ones(count, 1, device=device)
    far_away = F.pad(one[..., None], (2, 0))
    return Guesses(torch.zeros(count, 1, 2, device=device), one, far_away, one)


def visibility(edge: Tensor, points: Tensor) -> Tensor:
    """(..., N) in 0..1: how visible (..., 3, N) homogeneous points are beside (..., 3) edges."""
    return ((edge / FADE)[..., None, :] @ points)[..., 0, :].add_(0.5).clamp_(0, 1)


def visible_cells(edge: Tensor, pose: Tensor, cells: int) -> Tensor:
    """(..., 1, cells, cells) the `visibility` of the grids that (..., 2, 3) poses place."""
    moved = (edge[..., :2, None] * pose).sum(-2) + F.pad(edge[..., 2:], (2, 0))
    seen = (moved / FADE) @ cell_points(cells, edge.device)
    return seen.add_(0.5).clamp_(0, 1).unflatten(-1, (1, cells, cells))
