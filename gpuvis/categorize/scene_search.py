"""`SceneSearch`: sliding coarse templates over a picture that has no mask."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.feature_map import sampled
from gpuvis.categorize.geometry import similarity, smoothed
from gpuvis.categorize.invariance import Invariance
from gpuvis.core.device import constant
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

    def windows(self, features: Tensor, stride: int = 1) -> tuple[Tensor, Tensor, Tensor]:
        """Cuts (B, C, s, s) features of whole pictures into L windows.

        Returns:
            (B, C * cells^2, L) features, their (B, cells^2, L) energy, and each window's
            (L, 3) centre and scale in the picture.
        """
        planes = features.flatten(0, 1)[None]  # as one picture, since CUDA unfolds each on its own
        cut = [
            F.unfold(smoothed(planes, size, BLUR), self.cells, 1, _margin(size, self.cells), stride)
            for size in self.sizes
        ]
        windows = torch.cat(cut, 2)[0].unflatten(0, (len(features), -1))
        energy = windows.unflatten(1, (features.shape[1], -1)).square().sum(1)
        return windows, energy, _places(self.sizes, self.cells, stride, self.device)

    def templates(
        self, features: Tensor, orders: Tensor, angle: Tensor, mirrored: Tensor
    ) -> Tensor:
        """(N, T, C, cells^2) coarse (N, C, s, s) prototypes under (T,) turns."""
        poses = inverted(similarity(angle.new_ones(1), angle, mirrored, angle.new_zeros(2)))
        coarse = smoothed(features, 2 * self.cells, 2 * BLUR)
        each = poses.expand(len(features), -1, -1, -1)
        return sampled(coarse, orders, each, self.cells).flatten(3)

    def correlations(self, windows: Tensor, energy: Tensor, templates: Tensor) -> Tensor:
        """(B, M, L) for `windows`' first two results and (B or 1, M, C, cells^2) templates."""
        own = templates.square().sum(2)
        support = (own / (STRONG * own.amax(2, keepdim=True) + 1e-9)).clamp_(max=1)
        total = own.sum(2, keepdim=True) + 1e-9
        spread = (support @ energy).add_(RIDGE * total).mul_(total / (1 + RIDGE))
        return (templates.flatten(2) @ windows).mul_(spread.rsqrt_())

    def kept(self, angle: Tensor, mirrored: Tensor) -> Tensor:
        """What is left of a score under these turns."""
        return 1 - self.tilt_penalty * ~Invariance(rotation=False).allows(angle, mirrored)


def _margin(size: int, cells: int) -> int:
    """Cells of padding around a level, so that even a small one has a few places."""
    return max(MARGIN, (cells - size + 1) // 2 + 1)


@constant
def _places(sizes: tuple[int, ...], cells: int, stride: int, device: torch.device) -> Tensor:
    places = []
    for size in sizes:
        margin = _margin(size, cells)
        starts = torch.arange(-margin, size + margin - cells + 1, stride, device=device)
        y, x = torch.meshgrid([(2 * starts + cells) / size - 1] * 2, indexing="ij")
        places.append(torch.stack([x, y, torch.full_like(x, cells / size)], 2).flatten(0, 1))
    return torch.cat(places)
