"""`Framing`: taking position and size out of a masked object's picture."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.locate.regions import SUBJECT_CELLS, Kind, Regions
from gpuvis.categorize.pose import composed, scaling
from gpuvis.categorize.sampling import inside, resampled, smoothed
from gpuvis.core.device import numbers
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError

OVERHANG = 1.05  # an object with a long, thin part is reduced until it reaches this far
MAX_WORKING_SIDE = 4096  # pixels


class Framing(Stage):
    """Centres a masked object on a square canvas, at a fixed root mean square radius.

    Args:
        side: the canvas, in pixels.
        radius: the object's radius on it, in pixels.
        working_side: pixels to which a picture, or the part of it that holds a small object, is
            reduced before regions are cut from it.
    """

    def __init__(self, side: int = 96, radius: float = 22.0, working_side: int = 256) -> None:
        super().__init__()
        if not (32 <= side <= working_side <= MAX_WORKING_SIDE and 4 <= radius <= side / 2):
            raise GpuvisError(
                f"framing needs a side of 32 or more, a working side from that to "
                f"{MAX_WORKING_SIDE}, and a radius from 4 to half the side"
            )
        self.side = side
        self.radius = radius
        self.working_side = working_side

    def forward(self, cutouts: Tensor, size: Tensor, to_original: Tensor) -> Regions:
        """A region for each cut-out, owned by its row and taken to be certain.

        Args:
            cutouts: (N, 4, H, W) colours times alpha, and alpha; as `Views.pixels`.
            size: (N, 2) as `Views.size`.
            to_original: (N, 2, 3) from their unit coordinates.
        """
        rows, longer = numbers(len(cutouts), self.device), size.amax(1, keepdim=True)
        centre, radius = _moments(cutouts[:, 3])
        half = (radius * (self.side / 2 / self.radius)).maximum(
            _reach(cutouts[:, 3:], centre) / OVERHANG
        )
        centre, half = (2 * centre - size) / longer, 2 * half / longer[:, 0]
        canvas = resampled(cutouts, size, rows, centre, half, self.side)
        extent = size / longer
        shown = inside(torch.cat([-extent - centre, extent - centre], 1) / half[:, None], self.side)
        # Hairlines fade when they are reduced.
        canvas *= shown / canvas[:, 3:].amax((2, 3), keepdim=True).clamp(min=1e-3)
        return Regions(
            canvas=canvas.clamp_(0, 1),
            subject=smoothed(canvas[:, 3], SUBJECT_CELLS, 0.625),
            kind=torch.full_like(rows, Kind.MASKED),
            owner=rows,
            to_original=composed(to_original, scaling(half[:, None], centre)),
            doubt=torch.zeros_like(half),
            given=torch.ones_like(half, dtype=torch.bool),
        )


def _moments(mask: Tensor) -> tuple[Tensor, Tensor]:
    """The (B, 2) centroids and (B,) RMS radii of (B, H, W) masks, in pixels from the corner."""
    means, variances = [], []
    for profile in (mask.sum(1), mask.sum(2)):
        shares = profile / profile.sum(1, keepdim=True).clamp(min=1e-6)
        places = numbers(profile.shape[1], mask.device) + 0.5
        means.append((shares * places).sum(1, keepdim=True))
        variances.append((shares * (places - means[-1]).square()).sum(1))
    return torch.cat(means, 1), (variances[0] + variances[1]).sqrt().clamp(min=1)


def _reach(mask: Tensor, centre: Tensor) -> Tensor:
    """(B,) how far (B, 1, H, W) masks reach from their (B, 2) centres, not counting hairlines."""
    solid = F.avg_pool2d(mask, 3, ceil_mode=True, divisor_override=9)[:, 0] > 0.6
    y, x = (3 * numbers(count, mask.device) + 1.5 for count in solid.shape[1:])
    squares = (y - centre[:, 1:]).square_()[:, :, None] + (x - centre[:, :1]).square_()[:, None]
    return (squares * solid).amax((1, 2)).sqrt()
