"""The peaks of some templates' scores at one scale, searched for from coarse to fine."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from gpuvis.blocks.coarse import CELL, Cells, promising_cells
from gpuvis.blocks.exact import exact_scores, on_background
from gpuvis.blocks.peaks import lowest_point, neighbourhood_max
from gpuvis.blocks.scores import paired_scores, score_tiles, template_spread
from gpuvis.blocks.views import LEAST_CONTRAST, Patterns, extent, unpacked, warped
from gpuvis.blocks.windows import crops
from gpuvis.core.device import chunks
from gpuvis.core.table import Table
from gpuvis.learn.distances import Metric

MAP_ROUNDING = 5e-3  # by which a score map may fall short of the exact score
WINDOW_BYTES = 80  # of working memory per value of a window that is scored exactly


@dataclass(frozen=True, eq=False, repr=False)
class Peaks(Table):
    """Local maxima of the scores: (N,) images, templates, angles and scores, (N, 2) centres."""

    image: Tensor
    template: Tensor
    angle: Tensor
    score: Tensor
    xy: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class _Maps(Table):
    """Pieces of score maps, whose outermost rows and columns are only neighbours.

    Attributes:
        scores: (N, h + 2, w + 2), -inf outside the whole map.
        image, view: (N,) whose map each is from.
        top, left: (N,) where `scores[:, 1, 1]` lies in it.
    """

    scores: Tensor
    image: Tensor
    view: Tensor
    top: Tensor
    left: Tensor


class _Views:
    """T patterns at A angles that give them one extent, as V = T * A views."""

    def __init__(self, patterns: Patterns, angles: list[float], scale: float) -> None:
        self.shape = extent(patterns.layers.shape[2:], angles[0], scale)
        self.values, self.masks = unpacked(warped(patterns.layers, angles, scale, self.shape))
        self.partial_masks = None if self.masks.amin() == 1 else self.masks
        self.template = patterns.template[:, None].expand(-1, len(angles)).flatten()
        self.angle = self.values.new_tensor(angles).repeat(len(patterns.template))

    def as_scores(self, distances: Tensor, view: Tensor | slice, metric: Metric) -> Tensor:
        """Turns the (..., V, h, w) block distances of some views into scores, in place."""
        if metric == "zncc":
            return distances
        spread, area = template_spread(self.values, self.masks)
        energy = spread.energy.clamp(min=area.float() * LEAST_CONTRAST**2)
        return distances.div_(-2 * energy[view]).add_(1)


@dataclass(frozen=True, eq=False)
class Search:
    """A search for some patterns, at all angles and one scale. See `TemplateMatcher`."""

    patterns: Patterns
    angles: Sequence[float]
    scale: float
    metric: Metric
    threshold: float

    @property
    def _map_metric(self) -> Metric:
        """A silhouette's contrast is not known before its background is."""
        return self.metric if self.patterns.colour is None else "zncc"

    def __call__(self, images: Tensor, batch_size: int | None) -> Iterator[Peaks]:
        """The peaks in (B, C, H, W) images that reach the threshold, in no order."""
        colours = self.patterns.colours(images)
        planes, layers = self.patterns.planes(colours), self.patterns.layers
        alike = defaultdict(list)
        for number, angle in enumerate(self.angles):
            shape = extent(layers.shape[2:], angle, self.scale)
            if shape[0] <= images.shape[2] and shape[1] <= images.shape[3]:
                alike[shape].append(number)
        if not alike:
            return
        cells = promising_cells(planes, layers, self.angles, self.scale, self._residual())
        wanted = range(len(self.angles)) if cells is None else cells.angle.unique().tolist()
        for numbers in alike.values():
            if numbers := [number for number in numbers if number in wanted]:
                views = _Views(self.patterns, [self.angles[n] for n in numbers], self.scale)
                for maps in self._maps(planes, views, cells, numbers, batch_size):
                    yield self._peaks(colours, views, maps)

    def _residual(self) -> Tensor:
        """(T,) the most that 1 - correlation ** 2 is where a pattern reaches the threshold."""
        layers = self.patterns.layers
        if self._map_metric == "zncc":
            return layers.new_full([len(layers)], 1 - max(self.threshold, 0) ** 2)
        spread, area = template_spread(*unpacked(layers))
        inflated = (area.float() * LEAST_CONTRAST**2 / spread.energy).clamp(min=1)
        return 2 * (1 - self.threshold) * inflated.flatten()

    def _maps(
        self,
        planes: Tensor,
        views: _Views,
        cells: Cells | None,
        angles: list[int],
        batch_size: int | None,
    ) -> Iterator[_Maps]:
        """The scores in those cells that are of these angles; everywhere, if that is less work."""
        if cells is not None:
            position = cells.angle.new_full([len(self.angles)], -1)
            position[angles] = torch.arange(len(angles), device=planes.device)
            cells = cells.take(position[cells.angle] >= 0)
            work = len(cells) * math.prod(side + CELL for side in views.shape)
            if 0 < work < planes[:, 0].numel() * len(views.values):
                view = cells.template * len(angles) + position[cells.angle]
                return self._in_cells(planes, views, cells, view)
        return self._everywhere(planes, views, batch_size)

    def _in_cells(
        self, planes: Tensor, views: _Views, cells: Cells, view: Tensor
    ) -> Iterator[_Maps]:
        height, width = views.shape
        top, left = cells.row * CELL - height // 2, cells.column * CELL - width // 2
        steps = torch.arange(-1, CELL + 1, device=planes.device)
        rows, columns = top[:, None] + steps, left[:, None] + steps
        off_rows = (rows < 0) | (rows > planes.shape[2] - height)
        off_columns = (columns < 0) | (columns > planes.shape[3] - width)
        jobs, metric = (cells.image, view, top - 1, left - 1), self._map_metric
        for some, distances in paired_scores(
            planes, views.values, views.partial_masks, metric, jobs, len(steps)
        ):
            scores = views.as_scores(distances, view[some], metric)
            scores.masked_fill_(off_rows[some, :, None] | off_columns[some, None], -math.inf)
            yield _Maps(scores, cells.image[some], view[some], top[some], left[some])

    def _everywhere(self, planes: Tensor, views: _Views, batch_size: int | None) -> Iterator[_Maps]:
        down, across = (a - b + 1 for a, b in zip(planes.shape[2:], views.shape, strict=True))
        metric, masks = self._map_metric, views.partial_masks
        for tile in score_tiles(
            planes, views.values, masks, metric, overlap=2, batch_size=batch_size
        ):
            batch, some, rows, columns = tile.place
            scores = views.as_scores(tile.scores, some, metric)
            image, view = (scores.amax((2, 3)) >= self.threshold - MAP_ROUNDING).nonzero().T
            if len(image):
                # The border of the whole map gets a rim; elsewhere the overlap is the rim.
                rim = columns.start == 0, columns.stop == across, rows.start == 0, rows.stop == down
                padded = functional.pad(scores[image, view], list(map(int, rim)), value=-math.inf)
                top = torch.full_like(image, rows.start + 1 - rim[2])
                left = torch.full_like(image, columns.start + 1 - rim[0])
                yield _Maps(padded, image + batch.start, view + some.start, top, left)

    def _peaks(self, colours: Tensor, views: _Views, maps: _Maps) -> Peaks:
        """The local maxima whose exact scores, in (B, C, H, W) images, reach the threshold."""
        around = neighbourhood_max(maps.scores).clamp_(min=self.threshold - MAP_ROUNDING)
        at, y, x = (maps.scores[:, 1:-1, 1:-1] >= around).nonzero().T
        steps = torch.arange(3, device=at.device)[:, None]
        dx, dy = lowest_point(1 - maps.scores[at, y + steps[:, None], x + steps])
        image, view, top, left = maps.image[at], maps.view[at], maps.top[at] + y, maps.left[at] + x
        score = torch.empty_like(dx)
        for some in chunks(
            len(at), WINDOW_BYTES * colours.shape[1] * math.prod(views.shape), at.device
        ):
            windows = crops(colours, image[some], top[some], left[some], views.shape)
            wanted, masks = views.values[view[some]], views.masks[view[some]]
            if self.patterns.colour is not None:
                wanted = on_background(wanted, masks, self.patterns.colour, windows)
            score[some] = exact_scores(windows, wanted, masks, self.metric)
        height, width = views.shape
        xy = torch.stack([left + dx + (width - 1) / 2, top + dy + (height - 1) / 2], 1)
        peaks = Peaks(image, views.template[view], views.angle[view], score, xy)
        return peaks.take(score >= self.threshold)
