"""The feature map that block matching compares, and how it is sampled under a pose.

Any module from (B, 3, S, S) colours to (B, C, s, s) channels can serve. Channels that change when
the picture turns are declared in its `orders`: k > 0 marks one that goes with cos(k * direction),
and -k in the next channel its partner with the sine. Without `orders`, the channels are only moved.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuvis.categorize.pose import turn_of
from gpuvis.categorize.sampling import smoothed, warped
from gpuvis.core.device import constant
from gpuvis.core.images import luma
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError

BINS = 12  # of the orientation histogram, over half a turn
CELL = 2  # pixels
FAINT = 1e-3  # features below this length are not amplified
FAINT_STEP = 0.01  # nor is the polarity of a smaller step in brightness
SURROUND_REACH = 10.0  # cells
STRAIGHT_REACH = 6.0  # cells over which an edge is judged to be straight
STRAIGHT_RATIO = 4.0  # energy of the first harmonic over that of the mean, on a straight edge


class OrientationMap(Stage):
    """Local histograms of edge orientation, as circular harmonics, which turn exactly.

    Args:
        harmonics: how many describe a histogram. More tell closer orientations apart.
        mean_weight: how much edge strength counts, whatever its orientation.
        polarity_weight: how much it counts which side of an edge is brighter.
        straight_weight: the share of its energy that a straight edge keeps. Corners, tips and
            fine structure say more about a category.
        pooling: how far a histogram reaches, in cells of two pixels.
        normalization: how far contrast is evened out, in cells.
        floor: added to the local contrast, as a share of the picture's. Raise it to ignore faint
            edges.
        surround: the share of its wide surroundings that is taken off each feature, so that
            pictures which are busy all over do not match for that alone.
    """

    def __init__(
        self,
        harmonics: int = 2,
        mean_weight: float = 0.65,
        polarity_weight: float = 0.6,
        straight_weight: float = 0.17,
        pooling: float = 1.9,
        normalization: float = 3.5,
        floor: float = 0.3,
        surround: float = 0.8,
    ) -> None:
        super().__init__()
        if harmonics < 1 or min(mean_weight, pooling, normalization) <= 0:
            raise GpuvisError("harmonics, mean_weight, pooling and normalization must exceed 0")
        self.harmonics = harmonics
        self.mean_weight = mean_weight
        self.polarity_weight = polarity_weight
        self.straight_weight = straight_weight
        self.pooling = pooling
        self.normalization = normalization
        self.floor = floor
        self.surround = surround

    @property
    def orders(self) -> tuple[int, ...]:
        """The histogram's, which are even since half a turn keeps an edge, then the polarity's."""
        even = (sign * 2 * k for k in range(1, self.harmonics + 1) for sign in (1, -1))
        return (0, *even, 1, -1)

    def forward(self, colours: Tensor) -> Tensor:
        """(B, 3, S, S) colours as (B, 3 + 2 * harmonics, S / 2, S / 2) features."""
        padded = F.pad(colours, (1, 1, 1, 1), mode="replicate")
        across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
        down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
        side = colours.shape[-1] // CELL
        step = smoothed(torch.cat([luma(across), luma(down)], 1), side, self.pooling)
        length = step.square().sum(1, keepdim=True).sqrt_()
        polarity = step.mul_(length.add_(FAINT_STEP).rsqrt_().mul_(self.polarity_weight))
        histograms = smoothed(_orientation_bins(across, down), side, self.pooling).sqrt_()
        harmonics = self._evened(self._harmonics(histograms))
        features = torch.cat([harmonics, polarity], 1).mul_(self._emphasis(harmonics))
        return features.sub_(smoothed(features, side, SURROUND_REACH), alpha=self.surround)

    def _harmonics(self, histograms: Tensor) -> Tensor:
        waves = _waves(self.orders[:-2], self.mean_weight, histograms.device)
        return (waves @ histograms.flatten(2)).unflatten(2, histograms.shape[2:])

    def _evened(self, maps: Tensor) -> Tensor:
        energy = smoothed(maps.square().sum(1, keepdim=True), maps.shape[-1], self.normalization)
        floor = self.floor * energy.mean((2, 3), keepdim=True).sqrt() + FAINT
        return maps.div_(energy.sqrt_().add_(floor))

    def _emphasis(self, harmonics: Tensor) -> Tensor:
        """(B, 1, s, s) factors, which are lower where all edges around run one way."""
        around = smoothed(harmonics[:, :3], harmonics.shape[-1], STRAIGHT_REACH).square_()
        mean, cosine, sine = around.split(1, 1)
        straight = ((cosine + sine) / (STRAIGHT_RATIO * mean + 1e-6)).clamp_(max=1)
        return straight.mul_(self.straight_weight - 1).add_(1).sqrt_()


def _orientation_bins(across: Tensor, down: Tensor) -> Tensor:
    """(B, BINS, S, S) the (B, 3, S, S) colour gradients, shared between the two nearest bins."""
    # Doubled angles add up over the colour channels, whichever way each one steps.
    sine = (across * down).sum(1, keepdim=True).mul_(2)
    cosine = across.square().addcmul_(down, down, value=-1).sum(1, keepdim=True)
    strength = (sine * sine).addcmul_(cosine, cosine).sqrt_().sqrt_()
    place = torch.atan2(sine, cosine).mul_(BINS / math.tau)
    lower = place.floor()
    upper_share = place.sub_(lower).mul_(strength)
    bins = across.new_zeros(len(across), BINS, *across.shape[2:])
    bins.scatter_(1, lower.remainder(BINS).long(), strength.sub_(upper_share))
    return bins.scatter_(1, lower.add_(1).remainder_(BINS).long(), upper_share)


@constant
def _waves(orders: tuple[int, ...], mean_weight: float, device: torch.device) -> Tensor:
    """(C, BINS) orthonormal harmonics, the first of them weighted."""
    column = _as_tensor(orders, device)[:, None]
    phase = column * torch.arange(BINS, device=device) * (math.pi / BINS)
    waves = torch.where(column < 0, -phase.sin(), phase.cos()) * math.sqrt(2 / BINS)
    return waves.where(column != 0, mean_weight / math.sqrt(BINS))


def orders_of(feature_map: nn.Module, features: Tensor) -> Tensor:
    """The (C,) `orders` of the feature map that made these (N, C, s, s) features."""
    orders = tuple(getattr(feature_map, "orders", [0] * features.shape[1]))
    if len(orders) != features.shape[1]:
        raise GpuvisError(f"{len(orders)} orders for {features.shape[1]} channels; give one each")
    return _as_tensor(orders, features.device)


@constant
def _as_tensor(orders: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(orders, dtype=torch.float32, device=device)


def steering(orders: Tensor, angle: Tensor, mirrored: Tensor) -> Tensor:
    """(..., C, C) matrices that give features as seen along axes turned by (...) `angle`."""
    same, partner, sine = _channel_pairs(orders)
    # Negating x is negating y, which negates the sines, and half a turn.
    phase = ((angle + math.pi * mirrored)[..., None] * orders)[..., None]
    turned = (same * phase.cos()).addcmul_(partner, phase.sin())
    return turned.where(~(mirrored[..., None, None] & sine), -turned)


@constant
def _channel_pairs(orders: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(C, C) ones for each channel itself and for its partner, and (C, 1) flags for the sines."""
    above = (orders[:-1] > 0).diag_embed(1).float()
    return torch.eye(len(orders), device=orders.device), above + above.T, orders[:, None] < 0


def sampled(features: Tensor, orders: Tensor, poses: Tensor, side: int) -> Tensor:
    """(N, C, s, s) features on the grids that (N, M, 2, 3) poses place: (N, M, C, side, side)."""
    samples = warped(features, poses, side).flatten(3).transpose(1, 2)
    return (steering(orders, *turn_of(poses)) @ samples).unflatten(3, (side, side))
