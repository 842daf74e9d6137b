"""What is computed once for a picture, whether it is a prototype or an image."""

from dataclasses import dataclass, fields

from torch import Tensor

from gpuvis.core.stage import Stage
from gpuvis.core.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Described(Table):
    """Canvases, ready to be compared.

    Attributes:
        features: (N, C, s, s) the feature map.
        spectra, energy: (N, F, D, 2) each; see `Rings`. Nothing is taken to be hidden.
        colours: (N, D) the colour histogram.
        size: (N,) half the canvas's side, in the original's pixels.
    """

    features: Tensor
    spectra: Tensor
    energy: Tensor
    colours: Tensor
    size: Tensor


class Gallery(Stage):
    """Keeps `Described` rows as fitted buffers, with the features at half precision."""

    def __init__(self) -> None:
        super().__init__()
        self.register_fitted(*(field.name for field in fields(Described)))

    def add(self, described: Described) -> None:
        """Appends rows."""
        self.append(**{**described.columns(), "features": described.features.half()})

    @property
    def rows(self) -> Described:
        """All that was added."""
        return Described(*(getattr(self, field.name) for field in fields(Described)))
