"""`SurfaceMask`: finding the object that lies on a plain surface."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.geometry import cell_points, smoothed
from gpuvis.categorize.views import inside
from gpuvis.core.stage import Stage
from gpuvis.features.extrema import neighbourhood_max

COARSE = 4  # pixels per cell of the grid on which the surface is modelled
BORDER = 3  # cells along the picture's edge that are taken to be mostly surface
NOISE = 0.008  # of the range of values; the least deviation that a surface is given
GROWTH = 12  # steps in which the object grows from its solid parts along its thin ones


class SurfaceMask(Stage):
    """Masks what differs from the surface that the picture's border shows.

    The surface is a smooth colour gradient. It may deviate as much as it does along the border,
    and be shaded. Where the border is too varied to be one surface, nothing is masked.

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
        small = smoothed(colours, colours.shape[-1] // COARSE, 0.625)
        side = small.shape[-1]
        picture = inside(extent, side)[:, None].float()
        border = picture * ~inside(extent - 2 * BORDER / side, side)[:, None]
        surface = border
        for sample in (border, border, picture):
            colour, whitening = self._surface(small, surface)
            distance = _distance(small - colour, whitening)
            surface = sample * (_dilated(distance) < self.threshold)
        colour, whitening = self._surface(small, surface)
        distance = _distance(small - colour, whitening) * picture
        found = _main_parts(distance / self.threshold)

        full = colours.shape[-2:]
        fine = _distance(colours - F.interpolate(colour, full, mode="bilinear"), whitening)
        # An edge pixel is part object, part surface: the outline lies at half the step.
        level = (_dilated(distance) * 0.35).clamp(min=self.threshold)
        level, near = F.interpolate(
            torch.cat([level, _dilated(found)], 1), full, mode="bilinear"
        ).split(1, 1)
        mask = fine.div_(level).sub_(0.7).div_(0.6).clamp_(0, 1).mul_(near)
        solid = F.interpolate(-_dilated(-found), full, mode="bilinear")
        mask = torch.maximum(mask, solid.mul_(2).sub_(1)).mul_(inside(extent, full[0])[:, None])

        rest = picture * (1 - _dilated(found))
        steps = small.diff(dim=3)[:, :, 1:].abs() + small.diff(dim=2)[:, :, :, 1:].abs()
        rough = _mean(steps.mean(1, keepdim=True), rest[:, :, 1:, 1:] * rest[:, :, :-1, :-1])
        plain = (rough < self.roughness) & (_mean(found, border) < 0.15)
        return mask, plain

    def _surface(self, colours: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The surface's (B, 3, s, s) colour, and the (B, 3, 3) map that whitens its deviations."""
        x, y, one = cell_points(colours.shape[-1], colours.device)
        basis = torch.stack([one, x, y, x * x, y * y, x * y])
        values, weights = colours.flatten(2), weights.flatten(2) + 1e-6
        weights = weights / weights.sum(2, keepdim=True)
        ridge = torch.eye(len(basis), device=colours.device) * 1e-3
        ridge[0, 0] = 0
        weighted = basis * weights
        terms = torch.linalg.solve_ex(weighted @ basis.T + ridge, weighted @ values.mT)[0]
        colour = terms.mT @ basis
        residual = values - colour
        mean = (values * weights).sum(2, keepdim=True)
        saturation = 1 - mean.amin(1, keepdim=True) / mean.amax(1, keepdim=True).clamp(min=0.1)
        shade = mean * (0.04 + self.shading * saturation * (mean.amax(1, keepdim=True) > 0.1))
        covariance = (residual * weights) @ residual.mT + shade @ shade.mT
        identity = torch.eye(3, device=colours.device)
        root = torch.linalg.cholesky_ex(covariance + NOISE**2 * identity)[0]
        return colour.view_as(colours), torch.linalg.solve_triangular(root, identity, upper=False)


def _distance(residual: Tensor, whitening: Tensor) -> Tensor:
    """(B, 1, H, W) Mahalanobis lengths of (B, 3, H, W) residuals."""
    return (
        (whitening @ residual.flatten(2)).view_as(residual).square_().sum(1, keepdim=True).sqrt_()
    )


def _dilated(maps: Tensor) -> Tensor:
    return neighbourhood_max(F.pad(maps, (1, 1, 1, 1), mode="replicate"))


def _mean(maps: Tensor, weights: Tensor) -> Tensor:
    return (maps * weights).sum((1, 2, 3)) / weights.sum((1, 2, 3)).clamp(min=1)


def _main_parts(strength: Tensor) -> Tensor:
    """(B, 1, s, s) 0 or 1: where `strength` exceeds 1, without specks that lie apart."""
    found = (strength > 1).float()
    mass = smoothed((strength - 1).clamp(0, 2), found.shape[-1], 6)
    parts = found * (mass > 0.4 * mass.amax((2, 3), keepdim=True))
    for _ in range(GROWTH):
        parts = _dilated(_dilated(parts)) * found
    return parts
