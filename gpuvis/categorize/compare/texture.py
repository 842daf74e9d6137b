"""`Texture`: the statistics of an object's edges and blobs, whatever their place and turn.

This is a region covariance (Tuzel, Porikli and Meer) of Gaussian derivatives, compared by the
log-Euclidean distance. Derivatives are taken along and across the ray from the object's centre.
"""

import torch
from torch import Tensor

from gpuvis.categorize.compare.cue import Cue
from gpuvis.categorize.locate.regions import Regions
from gpuvis.categorize.sampling import cell_centres, cell_points
from gpuvis.core.device import constant
from gpuvis.core.products import matmul

SIGMAS = (0.9, 1.8, 3.6, 7.2)  # in pixels of a canvas of 96
FLOOR = 0.01  # added to each variance; raise it to ignore faint differences
UNRELATED = 0.2  # the RMS difference between the descriptors of unrelated objects


class Texture(Cue):
    """Tells apart objects whose outline changes, such as soft ones, or one seen from any side."""

    def describe(self, regions: Regions) -> Tensor:
        """(R, D) the logarithm of the covariance, and the mean."""
        weights = regions.subject.flatten(1)[:, None]
        weights = weights / weights.sum(2, keepdim=True).clamp(min=1e-6)
        values = _responses(regions.grey()[:, 0], weights, regions.subject.shape[-1])
        mean = (values * weights).sum(2, keepdim=True)
        values = values.sub_(mean).mul_(weights.sqrt())
        variances, axes = torch.linalg.eigh(values @ values.mT)
        logarithm = (axes * variances.add(FLOOR).log_()[:, None]) @ axes.mT
        return torch.cat([logarithm.flatten(1), mean[..., 0]], 1)

    def forward(self, queries: Tensor, exemplars: Tensor) -> Tensor:
        """(R, E) Euclidean distances."""
        origin = exemplars[:1]  # so that little cancels in the products
        distance = torch.cdist(queries - origin, exemplars - origin, 2, "use_mm_for_euclid_dist")
        return distance / (UNRELATED * queries.shape[1] ** 0.5)


def _responses(grey: Tensor, weights: Tensor, cells: int) -> Tensor:
    """(R, F, cells * cells) filter responses of (R, S, S) canvases with (R, 1, N) weights."""
    filters = _filters(grey.shape[-1], cells, grey.device)
    along_x = matmul(grey, filters.flatten(0, 1).T).unflatten(2, (len(SIGMAS), -1))
    jets = (filters @ along_x.transpose(1, 2)).unflatten(3, (3, cells)).unflatten(2, (3, cells))
    level, dx, dy, dxx, dxy, dyy = (
        jets[:, :, down, :, across].flatten(2)
        for down, across in ((0, 0), (0, 1), (1, 0), (0, 2), (1, 1), (2, 0))
    )
    points = cell_points(cells, grey.device)[:2]
    radius = points.norm(dim=0)
    cos, sin = points / radius
    cos2, sin2 = cos * cos - sin * sin, 2 * cos * sin
    laplacian, saddle = dxx + dyy, dxx - dyy
    rectified = [
        (dx * cos).addcmul_(dy, sin).abs_(),
        (dy * cos).addcmul_(dx, -sin).abs_(),
        laplacian.relu(),
        laplacian.neg_().relu_(),
        (saddle * cos2).addcmul_(dxy, 2 * sin2).abs_(),
        (saddle * sin2).addcmul_(dxy, -2 * cos2).abs_(),
    ]
    contrast = ((dx * dx).addcmul_(dy, dy).mean(1, keepdim=True) * weights).sum(2, keepdim=True)
    values = torch.cat(rectified, 1).mul_(contrast.add_(1e-6).rsqrt_()).add_(1e-4).sqrt_()
    return torch.cat([values, 2 * level[:, :1], (2 * radius).expand(len(grey), 1, -1)], 1)


@constant
def _filters(side: int, cells: int, device: torch.device) -> Tensor:
    """(sigmas, 3 * cells, side) Gaussians at the cells, and their two derivatives times sigma."""
    sigma = torch.tensor(SIGMAS, device=device)[:, None, None] / 48
    offset = (cell_centres(side, device) - cell_centres(cells, device)[:, None]) / sigma
    bell = (offset.square() / -2).softmax(2)
    first, second = offset * bell, offset.square() * bell
    # Where the canvas cuts a filter off, it must still not answer to a constant.
    first, second = (part - bell * part.sum(2, keepdim=True) for part in (first, second))
    return torch.cat([bell, first, second], 1)
