"""`Describer`: from canvases to feature maps, ring spectra and the cues' descriptors."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gpuvis.categorize.align.occlusion import nothing_hidden
from gpuvis.categorize.align.rotation_search import RotationSearch
from gpuvis.categorize.compare.cue import Cue
from gpuvis.categorize.describe.feature_map import orders_of
from gpuvis.categorize.locate.regions import SUBJECT_CELLS, Kind, Regions
from gpuvis.categorize.sampling import smoothed
from gpuvis.core.device import chunks
from gpuvis.core.table import Table

BYTES_PER_CANVAS_PIXEL = 120  # while its features are computed
SURROUNDINGS = 1.5  # cells of `Regions.subject` around an outline that its features reach
COARSE_BLUR = 1.6  # reach of the smoothing of `Described.coarse`, in its cells


@dataclass(frozen=True, eq=False, repr=False)
class Described(Table):
    """R regions, ready to be aligned and compared. c is `SUBJECT_CELLS`.

    Attributes:
        features: (R, C, s, s) the feature map.
        support: (R, 1, c, c) how much each cell's features belong to the object.
        coarse: (R, C, c, c) the features of the object alone, smoothed.
        spectra, energy: see `Rings`; nothing is taken to be hidden.
        descriptors: (R, D) those of all cues, side by side.
        widths: how many of the D values each cue has.
    """

    features: Tensor
    support: Tensor
    coarse: Tensor
    spectra: Tensor
    energy: Tensor
    descriptors: Tensor
    widths: tuple[int, ...]


class Describer(nn.Module):
    """Describes regions, whether they lie in a prototype or in a query."""

    def __init__(
        self, features: nn.Module, rotation_search: RotationSearch, cues: Mapping[str, Cue]
    ) -> None:
        super().__init__()
        self.features, self.rotation_search = features, rotation_search
        self.cues = list(cues.values())

    def forward(self, regions: Regions) -> Described:
        """Describes one or more regions."""
        each = BYTES_PER_CANVAS_PIXEL * regions.canvas.shape[-1] ** 2
        parts = chunks(len(regions), each, regions.canvas.device)
        return Described.cat([self._described(regions.take(at)) for at in parts])

    def orders(self, features: Tensor) -> Tensor:
        """(C,) how the channels of (N, C, s, s) features turn."""
        return orders_of(self.features, features)

    def _described(self, regions: Regions) -> Described:
        features = self.features(regions.colours())
        shown = smoothed(regions.canvas[:, 3:], features.shape[-1], 0.75)
        features = features * shown.where(~regions.masked, 1)
        subject = regions.subject[:, None]
        near = smoothed(subject, SUBJECT_CELLS, SURROUNDINGS).mul_(8).clamp_(max=1)
        support = subject.where((regions.kind == Kind.WHOLE)[:, None, None, None], near)
        coarse = smoothed(features, SUBJECT_CELLS, COARSE_BLUR).mul_(support)
        rings = self.rotation_search(
            coarse, self.orders(features), nothing_hidden(len(regions), features.device)
        )
        descriptors = [cue.describe(regions) for cue in self.cues]
        return Described(
            features=features,
            support=support,
            coarse=coarse,
            spectra=rings.spectra[:, 0],
            energy=rings.energy,
            descriptors=torch.cat([features.new_empty(len(regions), 0), *descriptors], 1),
            widths=tuple(descriptor.shape[1] for descriptor in descriptors),
        )
