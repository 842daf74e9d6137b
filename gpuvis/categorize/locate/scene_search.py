"""`SceneSearch`: sliding coarse templates over a picture that has no mask."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.describe.feature_map import sampled
from gpuvis.categorize.pose import similarity
from gpuvis.categorize.sampling import smoothed
from gpuvis.core.device import constant, full_precision
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError
from gpuvis.features.geometry import inverted

BLUR = 1.3  # reach of the smoothing, in a template's cells
MARGIN = 3  # cells by which a template may overhang the picture's square
STRONG = 0.25  # of a template's strongest cell; clutter counts in full under cells above it
RIDGE = 0.25  # share of a template's energy that a window is taken to have at least


class SceneSearch(Stage):
    """Correlates each prototype with every place, size and turn in a picture.

    Args:
        cells: per side of a template.
        sizes: the picture's longer side at each step of the search, in cells. With the default,
            an object may span from about a quarter of that side to all of it.
        turns: angles that are tried.
        tilt_penalty: the share of its score that a match loses for not being upright. Clutter
            resembles anything at some angle, and most photographs are upright.
    """

    def __init__(
        self,
        cells: int = 12,
        sizes: tuple[int, ...] = (7, 9, 10, 12, 14, 17, 20, 24),
        turns: int = 16,
        tilt_penalty: float = 0.1,
    ) -> None:
        super().__init__()
        if not sizes or min(cells, *sizes) < 2 or turns < 2 or turns % 2:
            raise GpuvisError("cells and sizes must be 2 or more, and the turns an even number")
        self.cells = cells
        self.sizes = tuple(sizes)
        self.turns = turns
        self.tilt_penalty = tilt_penalty

    def forward(self, features: Tensor, templates: Tensor) -> tuple[Tensor, Tensor]:
        """Finds each template's best place in (B, C, s, s) features of whole pictures.

        Args:
            features: of the pictures.
            templates: (B or 1, M, C, cells, cells).

        Returns:
            (B, M) correlations, and (B, M, 3) the centre and scale at which each is reached.
        """
        found = [
            self.correlations(self.level(features, size), templates, _margin(size, self.cells))
            for size in self.sizes
        ]
        value, where = torch.cat([maps.flatten(2) for maps in found], 2).max(2)
        return value, _places(self.sizes, self.cells, self.device)[where]

    def level(self, features: Tensor, size: int) -> Tensor:
        """(B, C, s, s) features as (B, C, size, size), as smooth as the templates."""
        return smoothed(features, size, BLUR)

    def correlations(self, level: Tensor, templates: Tensor, margin: int) -> Tensor:
        """(B, M, h, w) for (B or 1, M, C, cells, cells) templates that overhang by `margin`."""
        groups, own = len(templates), templates.square().sum(2, keepdim=True)
        total = own.sum((2, 3, 4), keepdim=True) + 1e-9
        support = (own / (STRONG * own.amax((3, 4), keepdim=True) + 1e-9)).clamp_(max=1)

        def slid(maps: Tensor, kernels: Tensor) -> Tensor:
            grouped = maps.reshape(len(maps) // groups, -1, *maps.shape[2:])
            with full_precision():
                sums = F.conv2d(grouped, kernels.flatten(0, 1), None, 1, margin, 1, groups)
            return sums.reshape(len(maps), -1, *sums.shape[2:])

        cross = slid(level, templates * ((1 + RIDGE) / total).sqrt())
        energy = slid(level.square().sum(1, keepdim=True), support)
        return cross.mul_(energy.add_(RIDGE * total[:, :, 0]).rsqrt_())

    def templates(
        self, features: Tensor, orders: Tensor, angle: Tensor, mirrored: Tensor
    ) -> Tensor:
        """(N, T, C, cells, cells) coarse (N, C, s, s) prototypes under (T,) turns."""
        poses = inverted(similarity(angle.new_ones(1), angle, mirrored, angle.new_zeros(2)))
        coarse = smoothed(features, 2 * self.cells, 2 * BLUR)
        each = poses.expand(len(features), -1, -1, -1)
        return sampled(coarse, orders, each, self.cells)


def _margin(size: int, cells: int) -> int:
    """Cells of padding around a level, so that even a small one has a few places."""
    return max(MARGIN, (cells - size + 1) // 2 + 1)


@constant
def _places(sizes: tuple[int, ...], cells: int, device: torch.device) -> Tensor:
    places = []
    for size in sizes:
        margin = _margin(size, cells)
        starts = torch.arange(-margin, size + margin - cells + 1, device=device)
        y, x = torch.meshgrid([(2 * starts + cells) / size - 1] * 2, indexing="ij")
        places.append(torch.stack([x, y, torch.full_like(x, cells / size)], 2).flatten(0, 1))
    return torch.cat(places)
