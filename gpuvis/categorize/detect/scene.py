"""`Scene`: one large picture at all resolutions, from which many small squares are cut."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.locate.views import Views
from gpuvis.categorize.pose import box_under
from gpuvis.categorize.sampling import cell_points, inside
from gpuvis.core.device import numbers
from gpuvis.io.decode import Picture

SCENE_SIDE = 4096  # pixels to which a larger picture is reduced
LEAST_LEVEL = 64  # pixels along the longer side of the smallest level


@dataclass(frozen=True, eq=False, repr=False)
class Scene(Views):
    """The view of one picture, with its `levels`: (1, 3, h, w) colours, each half the last."""

    levels: tuple[Tensor, ...] = ()

    @classmethod
    def of_picture(cls, picture: Picture, device: torch.device) -> Self:
        """A picture with a mask is laid on black or white, whichever its objects are not."""
        scene = cls.of([picture], SCENE_SIDE, device)
        colours, alpha = scene.pixels.split(3, 1)
        if picture.pixels.shape[0] % 2 == 0:
            colours = colours + (1 - alpha) * (colours.sum() < 1.5 * alpha.sum())
        levels = [colours]
        while max(levels[-1].shape[2:]) >= 2 * LEAST_LEVEL:
            halved = [max(1, count // 2) for count in levels[-1].shape[2:]]
            levels.append(F.interpolate(levels[-1], halved, mode="bilinear"))
        return replace(scene, levels=tuple(levels), masked=torch.zeros_like(scene.masked))

    def cut(self, rows: Tensor, centre: Tensor, half: Tensor, side: int) -> Tensor:
        """As `Views.cut`. Each square is sampled from the level nearest to its resolution."""
        extent, squares = self.bounds[:, 2:], half.new_empty(len(half), 4, side, side)
        step = half * (max(self.levels[0].shape[2:]) / side)
        level = step.log2().round_().clamp_(0, len(self.levels) - 1).long()
        points = cell_points(side, half.device)[:2].T
        order = level.argsort(stable=True)
        counts = (level[:, None] == numbers(len(self.levels), level.device)).sum(0).tolist()
        for colours, own in zip(self.levels, order.split(counts), strict=False):
            if len(own):
                grid = (centre[own, None] / extent).addcmul(half[own, None, None] / extent, points)
                samples = F.grid_sample(
                    colours, grid[None], padding_mode="border", align_corners=False
                )
                squares[own, :3] = samples[0].transpose(0, 1).unflatten(2, (side, side))
        squares[:, 3:] = inside(
            torch.cat([-extent - centre, extent - centre], 1) / half[:, None], side
        )
        return squares

    def crops(self, squares: Tensor, centre: Tensor, half: Tensor) -> Views:
        """(N, 4, S, S) `squares` at these places as views that keep their coordinates."""
        corners = box_under(
            self.to_original, torch.cat([centre - half[:, None], centre + half[:, None]], 1)
        )
        box = torch.cat([corners[:, :2] + 0.5, corners[:, 2:] - corners[:, :2]], 1)
        pictures = [
            Picture(*pair) for pair in zip(squares[:, :3], map(tuple, box.tolist()), strict=True)
        ]
        size = torch.full_like(centre, squares.shape[-1])
        opaque = F.pad(squares[:, :3], (0, 0, 0, 0, 0, 1), value=1)
        return Views(opaque, size, box, torch.zeros_like(half, dtype=torch.bool), pictures)
