"""The feature map that block matching compares, and how it is sampled under a pose.

Any module from (B, 3, S, S) colours to (B, C, s, s) channels can serve. Channels that change when
the picture turns are declared in its `orders`: k > 0 marks one that goes with cos(k * direction),
and -k its partner with the sine. Without `orders`, the channels are only moved.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuvis.categorize.geometry import smoothed, turn_of, warped
from gpuvis.core.device import upload
from gpuvis.core.stage import Stage

BINS = 12  # of the orientation histogram, over half a turn
CELL = 2  # pixels
FAINT = 1e-3  # features below this length are not amplified


class OrientationMap(Stage):
    """Local histograms of edge orientation, as circular harmonics, which turn exactly.

    Args:
        harmonics: how many describe a histogram. More tell closer orientations apart.
        mean_weight: how much edge strength counts, whatever its orientation.
        pooling: how far a histogram reaches, in cells of two pixels.
        normalization: how far contrast is evened out, in cells.
        floor: added to the local contrast, as a share of the picture's. Raise it to ignore faint
            edges.
    """

    def __init__(
        self,
        harmonics: int = 3,
        mean_weight: float = 0.6,
        pooling: float = 1.5,
        normalization: float = 6.0,
        floor: float = 0.3,
    ) -> None:
        super().__init__()
        self.harmonics = harmonics
        self.mean_weight = mean_weight
        self.pooling = pooling
        self.normalization = normalization
        self.floor = floor

    @property
    def orders(self) -> tuple[int, ...]:
        """Even, since an edge looks the same after half a turn."""
        return (0, *(sign * 2 * k for k in range(1, self.harmonics + 1) for sign in (1, -1)))

    def forward(self, colours: Tensor) -> Tensor:
        """(B, 3, S, S) colours as (B, 1 + 2 * harmonics, S / 2, S / 2) features."""
        side = colours.shape[-1] // CELL
        histograms = smoothed(_orientation_bins(colours), side, self.pooling).sqrt_()
        orders = orders_of(self, 0, colours.device)[:, None]
        phase = orders * torch.arange(BINS, device=colours.device) * (math.pi / BINS)
        waves = torch.where(orders < 0, -phase.sin(), phase.cos()) * math.sqrt(2 / BINS)
        waves[0] = self.mean_weight / math.sqrt(BINS)
        features = (waves @ histograms.flatten(2)).unflatten(2, (side, side))
        energy = smoothed(features.square().sum(1, keepdim=True), side, self.normalization)
        floor = self.floor * energy.mean((2, 3), keepdim=True).sqrt() + FAINT
        return features.div_(energy.sqrt_().add_(floor))


def _orientation_bins(colours: Tensor) -> Tensor:
    """(B, BINS, S, S) each pixel's colour gradient, shared between the two nearest bins."""
    padded = F.pad(colours, (1, 1, 1, 1), mode="replicate")
    across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    # Doubled angles add up over the colour channels, whichever way each one steps.
    sine = (across * down).sum(1, keepdim=True).mul_(2)
    cosine = across.square_().sub_(down.square_()).sum(1, keepdim=True)
    strength = (sine * sine).addcmul_(cosine, cosine).sqrt_().sqrt_()
    place = torch.atan2(sine, cosine).mul_(BINS / math.tau)
    lower = place.floor()
    upper_share = place.sub_(lower).mul_(strength)
    bins = colours.new_zeros(len(colours), BINS, *colours.shape[2:])
    bins.scatter_(1, lower.remainder(BINS).long(), strength.sub_(upper_share))
    return bins.scatter_(1, lower.add_(1).remainder_(BINS).long(), upper_share)


def orders_of(feature_map: nn.Module, channels: int, device: torch.device) -> Tensor:
    """The (C,) `orders` of a feature map with this many channels."""
    orders = getattr(feature_map, "orders", [0] * channels)
    return upload(torch.tensor(orders, dtype=torch.float32, device="cpu"), device)


def steering(orders: Tensor, angle: Tensor, mirrored: Tensor) -> Tensor:
    """(..., C, C) matrices that give features as seen along axes turned by (...) `angle`."""
    phase = (angle[..., None] * orders)[..., None]
    same = torch.eye(len(orders), device=orders.device)
    partner = (orders[:, None] == -orders) * orders.abs().sign()
    sign = 1 - 2 * (mirrored[..., None] & (orders < 0))
    return (same * phase.cos() + partner * phase.sin()) * sign[..., None]


def sampled(features: Tensor, orders: Tensor, poses: Tensor, side: int) -> Tensor:
    """(N, C, s, s) features on the grids that (N, M, 2, 3) poses place: (N, M, C, side, side)."""
    samples = warped(features, poses, side).flatten(3).transpose(1, 2)
    return (steering(orders, *turn_of(poses)) @ samples).unflatten(3, (side, side))
