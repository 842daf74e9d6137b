"""`ConceptualSpace`: the quantization of a pair's attributes, per prototype and level."""

import math
from typing import Self

import torch
from torch import Tensor

from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError

BINS = 32  # per attribute, at most; values beyond fall into the outermost
TYPICAL = (math.log(2), math.log(3), math.pi / 2)  # centres of fixed bins: s, l, angles
CODES = 4 * BINS**4  # distinct geometry codes; float32 holds them exactly


class ConceptualSpace(Stage):
    """Cuts the attributes s, l and the two angles into even bins.

    Learned bins are centred on the mean that the prototype shows when it is bound with itself,
    and are as wide as some of its standard deviations. So a regular prototype, such as an apple,
    gets narrow bins, and is not seen in every complex object.

    Args:
        learned: False gives every prototype and level the same bins, of `widths`.
        deviations: the width of a learned bin, in standard deviations. More is more tolerant.
        widths: of fixed bins, for s, l and the angles (radians).
        narrowest: the least width of a learned bin, as a share of `widths`.

    Attributes:
        centres, steps: (P, levels, 4) the centre of the middle bin and the width of a bin.
    """

    centres: Tensor
    steps: Tensor

    def __init__(
        self,
        learned: bool = True,
        deviations: tuple[float, float, float] = (8.0, 8.0, 1.5),
        widths: tuple[float, float, float] = (0.5, 0.5, math.pi / 4),
        narrowest: float = 1.0,
    ) -> None:
        super().__init__()
        if (len(deviations), len(widths)) != (3, 3) or not min(*deviations, *widths, narrowest) > 0:
            raise GpuvisError(
                f"deviations={deviations}, widths={widths}, narrowest={narrowest}: "
                "give three positive numbers for each of the first two, and one for the last"
            )
        self.learned, self.narrowest = learned, narrowest
        self.deviations, self.widths = tuple(deviations), tuple(widths)
        self.register_fitted("centres", "steps")

    def fit(self, attributes: Tensor, real: Tensor) -> Self:
        """Forgets all prototypes, then does `add`."""
        self.clear()
        return self.add(attributes, real)

    def add(self, attributes: Tensor, real: Tensor) -> Self:
        """Learns from the (5, P, levels, N) attributes of pairs, where (P, levels, N) is `real`."""
        widths, deviations, typical = (
            attributes.new_tensor([*three, three[-1]])
            for three in (self.widths, self.deviations, TYPICAL)
        )
        centres, steps = (row.expand(*real.shape[:2], 4) for row in (typical, widths))
        if self.learned:
            attributes = attributes[:4]
            shares = real.double() / real.sum(2, keepdim=True).clamp(min=1)
            mean = (attributes * shares).sum(3)
            deviation = ((attributes - mean[..., None]).square() * shares).sum(3).sqrt()
            centres = mean.movedim(0, 2).float()
            steps = (deviations * deviation.movedim(0, 2).float()).clamp(
                min=self.narrowest * widths
            )
        self.append(centres=centres, steps=steps)
        return self

    def forward(self, attributes: Tensor, prototypes: Tensor, level: int) -> Tensor:
        """The geometry codes of pairs: whole numbers below `CODES`, in float32.

        Args:
            attributes: (5, Q, ...) as `relation` gives them.
            prototypes: (Q,) whose bins to use.
            level: 1 for pairs of H0 features.

        Returns:
            (Q, ...).
        """
        self.require_fitted()
        shape = (4, len(prototypes), *[1] * (attributes.ndim - 2))
        centres, steps = (
            fitted.index_select(0, prototypes)[:, level - 1].T.view(shape)
            for fitted in (self.centres, self.steps)
        )
        bins = (attributes[:4] - centres).div_(steps).add_((BINS + 1) / 2)
        bins = bins.floor_().clamp_(0, BINS - 1)
        bins = torch.add(bins[:2], bins[2:], alpha=BINS)
        return bins[0].add_(bins[1], alpha=BINS**2).add_(attributes[4], alpha=BINS**4)
