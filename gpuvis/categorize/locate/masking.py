"""`SurfaceMask`: modelling the surface that a picture's border shows, and what differs from it."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.sampling import box_around, cell_points, smoothed
from gpuvis.core.device import constant, listed
from gpuvis.core.stage import Stage
from gpuvis.core.table import Table
from gpuvis.features.extrema import neighbourhood_max

BORDER = 3  # cells along the picture's edge that are taken to be mostly surface
EVEN = 0.012  # most of a border lies this near its median colour if the surface is one colour
FULL_CONTRAST, LEAST_GAIN = 0.4, 0.15  # in a fainter picture the least deviations shrink, this far
NOISE = 0.008  # of the range of values; the least deviation that a surface is given
GREY_SHADING = 0.02  # as `shading`, for a grey surface, on which shade looks like a grey object
DARK = 0.1  # brightness below which a surface's colour means nothing
BENDING = 1e-3  # ridge on the surface's slope and curvature
EDGE, LEAST_EDGE = 3.0, 0.03  # an edge is this many times the border's mean step, and this high
UNEVEN = 0.35  # uneven light stays below this share of the strongest deviation
LIGHT_REACH = 5.0  # cells over which uneven light is followed
SHADOW = 0.4  # the share of a surface's light that a shadow may take
GLARE = 3.0  # times that share which a fully saturated surface may gain
CORNER = 0.93  # how far towards its corners a tightly cut picture is sampled
LEAST_STEP = 0.025  # of the range of values, below which no strict mask starts
STRONG = 0.25  # of the strongest deviation, where a strict mask starts


@dataclass(frozen=True, eq=False, repr=False)
class Surface(Table):
    """The surfaces of B pictures.

    Attributes:
        colour: (B, 3, s, s) as the surface would look without objects.
        whitening: (B, 3, 3) scales a deviation from that, so that objects start at the length 1.
        shadow: (B,) the share of the light that may be missing without counting as a deviation.
    """

    colour: Tensor
    whitening: Tensor
    shadow: Tensor

    def deviation(self, colours: Tensor) -> Tensor:
        """(B, 1, s, s) how much (B, 3, s, s) colours differ from the surface."""
        residual = colours - self.colour
        shade = (residual * self.colour).sum(1, keepdim=True)
        shade /= self.colour.square().sum(1, keepdim=True).add_(1e-4)
        low, high = self.colour.mean((2, 3), keepdim=True).aminmax(dim=1, keepdim=True)
        shadow, saturation = self.shadow[:, None, None, None], 1 - low / high.clamp(min=DARK)
        # More of a vivid surface's colour is glare or a sharpening halo; more grey is an object.
        shade = shade.clamp_(-shadow, GLARE * shadow * saturation * (high > DARK))
        return _length(residual.addcmul_(shade, self.colour, value=-1), self.whitening)


class SurfaceMask(Stage):
    """Models a surface as a smooth colour, which may deviate as much as it does on the border.

    No one threshold suits both a pale object and one with a shadow, so there are two models, and
    matching chooses between their masks.

    Args:
        threshold: deviations from the surface at which an object starts. Raise it if the surface
            is masked, lower it if parts are lost.
        shading: how much a coloured surface's brightness may vary, as a share of it.
        roughness: the mean step between neighbouring cells of a surface, as a share of the range
            of values, at which its masks are only half trusted.
    """

    def __init__(
        self, threshold: float = 4.0, shading: float = 0.12, roughness: float = 0.04
    ) -> None:
        super().__init__()
        self.threshold = threshold
        self.shading = shading
        self.roughness = roughness

    def forward(self, pictures: Tensor) -> tuple[Surface, Surface]:
        """A sensitive and a strict model of (B, 4, s, s) pictures; alpha is 0 around them."""
        colours, shown = pictures[:, :3], (pictures[:, 3:] > 0).float()
        rim, border = shown - eroded(shown, 1), shown - eroded(shown, BORDER)
        sample, contrast = _dominant(colours, rim, border)
        for area in (border, shown):  # each round leaves out what stood out before
            colour = _quadratic(colours, sample)
            distance = _length(colours - colour, self._whitening(colours, colour, sample, contrast))
            distance = dilated(distance * shown)
            sample = area * (distance < 1)
        colour = _quadratic(colours, sample)

        # Light that no quadratic follows is what the border reaches without crossing an edge.
        steps = edge_strength(colours)
        least = (EDGE * mean_under(steps, sample * border)).maximum(LEAST_EDGE * contrast.flatten())
        lit = _open(dilated(steps) > least[:, None, None, None])
        apart = dilated((colours - colour).abs_().amax(1, keepdim=True).mul_(shown))
        lit = sample.maximum(lit * shown * (apart < UNEVEN * _peak(apart)))
        sums = smoothed(torch.cat([(colours - colour) * lit, lit], 1), lit.shape[-1], LIGHT_REACH)
        whitening = self._whitening(colours, colour, sample, contrast)
        colour = colour + sums[:, :3] / (sums[:, 3:] + 0.02)

        sensitive = Surface(colour, whitening, contrast.new_zeros(len(colours)))
        return sensitive, self._strict(colours, shown, colour, sample)

    def cropped(self, pictures: Tensor) -> Surface:
        """A model for pictures cut so tightly that only their corners show the surface."""
        colours, shown = pictures[:, :3], (pictures[:, 3:] > 0).float()
        order = listed((0, 1, 2, 1, 0, 3, 2, 3), pictures.device)
        corners = box_around(shown[:, 0])[:, order].view(-1, 1, 4, 2)
        seen = F.grid_sample(colours, CORNER * corners, align_corners=False)[:, :, 0]
        apart = (seen[..., None] - seen[:, :, None]).norm(dim=1).sum(2)
        colour = seen.take_along_dim(apart.argmin(1)[:, None, None], 2)[..., None]
        return self._strict(colours, shown, colour.expand_as(colours), torch.zeros_like(shown))

    def _strict(self, colours: Tensor, shown: Tensor, colour: Tensor, sample: Tensor) -> Surface:
        """Ignores shadows, and all that is faint beside the strongest deviation or the `sample`."""
        plain = torch.eye(3, device=colours.device).expand(len(colours), 3, 3)
        shadow = colours.new_full((len(colours),), SHADOW)
        deviation = Surface(colour, plain, shadow).deviation(colours).mul_(shown)
        noise = self.threshold * mean_under(deviation.square(), sample).sqrt()
        level = (STRONG * deviation.amax((1, 2, 3))).maximum(noise).clamp_(min=LEAST_STEP)
        return Surface(colour, plain / level[:, None, None], shadow)

    def _whitening(
        self, colours: Tensor, colour: Tensor, weights: Tensor, contrast: Tensor
    ) -> Tensor:
        """(B, 3, 3) for (B, 3, s, s) colours about a surface's, where (B, 1, s, s) weights say."""
        weights = weights.flatten(2) + 1e-6
        weights /= weights.sum(2, keepdim=True)
        residual, mean = (colours - colour).flatten(2), (colours.flatten(2) * weights).sum(2, True)
        low, high = mean.aminmax(dim=1, keepdim=True)
        saturation = (1 - low / high).where(high > DARK, 0)
        shade = mean * saturation.mul_(self.shading).add_(contrast, alpha=GREY_SHADING)
        covariance = (shade * shade.mT).baddbmm_(residual * weights, residual.mT)
        identity = torch.eye(3, device=colours.device)
        covariance.addcmul_(identity, contrast.square(), value=NOISE**2)
        root = torch.linalg.cholesky_ex(covariance)[0]
        return torch.linalg.solve_triangular(root, identity / self.threshold, upper=False)


def dilated(maps: Tensor) -> Tensor:
    """The maximum of each 3 x 3 window of (B, C, H, W) maps."""
    return neighbourhood_max(F.pad(maps, (1, 1, 1, 1), mode="replicate"))


def eroded(maps: Tensor, radius: int) -> Tensor:
    """The minimum of each window of (B, C, H, W) maps, with 0 around them."""
    return -neighbourhood_max(F.pad(-maps, [radius] * 4), radius)


def edge_strength(colours: Tensor) -> Tensor:
    """(B, 1, H, W) the step from each of (B, 3, H, W) colours to the next ones."""
    padded = F.pad(colours, (0, 1, 0, 1), mode="replicate")
    across, down = padded[..., :-1, 1:] - colours, padded[..., 1:, :-1] - colours
    return across.square_().addcmul_(down, down).mean(1, keepdim=True).sqrt_()


def mean_under(maps: Tensor, weights: Tensor) -> Tensor:
    """(B,) weighted means of (B, 1, H, W) maps."""
    return (maps * weights).sum((1, 2, 3)) / weights.sum((1, 2, 3)).clamp(min=1e-6)


def _peak(maps: Tensor) -> Tensor:
    return maps.amax((2, 3), keepdim=True)


def _open(edges: Tensor) -> Tensor:
    """(B, 1, H, W) the cells with no edge between them and one side of the picture."""
    before = [edges.cumsum(dim, dtype=torch.int16) for dim in (2, 3)]
    down, across = before
    return ~edges & (
        (down == 0) | (down == down[:, :, -1:]) | (across == 0) | (across == across[..., -1:])
    )


def _quadratic(colours: Tensor, weights: Tensor) -> Tensor:
    """The (B, 3, s, s) polynomials of degree 2 that fit the colours under (B, 1, s, s) weights."""
    basis, products, ridge = _polynomials(colours.shape[-1], colours.device)
    weights = weights.flatten(2) + 1e-6
    weights /= weights.sum(2, keepdim=True)
    normal = (weights @ products).view(-1, 6, 6) + ridge
    terms = torch.linalg.solve_ex(normal, ((colours.flatten(2) * weights) @ basis.T).mT)[0]
    return (terms.mT @ basis).view_as(colours)


@constant
def _polynomials(side: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The (6, N) terms up to degree 2 on a grid, their (N, 36) products, and a (6, 6) ridge."""
    x, y, one = cell_points(side, device)
    basis = torch.stack([one, x, y, x * x, y * y, x * y])
    ridge = F.pad(torch.eye(5, device=device) * BENDING, (1, 0, 1, 0))
    return basis, (basis[:, None] * basis).flatten(0, 1).T.contiguous(), ridge


def _dominant(colours: Tensor, rim: Tensor, border: Tensor) -> tuple[Tensor, Tensor]:
    """The `border`, less what differs if its outer `rim` is one colour; and (B, 1, 1) gains."""
    on_rim, cells = rim.flatten(2).topk(4 * rim.shape[-1], sorted=False)
    samples = colours.flatten(2).take_along_dim(cells, 2)
    middle = (on_rim.sum(2, keepdim=True) / 2).long()

    def median(values: Tensor) -> Tensor:
        return values.where(on_rim > 0, torch.inf).sort(2).values.take_along_dim(middle, 2)

    colour = median(samples).nan_to_num_(posinf=0)
    usual = median((samples - colour).abs_().amax(1, keepdim=True))[..., None]
    apart = (colours - colour[..., None]).abs_().amax(1, keepdim=True)
    contrast = (apart.amax((2, 3))[..., None] / FULL_CONTRAST).clamp_(LEAST_GAIN, 1)
    return border * ((apart <= 3 * EVEN) | (usual > EVEN)), contrast


def _length(residual: Tensor, whitening: Tensor) -> Tensor:
    """(B, 1, H, W) Mahalanobis lengths of (B, 3, H, W) residuals."""
    whitened = (whitening @ residual.flatten(2)).view_as(residual)
    return whitened.square_().sum(1, keepdim=True).sqrt_()
