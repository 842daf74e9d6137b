"""Refining poses by a step of Lucas and Kanade's method, on feature maps.

With T the template, I the query under the pose and G the mean of their gradients (Benhimane and
Malis's ESM), the affine update d minimizes |T - I - G . d (x, y, 1)|^2, with a ridge on d.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.describe.feature_map import sampled
from gpuvis.categorize.pose import composed
from gpuvis.categorize.sampling import cell_points, smoothed
from gpuvis.core.device import constant

REFINEMENT_CELLS = 12  # per side; few enough that a misplacement of a tenth of the side is undone
BLUR = 2.0  # reach of the further smoothing for that grid, in cells of `Described.coarse`
RIDGE = 0.4  # of the mean curvature; raise it to keep poses nearer to where they start
GAIN = 1.3  # on the step, which falls short wherever the two maps differ
POLISH_RIDGE, POLISH_STEPS = 0.01, 2  # for the one pose that is reported


def reduced(coarse: Tensor) -> Tensor:
    """(N, C, c, c) coarse features, smooth enough to be sampled on `REFINEMENT_CELLS`."""
    return smoothed(coarse, coarse.shape[-1], BLUR)


def refined(query: Tensor, templates: Tensor, poses: Tensor, ridge: float, gain: float) -> Tensor:
    """The (..., 2, 3) poses after one step.

    Args:
        query: (..., C, r, r) sampled under the poses.
        templates: (..., C, r, r).
        poses: (..., 2, 3) from the templates to the query's canvas.
        ridge, gain: see `RIDGE` and `GAIN`.
    """
    side, (query, templates) = query.shape[-1], map(_unit_length, (query, templates))
    both = (query + templates).unflatten(-1, (side, side))
    difference = _central_difference(side, query.device)
    across, down = ((both @ difference).flatten(-2), (both.mT @ difference).mT.flatten(-2))
    points, products = _monomials(side, query.device)
    xx, xy, yy = (
        ((a * b).sum(-2) @ products).unflatten(-1, (3, 3))
        for a, b in ((across, across), (across, down), (down, down))
    )
    normal = torch.cat([torch.cat([xx, xy], -1), torch.cat([xy, yy], -1)], -2)
    diagonal = normal.diagonal(dim1=-2, dim2=-1)
    diagonal += ridge * diagonal.mean(-1, keepdim=True) + 1e-6
    residual = templates - query
    pull = torch.cat([(slope * residual).sum(-2) @ points for slope in (across, down)], -1)
    step = torch.linalg.solve_ex(normal, pull[..., None])[0].reshape(poses.shape)
    return composed(poses, step.mul(gain).add_(torch.eye(2, 3, device=poses.device)))


def correlation(query: Tensor, templates: Tensor) -> Tensor:
    """(...) cosines between (..., C, r, r) maps."""
    return (_unit_length(query) * _unit_length(templates)).sum((-2, -1))


def polished(features: Tensor, orders: Tensor, templates: Tensor, poses: Tensor) -> Tensor:
    """(N, 2, 3) poses of (N, C, n, n) templates in (N, C, s, s) features, at full detail."""
    for _ in range(POLISH_STEPS):
        query = sampled(features, orders, poses[:, None], templates.shape[-1])[:, 0]
        poses = refined(query, templates, poses, POLISH_RIDGE, 1)
    return poses


def _unit_length(maps: Tensor) -> Tensor:
    """(..., C, r, r) maps as (..., C, r * r), with the length 1."""
    return F.normalize(maps.flatten(-3), dim=-1, eps=1e-6).unflatten(-1, (maps.shape[-3], -1))


@constant
def _central_difference(side: int, device: torch.device) -> Tensor:
    """(side, side) from a row to half its derivative, in unit coordinates."""
    ones = torch.ones(side - 1, device=device)
    return (ones.diag_embed(-1) - ones.diag_embed(1)) * (side / 8)


@constant
def _monomials(side: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """A grid's (N, 3) homogeneous points, and the (N, 9) products of their coordinates."""
    points = cell_points(side, device).T.contiguous()
    return points, (points[:, :, None] * points[:, None]).flatten(1)
