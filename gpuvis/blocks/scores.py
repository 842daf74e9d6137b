"""Score maps: a block distance between each template and every window of each image."""

import math
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from gpuvis.blocks.cross import FFT_LENGTHS, Correlator, fft_length
from gpuvis.blocks.windows import (
    Spread,
    block_distance,
    box_sum,
    channel_sum,
    crops,
    flat_energy,
    require_inside,
    tiles,
)
from gpuvis.core.device import at_float32, checked_device, chunk_size, chunks
from gpuvis.core.images import ImageBatch, Images, ImagesLike, MasksLike, luma
from gpuvis.core.memory import new_result
from gpuvis.errors import GpuvisError
from gpuvis.learn.distances import Metric, checked_metric

# Working memory per pixel of a tile.
PAIR_BYTES, MASKED_PAIR_BYTES = 12, 56  # for one image and one template
IMAGE_BYTES, CHANNEL_BYTES = 32, 28  # for one image and each of its channels: sums and spectra
SPECTRUM_BYTES = 4  # for each channel of a template
ROUGH_PAIR_BYTES, ROUGH_TEMPLATES = 24, 36  # likewise with float32 sums; templates in a chunk
PAIRED_BYTES, ROUGH_PAIRED_BYTES = 160, 48  # per value of a window that has a template of its own
CPU_OVERDRAFT = 2  # times its chunk; a CPU gains more from larger tiles than its cache loses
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
    """Scores tiles of up to (H, W) pixels against (T, C, h, w) templates; see `score_tiles`."""

    def __init__(
        self, templates: Tensor, masks: Tensor | None, shape: tuple[int, int], rough: bool
    ) -> None:
        weights = torch.ones_like(templates[:, :1]) if masks is None else masks
        self.size = (templates.shape[2], templates.shape[3])
        self.dtype = torch.float32 if rough else torch.float64
        self.spread, area = template_spread(templates, weights)
        self.area = area.to(self.dtype)
        kernels = (templates - self.spread.mean.transpose(0, 1)) * weights
        # What rounding left of the mean would be multiplied by each window's brightness.
        kernels -= weights * (kernels.sum((2, 3), keepdim=True) / area[:, None])
        self.cross = Correlator(kernels, shape)
        self.masked_sum = None
        if masks is not None:  # templates often share a mask, and with it their windows' spread
            distinct, self.mask_number = masks.unique(dim=0, return_inverse=True)
            self.masked_sum = Correlator(distinct.to(self.dtype), shape)

    def __call__(self, pixels: Tensor, metric: Metric, template: Tensor | None = None) -> Tensor:
        """(B, C, H, W) pixels as (B, T, H - h + 1, W - w + 1) scores.

        With the (B,) number of a `template` for each image, T is 1.
        """
        level = pixels.mean((2, 3), keepdim=True)
        offsets = pixels - level
        level = level.transpose(0, 1)[:, :, None]
        windows = self._windows(offsets, level, template)
        if template is None:
            spread, area = self.spread.map(lambda column: column.unsqueeze(-4)), self.area
        else:
            spread = self.spread.map(lambda column: column[..., template, None, :, :])
            area = self.area[template, None]
        templates = replace(spread, mean=spread.mean - level)
        cross = self.cross(offsets, template)
        return block_distance(cross, windows, templates, area.float(), metric)

    def _windows(self, offsets: Tensor, level: Tensor, template: Tensor | None) -> Spread:
        """The (B, T or 1, H', W') spread of the windows in (B, C, H, W) offsets from a level."""
        values = offsets.transpose(0, 1).to(self.dtype)
        squares = channel_sum(values.square())
        variance = squares.mean((1, 2), keepdim=True)[:, None]
        if self.masked_sum is None:
            sums, squares = (
                box_sum(planes, self.size).unsqueeze(-3) for planes in (values, squares)
            )
            area = self.area[0]
        else:
            if template is None:
                mask, area = None, self.masked_sum.kernels.sum((2, 3))[..., None]
            else:
                mask, area = self.mask_number[template], self.area[template, None]
            sums = torch.stack([self.masked_sum(plane[:, None], mask) for plane in values])
            squares = self.masked_sum(squares[:, None], mask)
        windows = Spread.of_sums(sums, squares, area, flat_energy(level, variance, area))
        if self.masked_sum is None or template is not None:
            return windows
        return windows.map(lambda column: column.index_select(-3, self.mask_number))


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
    rough: bool = False,
    batch_size: int | None = None,
) -> Iterator[ScoreTile]:
    """The score maps in pieces of bounded memory. If either side is grey, both are.

    Args:
        images: (B, C, H, W) floats.
        templates: (T, C, h, w) floats.
        masks: (T, 1, h, w) weights of the templates' pixels, none of them all 0.
        overlap: rows and columns of scores that neighbouring tiles share.
        rough: sum the windows in float32, which is faster, and rounds where they are almost flat.
        batch_size: images per tile.
    """
    require_inside(templates.shape[2:], images.shape[2:])
    if images.shape[1] != templates.shape[1]:
        images, templates = luma(images), luma(templates)
    device, window = images.device, templates.shape[2:]
    pair_bytes, planned = PAIR_BYTES if masks is None else MASKED_PAIR_BYTES, MIN_TEMPLATES
    if rough:  # for small templates at many angles, of which several share a mask
        pair_bytes, planned = ROUGH_PAIR_BYTES, max(planned, min(len(templates), ROUGH_TEMPLATES))
    pair_bytes += SPECTRUM_BYTES * images.shape[1]
    own_bytes = IMAGE_BYTES + CHANNEL_BYTES * images.shape[1]
    if images.is_cpu:
        pair_bytes, own_bytes = pair_bytes // CPU_OVERDRAFT, own_bytes // CPU_OVERDRAFT
    most = math.isqrt(chunk_size(own_bytes + planned * pair_bytes, device))
    lost = [side - 1 + overlap for side in window]
    extent = [max(side, least + 1) for side, least in zip(images.shape[2:], lost, strict=True)]
    height, width = (_tile_side(e, n, most) for e, n in zip(extent, lost, strict=True))
    grid, area = (extent[0] - lost[0], extent[1] - lost[1]), fft_length(height) * fft_length(width)
    # A large template makes a tile larger than planned. Only a CPU's cache may overflow then.
    room = (chunk_size(area, device) - own_bytes) // pair_bytes
    group = max(MIN_TEMPLATES if images.is_cpu else 1, room)
    for some in chunks(len(templates), area * pair_bytes, device, group):
        scorer = _Scorer(
            templates[some], None if masks is None else masks[some], (height, width), rough
        )
        image_bytes = area * (own_bytes + pair_bytes * (some.stop - some.start))
        for batch in chunks(len(images), image_bytes, device, batch_size):
            for rows, columns in tiles(grid, (height - lost[0], width - lost[1])):
                top, left = rows.start, columns.start
                scores = scorer(images[batch, :, top : top + height, left : left + width], metric)
                down, across = scores.shape[2:]
                place = (batch, some, slice(top, top + down), slice(left, left + across))
                yield ScoreTile(scores, place)


def paired_scores(
    images: Tensor,
    templates: Tensor,
    masks: Tensor | None,
    metric: Metric,
    jobs: tuple[Tensor, Tensor, Tensor, Tensor],
    side: int,
    rough: bool = False,
) -> Iterator[tuple[slice, Tensor]]:
    """Small squares of the score maps, each of one image and one template, in chunks.

    Args:
        images, templates, masks, rough: as for `score_tiles`, with the same channels.
        jobs: each square's (N,) image, template, first row and first column. It may leave the map.

    Yields:
        Some of the jobs, and their (n, side, side) scores.
    """
    image, template, top, left = jobs
    height, width = (length + side - 1 for length in templates.shape[2:])
    each = height * width * images.shape[1] * (ROUGH_PAIRED_BYTES if rough else PAIRED_BYTES)
    # One margin for all windows that leave the images, in which the edges repeat.
    overhang = -top, -left, top + height - images.shape[2], left + width - images.shape[3]
    if margin := int(torch.stack(overhang).amax().relu()):
        images = functional.pad(images, [margin] * 4, "replicate")
    used, number = template.unique(return_inverse=True)
    scorer = _Scorer(
        templates[used], None if masks is None else masks[used], (height, width), rough
    )
    for some in chunks(len(image), each, images.device):
        pixels = crops(
            images, image[some], top[some] + margin, left[some] + margin, (height, width)
        )
        if rough:  # convolutions take the jobs as channels, and want those last
            pixels = pixels.flatten(0, 1).flatten(1).T.contiguous().T.view(pixels.shape)
        yield some, scorer(pixels, metric, number[some])[:, 0]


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
