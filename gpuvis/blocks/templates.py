"""`TemplateMatcher`: the places where templates occur, turned and scaled."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from gpuvis.blocks.hits import Hits, suppress
from gpuvis.blocks.scores import ScoreTile, score_tiles, template_pixels, template_spread
from gpuvis.blocks.windows import lowest_point
from gpuvis.core.detections import BatchDetections
from gpuvis.core.images import Images, ImagesLike, MasksLike, luma
from gpuvis.core.ragged import segment_topk
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError
from gpuvis.learn.distances import Metric, checked_metric
from gpuvis.learn.points import checked_count

CANDIDATES_PER_HIT = 1024  # peaks that an image keeps until the overlaps are suppressed
LEAST_CONTRAST = 2 / 255  # standard deviation that a flatter template is taken to have


@dataclass(frozen=True, eq=False)
class _Views:
    """V turned and scaled templates of one size.

    Attributes:
        colours: (V, C, h, w).
        masks: (V, 1, h, w), or None where every pixel counts.
        poses: the hit that each view stands for at the origin.
    """

    colours: Tensor
    masks: Tensor | None
    poses: Hits


def _warped(layers: Tensor, angles: Tensor, scale: float, shape: tuple[int, int]) -> Tensor:
    """(T, C, h, w) premultiplied templates, alpha last, at (A,) angles: (T * A, C, *shape)."""
    height, width = layers.shape[2:]
    if scale < 1:
        size = (max(1, round(height * scale)), max(1, round(width * scale)))
        layers = functional.interpolate(layers, size, mode="bilinear", antialias=True)
    y, x = (torch.arange(side, device=layers.device) - (side - 1) / 2 for side in shape)
    cos, sin = (turn(angles)[:, None, None] * (2 / scale) for turn in (torch.cos, torch.sin))
    grid = torch.stack(
        [(cos * x + sin * y[:, None]) / width, (cos * y[:, None] - sin * x) / height], 3
    )
    grids = grid.flatten(0, 1).expand(len(layers), -1, -1, -1)
    views = functional.grid_sample(layers, grids, padding_mode="border", align_corners=False)
    views = views.unflatten(2, (len(angles), -1)) * (grid.abs().amax(3) <= 1)
    return views.transpose(1, 2).flatten(0, 1)


def _extent(height: int, width: int, angle: float, scale: float) -> tuple[int, int]:
    """Whole pixels that a turned and scaled template spans, down and across."""
    cos, sin = abs(math.cos(angle)) * scale, abs(math.sin(angle)) * scale
    down, across = cos * height + sin * width, cos * width + sin * height
    return max(1, int(down + 0.01)), max(1, int(across + 0.01))


def _peaks(tile: ScoreTile, shape: tuple[int, int], threshold: float) -> tuple[Tensor, ...]:
    """The local maxima in a tile of (H, W) score maps, which overlaps its neighbours by 2.

    Returns:
        Their (N,) images, (N,) templates, (N,) scores and (N, 2) sub-pixel places in the maps.
    """
    batch, some, rows, columns = tile.place
    image, view = (tile.scores.amax((2, 3)) >= threshold).nonzero().unbind(1)
    # The border of the whole map gets a rim; elsewhere the overlap is the rim.
    rim = (columns.start == 0, columns.stop == shape[1], rows.start == 0, rows.stop == shape[0])
    maps = functional.pad(tile.scores[image, view], [int(side) for side in rim], value=-math.inf)
    across = torch.maximum(torch.maximum(maps[..., :-2], maps[..., 2:]), maps[..., 1:-1])
    around = torch.maximum(torch.maximum(across[:, :-2], across[:, 2:]), across[:, 1:-1])
    at, y, x = (maps[:, 1:-1, 1:-1] >= around.clamp_(min=threshold)).nonzero().unbind(1)
    steps = torch.arange(3, device=at.device)[:, None]
    nearby = maps[at, y + steps[:, None], x + steps]
    dx, dy = lowest_point(1 - nearby)
    left, top = columns.start + 1 - rim[0], rows.start + 1 - rim[2]
    xy = torch.stack([x + dx + left, y + dy + top], 1)
    return image[at] + batch.start, view[at] + some.start, nearby[1, 1], xy


def _numbers(name: str, values: Iterable[float] | float, above: float) -> tuple[float, ...]:
    listed = [values] if isinstance(values, Real) else values
    numbers = tuple(float(value) for value in listed)  # type: ignore[union-attr]
    if not numbers or not all(above < number < math.inf for number in numbers):
        kind = "positive" if above == 0 else "finite"
        raise GpuvisError(f"{name} is {numbers}; give one or more {kind} numbers")
    return numbers


class TemplateMatcher(Stage):
    """Finds templates in images of any sizes. An image without a good match gets no hit.

    A score of 1 is a perfect match. For "zncc" it is the correlation coefficient. For "ssd" and
    "zssd" it is 1 - distance / (2 E), with E the template's summed squared deviation from its
    mean, which is the same number where window and template have equal brightness and contrast.

    Args:
        metric: the block distance.
        threshold: the least score of a hit.
        angles: radians to try, from x towards y, so clockwise on the screen.
        scales: sizes to try, relative to the template's.
        max_hits: for each image.
        max_overlap: a hit is dropped if its intersection over union with a better one is larger.
    """

    pixels: Tensor  # of all templates, flattened: premultiplied colours, then the mask
    shapes: Tensor  # (T, 3) their channels, height and width

    def __init__(
        self,
        metric: Metric = "zncc",
        threshold: float = 0.8,
        angles: Iterable[float] = (0.0,),
        scales: Iterable[float] = (1.0,),
        max_hits: int = 100,
        max_overlap: float = 0.3,
    ) -> None:
        super().__init__()
        self.metric = checked_metric(metric)
        self.threshold = threshold
        self.angles = _numbers("angles", angles, -math.inf)
        self.scales = _numbers("scales", scales, 0)
        self.max_hits = checked_count("max_hits", max_hits)
        self.max_overlap = max_overlap
        if max(map(abs, self.angles)) > 2 * math.pi + 1e-3:
            raise GpuvisError("angles exceed a full turn; give radians, as from math.radians")
        if not (threshold <= 1 and 0 <= max_overlap <= 1):
            raise GpuvisError("threshold must be at most 1, and max_overlap within 0..1")
        self.labels: tuple[str, ...] = ()
        self.register_fitted("pixels", "shapes")

    def fit(
        self, templates: ImagesLike, labels: Sequence[str] | None = None, masks: MasksLike = None
    ) -> Self:
        """Keeps templates of any sizes. Only the pixels under their alpha or `masks` count."""
        templates = Images(templates, masks)
        if labels is None:
            labels = [name or str(number) for number, name in enumerate(templates.names)]
        labels = templates.labelled(labels)
        layers: dict[int, Tensor] = {}
        for batch in templates.batches(self.device):
            colours, weights = template_pixels(batch)
            weights = torch.ones_like(colours[:, :1]) if weights is None else weights
            stacked = torch.cat([colours * weights, weights], 1)
            layers.update(zip(batch.index.tolist(), stacked, strict=True))
        ordered = [layers[number] for number in range(len(layers))]
        self.pixels = torch.cat([template.flatten() for template in ordered])
        self.shapes = torch.tensor([template.shape for template in ordered], device=self.device)
        self.labels = tuple(labels)
        return self

    def get_extra_state(self) -> dict[str, Any]:
        return {"labels": list(self.labels)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.labels = tuple(state["labels"])

    def forward(self, images: ImagesLike, batch_size: int | None = None) -> BatchDetections[Hits]:
        """The hits in each image, best first. A template must lie wholly inside the image."""
        self.require_fitted()
        images, none = Images(images), self.shapes[:0, 0]
        found, owners = [self._poses(none, (), 1)], [none]
        for batch in images.batches(self.device, bytes_per_pixel=4, batch_size=batch_size):
            hits, owner = self._candidates(batch.colours(), batch_size)
            kept = suppress(hits, owner, self.max_overlap, self.max_hits)
            found.append(hits.take(kept))
            owners.append(batch.index[owner[kept]])
        return BatchDetections.grouped(Hits.cat(found), torch.cat(owners), len(images))

    def _candidates(self, images: Tensor, batch_size: int | None) -> tuple[Hits, Tensor]:
        """The best peaks in (B, C, H, W) images and their (N,) images, by image and best first."""
        none, most = self.shapes[:0, 0], CANDIDATES_PER_HIT * self.max_hits
        found, owners, waiting = [self._poses(none, (), 1)], [none], 0

        def best() -> tuple[Hits, Tensor]:
            hits, owner = Hits.cat(found), torch.cat(owners)
            kept = segment_topk(hits.score, owner, most)
            return hits.take(kept), owner[kept]

        for views in self._views(images.shape[2:]):
            for hits, owner in self._search(images, views, batch_size):
                found.append(hits)
                owners.append(owner)
                waiting += len(owner)
                if waiting > most * len(images):
                    hits, owner = best()
                    found, owners, waiting = [hits], [owner], 0
        return best()

    def _search(
        self, images: Tensor, views: _Views, batch_size: int | None
    ) -> Iterator[tuple[Hits, Tensor]]:
        colours = views.colours if images.shape[1] > 1 else luma(views.colours)
        height, width = colours.shape[2:]
        shape = (images.shape[2] - height + 1, images.shape[3] - width + 1)
        centre = images.new_tensor([width - 1, height - 1]) / 2
        weights = torch.ones_like(colours[:, :1]) if views.masks is None else views.masks
        spread, area = template_spread(colours, weights)
        energy = spread.energy.clamp(min=area.float() * LEAST_CONTRAST**2)
        for tile in score_tiles(
            images, colours, views.masks, self.metric, overlap=2, batch_size=batch_size
        ):
            if self.metric != "zncc":
                tile.scores.div_(-2 * energy[tile.place[1]]).add_(1)
            owner, view, score, xy = _peaks(tile, shape, self.threshold)
            yield views.poses.take(view).placed(xy + centre, score), owner

    def _views(self, room: tuple[int, ...]) -> Iterator[_Views]:
        """Every template at every angle and scale at which it fits into (H, W), grouped by size."""
        shapes = [tuple(shape) for shape in self.shapes.tolist()]
        templates = self.pixels.split([math.prod(shape) for shape in shapes])
        alike = defaultdict(list)
        for number, shape in enumerate(shapes):
            alike[shape].append(number)
        for shape, numbers in alike.items():
            layers = torch.stack([templates[number] for number in numbers]).view(-1, *shape)
            index = torch.tensor(numbers, device=self.device)
            turns = defaultdict(list)
            for scale in self.scales:
                for angle in self.angles:
                    turns[scale, _extent(shape[1], shape[2], angle, scale)].append(angle)
            for (scale, extent), angles in turns.items():
                if extent[0] <= room[0] and extent[1] <= room[1]:
                    yield self._turned(layers, index, angles, scale, extent)

    def _turned(
        self,
        layers: Tensor,
        index: Tensor,
        angles: list[float],
        scale: float,
        extent: tuple[int, int],
    ) -> _Views:
        if angles != [0] or scale != 1:
            layers = _warped(layers, layers.new_tensor(angles), scale, extent)
        masks = layers[:, -1:]
        colours = layers[:, :-1] / masks.clamp(min=1e-12)
        # Without the warp's rounding, opposite turns of a rectangle have the very same mask.
        masks = (masks * 255).round_().div_(255).clamp_(min=1e-12)
        solid = bool(masks.amin() == 1)
        return _Views(colours, None if solid else masks, self._poses(index, angles, scale))

    def _poses(self, index: Tensor, angles: Sequence[float], scale: float) -> Hits:
        """A hit at the origin for each of (T,) templates at each angle."""
        template = index[:, None].expand(-1, len(angles)).flatten()
        angle = self.pixels.new_tensor(angles).repeat(len(index))
        size = self.shapes[template, 1:].flip(1) * float(scale)
        return Hits.at_origin(self.labels, template, angle, torch.full_like(angle, scale), size)
