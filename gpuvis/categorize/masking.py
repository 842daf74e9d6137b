"""`SurfaceMask`: finding the object that lies on a plain surface."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.geometry import cell_points, smoothed
from gpuvis.categorize.views import inside
from gpuvis.core.device import constant
from gpuvis.core.stage import Stage
from gpuvis.features.extrema import neighbourhood_max

COARSE = 4  # pixels per cell of the grid on which the surface is modelled
BORDER = 3  # cells along the picture's edge that are taken to be mostly surface
TOUCHING = 0.15  # share of that border which the object may cover
FLAT, CROPPED = 0.004, 0.7  # on a surface of this roughness, the object may cover this of the rim
EVEN = 0.012  # most of a border lies this near its median colour if the surface is one colour
SIZEABLE = 0.03  # share of the picture below which something striking is only a detail
STRIKING = 2.0  # an object this many thresholds off, clear of the border, may lie on any texture
FULL_CONTRAST, LEAST_GAIN = 0.4, 0.15  # in a fainter picture the least deviations shrink, this far
NOISE = 0.008  # of the range of values; the least deviation that a surface is given
GREY_SHADING = 0.04  # as `shading`, for a grey surface, on which shade looks like a grey object
DARK = 0.1  # brightness below which a surface's colour means nothing
BENDING = 1e-3  # ridge on the surface's slope and curvature
OUTLINE = 0.35  # the outline lies at this share of the step from surface to object
SOFTNESS = 0.6  # width of the mask's soft edge, as a share of the level at which it lies
SOLID, SOLID_REACH = 0.4, 6.0  # a part is solid with this share of the most mass within these cells
GROWTH = 12  # steps of two cells in which the object grows from there along its thin parts


class SurfaceMask(Stage):
    """Masks what differs from the surface that the picture's border shows.

    The surface is a smooth colour gradient. It may deviate as much as it does along the border,
    and be shaded. Where the picture is too varied to be one surface, it is reported as not plain.

    Args:
        threshold: deviations from the surface at which the object starts. Raise it if shadows
            are masked, lower it if parts are lost.
        shading: how much a coloured surface's brightness may vary, as a share of it.
        roughness: the mean step between neighbouring cells of a surface that still counts as
            plain, as a share of the range of values.
    """

    def __init__(
        self, threshold: float = 4.0, shading: float = 0.25, roughness: float = 0.04
    ) -> None:
        super().__init__()
        self.threshold = threshold
        self.shading = shading
        self.roughness = roughness

    def forward(self, colours: Tensor, extent: Tensor) -> tuple[Tensor, Tensor]:
        """Masks (B, 3, S, S) pictures that fill the (B, 2) `extent` of their square.

        Returns:
            (B, 1, S, S) masks in 0..1, and (B,) whether the picture shows a plain surface.
        """
        side = colours.shape[-1] // COARSE
        small = smoothed(colours, side, 0.625)
        picture = inside(extent.clamp(min=2 / side), side)[:, None].float()  # however thin it is
        border = picture * ~inside(extent - 2 * BORDER / side, side)[:, None]
        rim = picture * ~inside(extent - 2 / side, side)[:, None]
        sample, contrast = _dominant(small, rim, border)
        colour, whitening = self._surface(small, sample, contrast)
        for area in (border, picture):  # each round leaves out what stood out before
            stands_out = _dilated(_distance(small - colour, whitening)) >= self.threshold
            colour, whitening = self._surface(small, area * ~stands_out, contrast)
        distance = _distance(small - colour, whitening) * picture
        found = _main_parts(distance / self.threshold)

        residual = colours - F.interpolate(colour, colours.shape[-2:], mode="bilinear")
        mask = self._outlined(_distance(residual, whitening), distance, found)
        rough = _roughness(small, picture * (1 - _dilated(found)))
        touching = _mean(found, border)
        plain = (rough < self.roughness) & (touching < TOUCHING)
        cropped = (rough < FLAT) & (_mean(found, rim) < CROPPED)
        striking = (touching == 0) & (_mean(distance, found) > STRIKING * self.threshold)
        plain |= cropped | (striking & (_mean(found, picture) > SIZEABLE))
        return mask.mul_(inside(extent, colours.shape[-1])[:, None]), plain

    def _surface(self, colours: Tensor, weights: Tensor, contrast: Tensor) -> tuple[Tensor, Tensor]:
        """The surface's (B, 3, s, s) colour, and the (B, 3, 3) map that whitens its deviations."""
        basis, ridge, identity = _quadratics(colours.shape[-1], colours.device)
        values, weights = colours.flatten(2), weights.flatten(2) + 1e-6
        weights /= weights.sum(2, keepdim=True)
        weighted = basis * weights
        terms = torch.linalg.solve_ex(weighted @ basis.T + ridge, weighted @ values.mT)[0]
        colour = terms.mT @ basis
        residual, mean = values - colour, values @ weights.mT
        low, high = mean.aminmax(dim=1, keepdim=True)
        saturation = (1 - low / high).where(high > DARK, 0)
        shade = mean * saturation.mul_(self.shading).add_(contrast, alpha=GREY_SHADING)
        covariance = (shade @ shade.mT).baddbmm_(residual * weights, residual.mT)
        root = torch.linalg.cholesky_ex(
            covariance.addcmul_(identity, contrast.square(), value=NOISE**2)
        )[0]
        return colour.view_as(colours), torch.linalg.solve_triangular(root, identity, upper=False)

    def _outlined(self, fine: Tensor, coarse: Tensor, found: Tensor) -> Tensor:
        """The (B, 1, S, S) mask from distances per pixel and per cell, and the cells `found`."""
        level = (_dilated(coarse) * OUTLINE).clamp_(min=self.threshold)
        guides = torch.cat([level, _dilated(found), -_dilated(-found)], 1)
        level, near, interior = F.interpolate(guides, fine.shape[-2:], mode="bilinear").split(1, 1)
        mask = fine.div_(level).sub_(1 - SOFTNESS / 2).div_(SOFTNESS).clamp_(0, 1).mul_(near)
        return mask.maximum(interior.mul_(2).sub_(1))


@constant
def _quadratics(side: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The (6, side * side) polynomials up to degree 2, their (6, 6) ridge, and a 3 x 3 identity."""
    x, y, one = cell_points(side, device)
    ridge = F.pad(torch.eye(5, device=device) * BENDING, (1, 0, 1, 0))
    return torch.stack([one, x, y, x * x, y * y, x * y]), ridge, torch.eye(3, device=device)


def _dominant(colours: Tensor, rim: Tensor, border: Tensor) -> tuple[Tensor, Tensor]:
    """The `border`, less what differs if its outer `rim` is one colour; and (B, 1, 1) gains."""
    outside = torch.where(rim > 0, 0, torch.nan)
    median = (colours + outside).flatten(2).nanmedian(2).values
    apart = (colours - median[..., None, None]).abs_().amax(1, keepdim=True)
    usual = (apart + outside).flatten(2).nanmedian(2).values[..., None, None]
    contrast = (apart.amax((2, 3))[..., None] / FULL_CONTRAST).clamp_(LEAST_GAIN, 1)
    return border * ((apart <= 3 * EVEN) | (usual > EVEN)), contrast


def _distance(residual: Tensor, whitening: Tensor) -> Tensor:
    """(B, 1, H, W) Mahalanobis lengths of (B, 3, H, W) residuals."""
    whitened = (whitening @ residual.flatten(2)).view_as(residual)
    return whitened.square_().sum(1, keepdim=True).sqrt_()


def _dilated(maps: Tensor) -> Tensor:
    return neighbourhood_max(F.pad(maps, (1, 1, 1, 1), mode="replicate"))


def _mean(maps: Tensor, weights: Tensor) -> Tensor:
    return (maps * weights).sum((1, 2, 3)) / weights.sum((1, 2, 3)).clamp(min=1)


def _roughness(colours: Tensor, surface: Tensor) -> Tensor:
    """(B,) the mean step between neighbouring (B, 3, s, s) colours on the `surface`."""
    steps = colours.diff(dim=3)[:, :, 1:].abs() + colours.diff(dim=2)[:, :, :, 1:].abs()
    return _mean(steps.mean(1, keepdim=True), surface[:, :, 1:, 1:] * surface[:, :, :-1, :-1])


def _main_parts(strength: Tensor) -> Tensor:
    """(B, 1, s, s) 0 or 1: where `strength` exceeds 1, without specks that lie apart."""
    side, found = strength.shape[-1], (strength > 1).float()
    mass = smoothed((strength - 1).clamp_(0, 2), side, SOLID_REACH)
    parts = found * (mass > SOLID * mass.amax((2, 3), keepdim=True))
    within_two = found.new_ones(side, side).triu_(-2).tril_(2)
    for _ in range(GROWTH):
        parts = found.minimum(within_two @ parts @ within_two)
    return parts
