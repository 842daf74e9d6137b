"""The sliding search over a whole scene, at every size, tile by tile."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuvis.categorize.align import refinement
from gpuvis.categorize.describe.describer import Describer
from gpuvis.categorize.describe.exemplars import Exemplars
from gpuvis.categorize.detect.scene import Scene
from gpuvis.categorize.locate.windows import Peaks, WindowSearch, refined_peaks
from gpuvis.categorize.pose import composed, scaling, similarity
from gpuvis.categorize.sampling import smoothed, warped
from gpuvis.categorize.selection import picked
from gpuvis.core.device import chunks, numbers
from gpuvis.features.extrema import neighbourhood_max
from gpuvis.learn.distances import highest

TILE = 256  # pixels per side of a tile's canvas
LARGEST = 80  # pixels there of the largest object's canvas; the smallest's are over half that
SIZES = 4  # per octave
PEAKS = 24  # per tile, at most
LEAST_PIXELS, LEAST_SHARE = 40, 0.012  # the smallest canvas: in pixels, and of the scene's side
BYTES_PER_TEMPLATE = 2**16  # its correlations with the places in one tile


class TileSearch(nn.Module):
    """Finds the places where any exemplar, at any turn, correlates best with a scene."""

    def __init__(self, search: WindowSearch, describer: Describer) -> None:
        super().__init__()
        self.search, self.describer = search, describer

    def forward(self, scene: Scene, exemplars: Exemplars, wanted: Tensor) -> Peaks | None:
        """(N,) peaks whose centres lie where the (1, 1, s, s) map is `wanted`; None for no tile."""
        centre, half = _tiles(scene)
        inner = scaling(half[:, None] * (1 - LARGEST / TILE), centre)
        rows = (warped(wanted, inner[None], 32)[0, 0].amax((1, 2)) > 0.5).nonzero()[:, 0]
        if not len(rows):
            return None
        centre, half, found = centre[rows], half[rows], []
        angle, mirrored = self.search.turns(half.device)
        orders = self.describer.orders(exemplars.coarse)
        main = (exemplars.main & ~exemplars.secondary).nonzero()[:, 0]
        templates = self.search.scene_search.templates(
            exemplars.objects(main), orders, angle, mirrored
        )
        for at in chunks(len(rows), 128 * TILE**2, half.device):
            canvas = scene.cut(rows[at], centre[at], half[at], TILE)
            features = self.describer.features(canvas[:, :3])
            features = features * smoothed(canvas[:, 3:], features.shape[-1], 0.75)
            value, best, place = self._best_places(features, templates, exemplars.chance[main])
            turn = best % len(angle)
            pose = similarity(place[..., 2], angle[turn], mirrored[turn], place[..., :2])
            peaks = Peaks(value, main[best // len(angle)], pose)
            smooth = smoothed(features, features.shape[-1] // 2, refinement.BLUR)
            pose = refined_peaks(peaks, smooth, orders, exemplars)
            pose = composed(scaling(half[at, None], centre[at])[:, None], pose)
            found.append(
                Peaks(value, peaks.exemplar, pose).map(lambda column: column.flatten(0, 1))
            )
        peaks = Peaks.cat(found)
        there = F.grid_sample(
            wanted, peaks.pose[None, None, :, :, 2], align_corners=False
        ).flatten()
        return peaks.take((there > 0.5) & (peaks.value > 0))

    def _best_places(
        self, features: Tensor, templates: Tensor, chance: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The (B, PEAKS) highest local maxima over (E, T, ...) templates: value, whose, where."""
        search, parts = self.search.scene_search, []
        chance = chance.repeat_interleave(templates.shape[1])[:, None, None]
        templates = templates.flatten(0, 1)[None]
        for step in range(SIZES):
            size = round(search.cells * TILE / LARGEST * 2 ** (step / SIZES))
            level = search.level(features, size)
            # Only places in the inner part count, since the rest belongs to the neighbouring tiles.
            skipped = max(0, math.floor((size * LARGEST / TILE - search.cells) / 2) - 1)
            level = level[..., skipped : size - skipped, skipped : size - skipped]
            maxima = []
            for at in chunks(len(chance), BYTES_PER_TEMPLATE // 4 * len(level), level.device):
                above = (
                    search.correlations(level, templates[:, at], 0)
                    .sub_(chance[at])
                    .div_(1 - chance[at])
                )
                value, best = highest(above.flatten(2))
                maxima.append((value, best + at.start))
            values, bests = (torch.stack(x, 1) for x in zip(*maxima, strict=True))
            value, chunk = highest(values)
            value = value.view(len(level), *above.shape[2:])
            value = value * (value >= neighbourhood_max(F.pad(value, (1, 1, 1, 1))))
            centres = (
                2 * (numbers(value.shape[1], level.device) + skipped) + search.cells
            ) / size - 1
            y, x = torch.meshgrid(centres, centres, indexing="ij")
            place = torch.stack([x, y, torch.full_like(x, search.cells / size)], 2).flatten(0, 1)
            parts.append((value.flatten(1), bests.gather(1, chunk[:, None])[:, 0], place))
        value, kept = torch.cat([part[0] for part in parts], 1).topk(PEAKS)
        return (
            value,
            picked(torch.cat([part[1] for part in parts], 1), kept),
            torch.cat([part[2] for part in parts])[kept],
        )


def _tiles(scene: Scene) -> tuple[Tensor, Tensor]:
    """The (N, 2) centres and (N,) half sides of tiles whose inner parts cover every octave."""
    height, width = scene.levels[0].shape[2:]
    longer, places = max(height, width), []
    canvas = 2 ** (1 - 1 / SIZES) * max(LEAST_PIXELS, LEAST_SHARE * longer)  # the largest one
    while canvas < 3 * min(height, width):
        half = canvas * TILE / LARGEST / longer
        stride = 2 * half * (1 - LARGEST / TILE)
        across, down = (math.ceil(2 * count / longer / stride) for count in (width, height))
        places += [
            ((x - (across - 1) / 2) * stride, (y - (down - 1) / 2) * stride, half)
            for y in range(down)
            for x in range(across)
        ]
        canvas *= 2
    table = torch.tensor(places, device=scene.size.device).view(-1, 3)
    return table[:, :2], table[:, 2]
