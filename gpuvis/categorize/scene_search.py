"""`SceneSearch`: sliding coarse templates over a picture that has no mask."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.feature_map import sampled
from gpuvis.categorize.geometry import similarity, smoothed
from gpuvis.categorize.invariance import Invariance
from gpuvis.core.stage import Stage
from gpuvis.features.geometry import inverted

BLUR = 1.3  # reach of the smoothing, in a template's cells
MARGIN = 3  # cells by which a template may overhang the picture's square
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
        self.cells = cells
        self.sizes = sizes
        self.turns = turns
        self.tilt_penalty = tilt_penalty

    def windows(self, features: Tensor, stride: int = 1) -> tuple[Tensor, Tensor, Tensor]:
        """Cuts (B, C, s, s) features of whole pictures into L windows.

        Returns:
            (B, C * cells^2, L) features, their (B, cells^2, L) energy, and each window's
            (L, 3) centre and scale in the picture.
        """
        windows, places = [], []
        for size in self.sizes:
            level = smoothed(features, size, BLUR)
            level = torch.cat([level, level.square().sum(1, keepdim=True)], 1)
            margin = min(MARGIN, 1 + abs(size - self.cells) // 2 + (size != self.cells))
            margin = max(margin, (self.cells - size + 1) // 2 + 1)
            windows.append(F.unfold(level, self.cells, padding=margin, stride=stride))
            starts = torch.arange(
                -margin, size + margin - self.cells + 1, stride, device=self.device
            )
            y, x = torch.meshgrid([(2 * starts + self.cells) / size - 1] * 2, indexing="ij")
            places.append(
                torch.stack([x, y, torch.full_like(x, self.cells / size)], 2).flatten(0, 1)
            )
        joined = torch.cat(windows, 2)
        return joined[:, : -(self.cells**2)], joined[:, -(self.cells**2) :], torch.cat(places)

    def templates(
        self, features: Tensor, orders: Tensor, angle: Tensor, mirrored: Tensor
    ) -> Tensor:
        """(N, T, C, cells^2) coarse (N, C, s, s) prototypes under (T,) turns."""
        poses = inverted(similarity(angle.new_ones(1), angle, mirrored, angle.new_zeros(2)))
        coarse = smoothed(features, 2 * self.cells, 2 * BLUR)
        return sampled(coarse, orders, poses.expand(len(features), -1, -1, -1), self.cells).flatten(
            3
        )

    def correlations(self, windows: Tensor, energy: Tensor, templates: Tensor) -> Tensor:
        """(B, M, L) for `windows`' first two results and (B or 1, M, C, cells^2) templates."""
        own = templates.square().sum(2)
        support = (own / own.amax(2, keepdim=True).clamp(min=1e-9) * 4).clamp_(max=1)
        total = own.sum(2, keepdim=True) + 1e-9
        spread = (support @ energy).add_(RIDGE * total).mul_(total / (1 + RIDGE))
        return (templates.flatten(2) @ windows).mul_(spread.rsqrt_())

    def kept(self, angle: Tensor, mirrored: Tensor) -> Tensor:
        """What is left of a score under these turns."""
        return 1 - self.tilt_penalty * ~Invariance(rotation=False).allows(angle, mirrored)
