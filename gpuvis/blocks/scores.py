"""Score maps: a block distance between each template and every window of each image."""

import math
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gpuvis.blocks.cross import FFT_LENGTHS, Correlator
from gpuvis.blocks.windows import (
    Spread,
    block_distance,
    box_sum,
    channel_sum,
    flat_energy,
    require_inside,
    tiles,
)
from gpuvis.core.device import at_float32, checked_device, chunk_size, chunks
from gpuvis.core.images import ImageBatch, Images, ImagesLike, MasksLike, luma
from gpuvis.core.memory import new_result
from gpuvis.errors import GpuvisError
from gpuvis.learn.distances import Metric, checked_metric

TILE_BYTES = 64  # per pixel of a tile, for choosing its size
PAIR_BYTES, MASKED_PAIR_BYTES = 12, 48  # per pixel, for one image and one template
TILE_OVERHEAD = 32  # pixels; added to a tile's side, it stands for the cost of starting one
MIN_TEMPLATES = 4  # in a chunk, so that they share the work on the image


@dataclass(frozen=True, eq=False)
class ScoreTile:
    """(b, t, h, w) `scores`, and the slices of the whole (B, T, H', W') maps that they fill."""

    scores: Tensor
    place: tuple[slice, slice, slice, slice]


def template_spread(templates: Tensor, weights: Tensor) -> tuple[Spread, Tensor]:
    """The spread and (T, 1, 1) area of (T, C, h, w) templates under (T, 1, h, w) weights."""
    values, weights = templates.double().transpose(0, 1), weights.double()[:, 0]
    area = weights.sum((1, 2), keepdim=True)
    sums = (values * weights).sum((2, 3), keepdim=True)
    squares = (channel_sum(values.square()) * weights).sum((1, 2), keepdim=True)
    floor = flat_energy(sums / area, 0, area)
    return Spread.of_sums(sums, squares, area, floor), area


class _Scorer:
    """Scores tiles of up to (H, W) pixels against (T, C, h, w) templates."""

    def __init__(self, templates: Tensor, masks: Tensor | None, shape: tuple[int, int]) -> None:
        weights = torch.ones_like(templates[:, :1]) if masks is None else masks
        self.size = (templates.shape[2], templates.shape[3])
        self.spread, self.area = template_spread(templates, weights)
        kernels = (templates - self.spread.mean.transpose(0, 1)) * weights
        # What rounding left of the mean would be multiplied by each window's brightness.
        kernels -= weights * (kernels.sum((2, 3), keepdim=True) / self.area[:, None])
        self.cross = Correlator(kernels, shape)
        self.masked_sum = None
        if masks is not None:  # templates often share a mask, and with it their windows' spread
            distinct, self.mask_number = masks.unique(dim=0, return_inverse=True)
            self.masked_sum = Correlator(distinct.double(), shape)

    def __call__(self, pixels: Tensor, metric: Metric) -> Tensor:
        """(B, C, H, W) pixels as (B, T, H - h + 1, W - w + 1) scores."""
        level = pixels.mean((2, 3), keepdim=True)
        offsets = pixels - level
        level, values = level.transpose(0, 1)[:, :, None], offsets.transpose(0, 1).double()
        squares = channel_sum(values.square())
        variance = squares.mean((1, 2), keepdim=True)[:, None]
        area = (
            self.area[0]
            if self.masked_sum is None
            else self.masked_sum.kernels.sum((2, 3))[..., None]
        )
        floor = flat_energy(level, variance, area)
        windows = Spread.of_sums(self._sums(values), self._sums(squares), area, floor)
        if self.masked_sum:
            windows = windows.map(lambda column: column.index_select(-3, self.mask_number))
        templates = replace(self.spread, mean=self.spread.mean[:, None] - level)
        return block_distance(self.cross(offsets), windows, templates, self.area.float(), metric)

    def _sums(self, planes: Tensor) -> Tensor:
        """Window sums of (..., H, W) planes under each mask, as (..., M or 1, H', W')."""
        if self.masked_sum is None:
            return box_sum(planes, self.size)[..., None, :, :]
        return self.masked_sum(planes.flatten(0, -3)[:, None]).unflatten(0, planes.shape[:-2])


def _tile_side(extent: int, lost: int, most: int) -> int:
    """The transform length that covers `extent` pixels at the least cost, if each tile loses
    `lost` of them to its neighbour."""
    most = max(most, 4 * lost, FFT_LENGTHS[0])
    sides = (side for side in FFT_LENGTHS if lost < side <= most)
    best = min(sides, key=lambda s: math.ceil((extent - lost) / (s - lost)) * (s + TILE_OVERHEAD))
    return min(best, extent)


def score_tiles(
    images: Tensor,
    templates: Tensor,
    masks: Tensor | None,
    metric: Metric,
    *,
    overlap: int = 0,
    batch_size: int | None = None,
) -> Iterator[ScoreTile]:
    """The score maps in pieces of bounded memory. If either side is grey, both are.

    Args:
        images: (B, C, H, W) floats.
        templates: (T, C, h, w) floats.
        masks: (T, 1, h, w) weights of the templates' pixels, none of them all 0.
        overlap: rows and columns of scores that neighbouring tiles share.
        batch_size: images per tile.
    """
    require_inside(templates.shape[2:], images.shape[2:])
    if images.shape[1] != templates.shape[1]:
        images, templates = luma(images), luma(templates)
    device, window = images.device, templates.shape[2:]
    most = math.isqrt(chunk_size(TILE_BYTES, device))
    lost = [side - 1 + overlap for side in window]
    extent = [max(side, least + 1) for side, least in zip(images.shape[2:], lost, strict=True)]
    height, width = (_tile_side(e, n, most) for e, n in zip(extent, lost, strict=True))
    grid = (extent[0] - lost[0], extent[1] - lost[1])
    pair_bytes = height * width * (PAIR_BYTES if masks is None else MASKED_PAIR_BYTES)
    group = max(MIN_TEMPLATES, chunk_size(pair_bytes, device))
    for some in chunks(len(templates), pair_bytes, device, group):
        scorer = _Scorer(templates[some], None if masks is None else masks[some], (height, width))
        image_bytes = pair_bytes * (some.stop - some.start + 2 * images.shape[1])
        for batch in chunks(len(images), image_bytes, device, batch_size):
            for rows, columns in tiles(grid, (height - lost[0], width - lost[1])):
                top, left = rows.start, columns.start
                scores = scorer(images[batch, :, top : top + height, left : left + width], metric)
                down, across = scores.shape[2:]
                place = (batch, some, slice(top, top + down), slice(left, left + across))
                yield ScoreTile(scores, place)


def template_pixels(batch: ImageBatch) -> tuple[Tensor, Tensor | None]:
    """A batch of templates as (T, C, h, w) colours and (T, 1, h, w) masks, if they have any."""
    masks = batch.mask()
    if masks is None:
        return batch.colours(), None
    if not masks.amax((1, 2, 3)).all():
        raise GpuvisError("a template's mask is empty; make it bright where the template counts")
    return batch.colours() / masks.clamp(min=1e-12), masks


def one_size(shapes: Set[tuple[int, ...]], what: str, remedy: str) -> None:
    """Refuses (H, W) shapes that differ, or none at all."""
    if not shapes:
        raise GpuvisError(f"there are no {what}; give at least one")
    if len(shapes) > 1:
        sizes = " and ".join(f"{width} x {height}" for height, width in sorted(shapes)[:2])
        raise GpuvisError(f"the {what} differ in size ({sizes}); {remedy}")


@at_float32
def match_template(
    images: ImagesLike,
    templates: ImagesLike,
    metric: Metric = "zncc",
    masks: MasksLike = None,
    device: torch.device | str | None = None,
) -> Tensor:
    """Compares each template with every window of each image.

    Args:
        images: B images of H x W pixels.
        templates: T images of h x w pixels. Where only one side has colour, both are taken as grey.
        metric: "zncc" is the correlation coefficient, 1 at best and 0 on flat windows. "ssd" and
            "zssd" are sums of squared differences of values in 0..1, so 0 at best.
        masks: weights of the templates' pixels, in place of their alpha.
        device: where to compute; by default where the images are.

    Returns:
        (B, T, H - h + 1, W - w + 1). Entry [y, x] is for the window whose top left pixel is (x, y).
    """
    checked_metric(metric)
    images, templates = Images(images), Images(templates, masks)
    first = images.sources[0] if len(images) else None
    device = checked_device(device or (first.device if isinstance(first, Tensor) else "cpu"))
    remedy = "give them one size, or use TemplateMatcher"
    scenes = list(images.batches(device, bytes_per_pixel=4))
    wanted = list(templates.batches(device, batch_size=max(1, len(templates))))
    for batches, what in ((scenes, "images"), (wanted, "templates")):
        one_size({batch.pixels.shape[2:] for batch in batches}, what, remedy)
    image, window = scenes[0].pixels.shape[2:], wanted[0].pixels.shape[2:]
    require_inside(window, image)
    shape = (len(images), len(templates), image[0] - window[0] + 1, image[1] - window[1] + 1)
    remedy = "pass fewer images at once, or use TemplateMatcher, which keeps only the hits"
    result = new_result(shape, device, remedy)
    for group in wanted:
        colours, weights = template_pixels(group)
        for batch in scenes:
            _fill(result, batch, group, score_tiles(batch.colours(), colours, weights, metric))
    return result


def _fill(result: Tensor, batch: ImageBatch, group: ImageBatch, parts: Iterator[ScoreTile]) -> None:
    """Writes tiles to the rows of their images and templates; by slices where those are runs."""
    first, last = batch.index[[0, -1]].tolist()
    in_order = last - first + 1 == len(batch) and len(group) == result.shape[1]
    for tile in parts:
        some, kinds, rows, columns = tile.place
        if in_order:
            result[first : last + 1][tile.place] = tile.scores
        else:
            result[batch.index[some, None], group.index[kinds], rows, columns] = tile.scores
