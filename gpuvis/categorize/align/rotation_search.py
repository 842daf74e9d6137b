"""`RotationSearch`: all turns and mirror images of centred objects at once."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.align.occlusion import Guesses, visibility
from gpuvis.categorize.describe.feature_map import steering
from gpuvis.categorize.pose import scaling
from gpuvis.core.device import constant, numbers
from gpuvis.core.stage import Stage
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError

INNERMOST, RADIUS = 0.1, 0.85  # radii of the first and the last ring, in unit coordinates
LEAST_VISIBLE = 0.5  # share of a prototype's energy that is taken to be visible at least


@dataclass(frozen=True, eq=False, repr=False)
class Rings(Table):
    """Spectra along rings, as real and imaginary parts. F are frequencies and H guesses.

    Attributes:
        spectra: (B, H, F, C * rings, 2) of the features, which have the length 1.
        seen: (B, H, F, rings, 2) of the visibility.
        energy: (B, F, rings, 2) of the features' squared length, with nothing hidden.
    """

    spectra: Tensor
    seen: Tensor
    energy: Tensor


class RotationSearch(Stage):
    """Samples features on rings, where a turn is a shift, and correlates by the Fourier transform.

    Args:
        rings: around the object's centre.
        spokes: samples on each ring.
        frequencies: how many of a ring's are kept.
        turns: angles that are tried.
    """

    def __init__(
        self, rings: int = 6, spokes: int = 32, frequencies: int = 12, turns: int = 72
    ) -> None:
        super().__init__()
        if rings < 1 or not 1 <= frequencies <= spokes // 2 or turns < 4 or turns % 4:
            raise GpuvisError(
                "a rotation search needs a ring or more, at most half as many frequencies as "
                "spokes, and a multiple of 4 turns"
            )
        self.rings = rings
        self.spokes = spokes
        self.frequencies = frequencies
        self.turns = turns

    def forward(self, coarse: Tensor, orders: Tensor, guesses: Guesses) -> Rings:
        """The rings of (B, C, c, c) smooth features, about each guess at the object's centre."""
        polar, radii, angles = _polar_grid(self.rings, self.spokes, self.device)
        points = scaling(guesses.scale[..., None], guesses.centre) @ polar
        seen = visibility(guesses.edge, F.pad(points, (0, 0, 0, 1), value=1))
        samples = F.grid_sample(coarse, points.mT, align_corners=False).mul_(seen[:, None])
        shape = (self.spokes, self.rings)
        samples = samples.unflatten(3, shape).mul_(radii.sqrt())  # each by the area it stands for
        along_spokes = _along_spokes(orders, angles)
        rings = torch.einsum("adc,bchar->bhadr", along_spokes, samples).contiguous()
        rings /= rings.flatten(2).norm(dim=2).clamp(min=1e-6)[..., None, None, None]
        return Rings(
            self._spectra(rings.flatten(3)),
            self._spectra(seen.square().unflatten(2, shape)),
            self._spectra(rings[:, 0].square().sum(2)),
        )

    def rough(self, images: Tensor, spectra: Tensor, orders: Tensor) -> Tensor:
        """(B, turns, P) correlations of (B, F, D, 2) with (P, F, D, 2) spectra.

        Every other turn is tried: see `even_turns(turns / 2)`.
        """
        signs = _signs(orders, self.rings, self.frequencies)
        return self._turned(images[None], spectra[None], signs, self.turns // 2)[0]

    def correlations(self, rings: Rings, spectra: Tensor, energy: Tensor, orders: Tensor) -> Tensor:
        """(B, H, 2 * turns, K) correlation with what is visible of each image's K prototypes.

        Args:
            rings: of the images.
            spectra: (B, K, F, D, 2) the prototypes' `Rings.spectra`, with nothing hidden.
            energy: (B, K, F, rings, 2) their `Rings.energy`.
            orders: (C,) of the features.
        """
        signs = _signs(orders, self.rings, self.frequencies)
        cross = self._turned(rings.spectra, spectra, signs, self.turns)
        scalar = _signs(numbers(1, self.device), self.rings, self.frequencies)
        visible = self._turned(rings.seen, energy, scalar, self.turns)
        return cross.mul_(visible.clamp_(min=LEAST_VISIBLE).rsqrt_())

    def _spectra(self, rings: Tensor) -> Tensor:
        """The (..., F, D, 2) lowest frequencies of (..., spokes, D) samples."""
        forward = _waves(self.spokes, self.frequencies, self.device)[0]
        return (forward @ rings).unflatten(-2, (-1, 2)).mT.contiguous()

    def _turned(self, images: Tensor, prototypes: Tensor, signs: Tensor, turns: int) -> Tensor:
        """(B, H, 2 * turns, K) products of (B, H, F, D, 2) spectra with (B, K, F, D, 2) ones."""
        left = torch.view_as_complex(images).transpose(1, 2)
        right = torch.view_as_complex(prototypes).permute(0, 2, 3, 1)
        # A mirror image runs backwards through each ring, which conjugates its spectrum.
        products = torch.stack([(left.conj() @ right).conj(), (left * signs) @ right], 1)
        parts = torch.view_as_real(products.resolve_conj())
        inverse = _waves(turns, self.frequencies, self.device)[1]
        return torch.einsum("tfp,bmfhkp->bhmtk", inverse, parts).flatten(2, 3)


@constant
def _signs(orders: Tensor, rings: int, frequencies: int) -> Tensor:
    """(F, 1, D) what negating x does to a conjugated spectrum: it negates y and turns by half."""
    half_turn = 1 - 2 * (torch.arange(frequencies, device=orders.device) % 2)
    return half_turn[:, None, None] * (1 - 2 * (orders < 0)).repeat_interleave(rings)


@constant
def _polar_grid(rings: int, spokes: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """(3, spokes * rings) homogeneous points, the (rings,) radii and the (spokes,) angles."""
    radii = torch.linspace(INNERMOST, RADIUS, rings, device=device)
    angles = torch.arange(spokes, device=device) * (math.tau / spokes)
    x, y = radii * angles.cos()[:, None], radii * angles.sin()[:, None]
    return torch.stack([x, y, torch.ones_like(x)]).flatten(1), radii, angles


@constant
def _along_spokes(orders: Tensor, angles: Tensor) -> Tensor:
    """(spokes, C, C) steering, after which a turn of the object only shifts its rings."""
    return steering(orders, angles, torch.zeros_like(angles, dtype=torch.bool))


@constant
def _waves(count: int, frequencies: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The (2 F, count) Fourier transform of real samples, and its (count, F, 2) way back.

    For so few frequencies, a matrix product is faster than an FFT.
    """
    numbers = torch.arange(frequencies, device=device)
    phase = torch.arange(count, device=device)[:, None] * numbers * (math.tau / count)
    waves = torch.stack([phase.cos(), -phase.sin()], 2)
    with_negative = 1 + (numbers > 0)[:, None]
    return waves.flatten(1).T / math.sqrt(count), waves * with_negative
