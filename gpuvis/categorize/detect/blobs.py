"""Blobs: the connected areas of a scene that differ from its surface."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.blocks.peaks import neighbourhood_max
from gpuvis.categorize.detect.scene import Scene
from gpuvis.categorize.locate.components import connected_components
from gpuvis.categorize.locate.locator import COARSE
from gpuvis.categorize.locate.masking import (
    SHADOW,
    Surface,
    SurfaceMask,
    dilated,
    edge_strength,
    eroded,
    mean_under,
)
from gpuvis.categorize.locate.views import Views
from gpuvis.categorize.pose import composed, scale_of, scaling
from gpuvis.categorize.sampling import cell_points, warped
from gpuvis.core.device import chunks
from gpuvis.core.table import Table
from gpuvis.features.geometry import inverted

GRID = (384, 1536)  # between so many cells along the scene's longer side, a cell is three pixels
CROWD, CROWDED_CELLS = 24, 256  # with more blobs, the surface is modelled on so many cells a side
LEAST_CELLS = 4  # along a blob's longer side, after it has grown by a cell each way
LEAST_PEAK = 2.0  # a blob deviates this much somewhere; noise does not
NOISE_PEAK = 4.0  # noise stays below this many times the lower quartile of the deviations
ROUGH = 0.008  # step between coarse cells from which a surface is not smooth there
PLAIN_SHARE = 0.7  # of a plain surface is smooth, and it shows along this share of the border
COVERED = 0.3  # value of an object's mask from which it explains a cell
SLIVER = 0.1  # half the width of a sliver, as a share of the root of the objects' median area
LEAST_REST = 0.3  # share of that area from which what remains of a blob may be an object
RIM = 3  # cells around a subject
MOST_BLOBS = 2000  # the largest are kept
ROOM = 1.3  # times a blob's size that is cut out around it
CROP_SIDE = 128  # pixels


@dataclass(frozen=True, eq=False, repr=False)
class Blobs(Table):
    """N blobs, the largest first.

    Attributes:
        number: (N,) what marks each in `marks`.
        centre, half: (N, 2) and (N,) the square around each, in the scene's unit coordinates.
        area: (N,) as a share of that whole square's.
        maps: the (1, 1, s, s) marks, which are 0 on the surface, and its (1, 3, c, c) colour.
            Marks below 0 belong to no blob of this table.
        plain: whether the surface is smooth, and shows along the whole border.
    """

    number: Tensor
    centre: Tensor
    half: Tensor
    area: Tensor
    maps: tuple[Tensor, Tensor]
    plain: bool

    @classmethod
    def of(cls, scene: Scene, masking: SurfaceMask) -> Self:
        """The blobs of a scene."""
        longer = max(scene.levels[0].shape[2:])
        # In cells of under two pixels, noise would make blobs.
        side = min(max(longer // 3, min(longer // 2, GRID[0]), COARSE), GRID[1])
        coarse, fine = F.avg_pool2d(scene.whole(2 * COARSE), 2), scene.whole(side)
        surface = masking(coarse)[0]
        blobs = cls._on(surface, coarse, fine)
        if len(blobs) > CROWD:
            # Among many objects few coarse cells are pure surface, which then seems to vary widely.
            coarse = F.avg_pool2d(scene.whole(2 * CROWDED_CELLS), 2)
            closer = masking(coarse)[0]
            if closer.whitening.det() > surface.whitening.det():
                return cls._on(closer, coarse, fine)
        return blobs

    @classmethod
    def _on(cls, surface: Surface, coarse: Tensor, fine: Tensor) -> Self:
        """The blobs of a (1, 4, s, s) picture, on the surface of its (1, 4, c, c) reduction.

        Shadows do not count, so that they do not join neighbours.
        """
        colour = F.interpolate(surface.colour, fine.shape[-1], mode="bilinear")
        lenient = replace(surface, colour=colour, shadow=torch.full_like(surface.shadow, SHADOW))
        deviation = lenient.deviation(fine[:, :3]).mul_(fine[:, 3:])
        # The surface was modelled on coarse cells, which hide noise that these show.
        sample = deviation.where(fine[:, 3:] > 0, torch.nan)[..., ::8, ::8]
        quartile = sample.nanquantile(0.25).nan_to_num()
        deviation /= (NOISE_PEAK * quartile).clamp(min=1)
        blobs = cls._measured(dilated(deviation) > 1, deviation, surface.colour)
        return replace(blobs, plain=_is_plain(coarse, fine[:, 3:], blobs.maps[0]))

    @classmethod
    def _measured(cls, found: Tensor, deviation: Tensor, colour: Tensor) -> Self:
        """The connected parts of a (1, 1, s, s) mask that are large and deviate enough."""
        side, marks = found.shape[-1], connected_components(found[:, 0])[0].flatten()
        cells = marks.nonzero()[:, 0]
        number, owner = marks[cells].unique(return_inverse=True)
        x, y = cell_points(side, cells.device)[:2, cells]
        values = torch.stack([x, y, -x, -y, deviation.flatten()[cells]], 1)
        most = values.new_full((len(number), 5), -1.0)
        most.scatter_reduce_(0, owner[:, None].expand_as(values), values, "amax")
        centre, half = (most[:, :2] - most[:, 2:4]) / 2, (most[:, :2] + most[:, 2:4]).amax(1) / 2
        area = owner.bincount(minlength=len(number)) / side**2
        real = (half * side > LEAST_CELLS + 2) & (most[:, 4] > LEAST_PEAK)
        marks = marks.index_copy_(0, cells, (number * real)[owner]).float().view_as(deviation)
        blobs = cls(number, centre, half, area, (marks, colour), True).take(real)
        return blobs.take(blobs.area.argsort(descending=True, stable=True)[:MOST_BLOBS])

    def remains(self, masks: Tensor, poses: Tensor) -> Self:
        """What objects with (N, c, c) masks in (N, 2, 3) poses leave of the blobs that they lie on.

        Slivers, which an inexact mask leaves, are dropped.
        """
        marks, colour = self.maps
        side, cells = marks.shape[-1], marks.flatten().nonzero()[:, 0]
        points, own = cell_points(side, cells.device)[:, cells], marks.flatten()[cells].long()
        covered = torch.zeros_like(points[0])
        for at in chunks(len(masks), 16 * len(cells), cells.device):
            grid = (inverted(poses[at]) @ points).mT[:, None]
            under = F.grid_sample(masks[at, None], grid, align_corners=False)
            covered = covered.maximum(under.amax((0, 1, 2)))
        touched = covered.new_zeros(int(own.max()) + 1).index_add_(0, own, covered)[own] > 0
        rest = torch.zeros_like(marks)
        rest.view(-1)[cells] = (touched & (covered < COVERED)).float()
        usual = float((masks.mean((1, 2)) * scale_of(poses).square()).median())
        reach = max(1, round(SLIVER * side * usual**0.5))
        rest *= neighbourhood_max(F.pad(eroded(rest, reach), [reach + 1] * 4), reach + 1)
        found = self._measured(rest > 0, rest * (LEAST_PEAK + 1), colour)
        own_marks = found.maps[0].where(found.maps[0] > 0, -marks)
        return replace(found, maps=(own_marks, colour)).take(found.area > LEAST_REST * usual)

    def alone(self, scene: Scene) -> Views:
        """Each blob as a picture of its own, in which the surface covers all others."""
        half, (marks, colour) = ROOM * self.half, self.maps
        squares = scene.cut(self.number, self.centre, half, CROP_SIDE)
        place = scaling(half[:, None], self.centre)[None]
        seen = warped(marks, place, CROP_SIDE, mode="nearest").transpose(1, 2)[0]
        kept = ((seen == 0) | (seen == self.number[:, None, None, None])) * squares[:, 3:]
        surface = warped(colour, place, CROP_SIDE // 8, "border").transpose(1, 2)[0]
        surface = F.interpolate(surface, CROP_SIDE, mode="bilinear")
        return scene.crops(surface.lerp_(squares[:, :3], kept), self.centre, half)

    def unexplained(self, settled: Tensor) -> Tensor:
        """(1, 1, s, s) 1 where the scene may show objects beside the (N,) `settled` blobs."""
        marks = self.maps[0].long()
        flags = self.half.new_zeros(int(marks.max()) + 1).index_copy_(
            0, self.number, (~settled).float()
        )
        # On a surface that is not plain, an object may differ in nothing but its outline.
        flags[:1] = not self.plain
        return dilated(dilated(flags[marks]))

    def seen(self, poses: Tensor, side: int) -> Tensor:
        """(N, 1, side, side) 1 on any blob, in the squares that (N, 2, 3) poses place."""
        return warped((self.maps[0] > 0).float(), poses[None], side).transpose(1, 2)[0]

    def under(self, subject: Tensor, pose: Tensor) -> dict[str, Tensor]:
        """The (N,) shares on blobs of (N, c, c) subjects in (N, 2, 3) poses, and of their rims."""
        subject = F.pad(subject[:, None], (RIM,) * 4)
        side = subject.shape[-1]
        wider = scaling(pose.new_full((1,), side / (side - 2 * RIM)), pose.new_zeros(2))
        blob = self.seen(composed(pose, wider), side)
        near = dilated((subject > 0.5).float())
        rim = dilated(dilated(near)) - near
        return {"inside": mean_under(blob, subject), "rim": mean_under(blob, rim)}


def _is_plain(coarse: Tensor, shown: Tensor, marks: Tensor) -> bool:
    """Of a (1, 4, c, c) picture, with its (1, 1, s, s) alpha and marks, which are 0 off blobs."""
    # A step reaches to the next cell, which must be bare too.
    near = F.pad(F.adaptive_max_pool2d(marks, coarse.shape[-1]), (0, 1, 0, 1))
    bare = coarse[:, 3:].floor() * (F.max_pool2d(near, 2, 1) == 0)
    smooth = mean_under((edge_strength(coarse[:, :3]) < ROUGH).float(), bare)
    along_border = mean_under((marks == 0).float(), shown - eroded(shown, 1))
    return bool(smooth.minimum(along_border) > PLAIN_SHARE)
