"""The coarse search: the cells of an image in which a template may reach its threshold.

Images and templates are reduced, and neighbouring angles are tried as one. The correlation that a
match can lose by that is estimated for each template, and the threshold lowered by as much. A
template that loses too much, such as a small or finely textured one, has no coarse search.

A match's residual is 1 - correlation ** 2, the share of its variance that the template does not
explain. Its slip is the difference between its angle and the one that is tried for it.
"""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn import functional

from gpuvis.blocks.peaks import parabola_peak
from gpuvis.blocks.scores import paired_scores, score_tiles, template_spread
from gpuvis.blocks.views import extent, sampled, turned_grid, unpacked
from gpuvis.blocks.windows import box_sum
from gpuvis.core.table import Table

CELL = 8  # pixels along the side of a cell; no image is reduced by more than this
LEAST_SIDE = 10  # reduced pixels along a template's shorter side
LEAST_THRESHOLD = 0.45  # a lower coarse threshold would rule out too little of a picture
LEAST_RESIDUAL = 0.2  # assumed even at a threshold of 1, since the losses are only estimated
# The largest slip, as reduced pixels by which a template's corner moves. Larger ones merge more
# angles; the first that keeps the threshold above `LEAST_THRESHOLD` is taken.
SLIPS = (1.0, 0.6)
SLIP_ALLOWANCE = 0.5  # share of the worst loss by slip that is counted; higher keeps more cells
FEW_CELLS = 8  # up to this many go straight to full resolution
HALF_DIAGONAL = 0.5  # squared, of a pixel: the furthest that a match lies from the nearest one
COVERED = 0.99  # of a reduced pixel, from which it counts as part of the template


@dataclass(frozen=True, eq=False, repr=False)
class Cells(Table):
    """Squares of `CELL` pixels in which a template's centre may lie. Each column is (N,)."""

    image: Tensor
    template: Tensor
    angle: Tensor
    row: Tensor
    column: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class _Bounds(Table):
    """What the reduced correlation of a match reaches. Each column is (V, 1, 1).

    Attributes:
        aligned: at its very place and angle.
        sampled: at the nearest pixel and tried angle.
        by_place, by_angle: the most that it rises from there between the pixels, and between the
            angles, as shares of the scores' curvature.
    """

    aligned: Tensor
    sampled: Tensor
    by_place: Tensor
    by_angle: Tensor

    def reached(self, scores: Tensor) -> Tensor:
        """(4, N) the image, view, row and column of possible matches in (B, V, h, w) scores.

        The outermost rows and columns are only neighbours, and are not counted.
        """
        # Few rows have a match, and finding those first is several times as fast.
        inner = scores[..., 1:-1, 1:-1]
        lines = (inner.amax(3) >= self.sampled[..., 0]).nonzero().T
        line, x = (inner[*lines] >= self.sampled[lines[1], 0]).nonzero().T
        image, view, y = lines[:, line]
        steps = torch.arange(3, device=x.device)[:, None]
        crossing = scores[image, view, y + 1, x + steps], scores[image, view, y + steps, x + 1]
        before, middle, after = torch.stack(crossing, 1)
        between = parabola_peak(before, middle, after).square_().mul_(4).clamp_(max=1)
        own = self.take(view).map(torch.flatten)
        rise = (2 * middle - before - after).relu_() * (own.by_place * between + own.by_angle)
        return torch.stack([image, view, y, x])[:, middle[0] + rise.sum(0) >= own.aligned]


@dataclass(frozen=True, eq=False)
class _Level:
    """T templates at 1 / `factor` of the images' resolution, at G angles that stand for all A.

    Attributes:
        group: (A,) which of the G `angles` is tried for each, or -1 if none.
        values, masks: (T * G, C, h, w) and (T * G, 1, h, w), with odd sides.
        bounds: (T * G, 1, 1).
    """

    factor: int
    angles: int
    group: Tensor
    values: Tensor
    masks: Tensor
    bounds: _Bounds


def promising_cells(
    planes: Tensor, layers: Tensor, angles: Sequence[float], scale: float, residual: Tensor
) -> Cells | None:
    """The cells that are worth a search at full resolution, or None if all are.

    Args:
        planes: (B, C, H, W) images.
        layers: (T, C + 1, h, w) premultiplied templates.
        residual: (T,) the largest that a match may have.
    """
    cells, factor, residual = None, CELL, residual.clamp(min=LEAST_RESIDUAL)
    while factor > 1 and (cells is None or len(cells) > FEW_CELLS):
        live = set(angles if cells is None else (angles[n] for n in cells.angle.unique().tolist()))
        if level := _level(layers, angles, live, scale, residual, factor):
            small = _reduced(planes, factor)
            cells = _everywhere(small, level) if cells is None else _narrowed(small, level, cells)
        factor //= 2
    return cells


def _reduced(planes: Tensor, factor: int) -> Tensor:
    """(B, C, H, W) images with a pixel for each square of `factor`, through a triangle filter."""
    margins = (0, -planes.shape[3] % factor, 0, -planes.shape[2] % factor)
    whole = functional.pad(planes, margins, "replicate") if any(margins) else planes
    size = [side // factor for side in whole.shape[2:]]
    return functional.interpolate(whole, size, mode="bilinear", antialias=True)


def _grouped(angles: Set[float], span: float) -> list[list[float]]:
    """The angles in ascending groups, none of which spans more than `span`."""
    groups: list[list[float]] = []
    for angle in sorted(angles):
        if not groups or angle - groups[-1][0] > span:
            groups.append([])
        groups[-1].append(angle)
    return groups


def _level(
    layers: Tensor,
    angles: Sequence[float],
    live: Set[float],
    scale: float,
    residual: Tensor,
    factor: int,
) -> _Level | None:
    """The templates at one resolution and the `live` angles; None if one loses too much there."""
    size, step = layers.shape[2:], factor / scale
    if min(size) < LEAST_SIDE * step:
        return None
    # Two box filters are the triangle with which the images are reduced.
    box = (side := max(1, round(step)), side)
    blurred = box_sum(box_sum(functional.pad(layers, [2 * side - 2] * 4), box), box) / side**4

    def views(
        turns: Sequence[float], slip: float, shifts: Tensor | float = 0
    ) -> tuple[Tensor, Tensor]:
        """Reduced layers, and masks of the pixels that stay on the template despite the slip."""
        spans = zip(*(extent(size, turn, 1 / step) for turn in turns), strict=True)
        canvas = [(max(span) - 2) | 1 for span in spans]  # the rim would mix in background

        def grid(offset: float) -> Tensor:
            return turned_grid(
                blurred.shape[2:], layers.new_tensor(turns) + offset, 1 / step, canvas
            )

        seen = sampled(blurred, grid(0) + shifts)
        alphas = [sampled(blurred[:, -1:], grid(way * slip / 2)) for way in (-1, 1) if slip]
        covered = reduce(torch.minimum, alphas, seen[:, -1:]) >= COVERED
        return seen, covered.float().clamp_(min=1e-12)

    # A copy lies up to half a reduced pixel off along each axis, and is turned by up to `slip`.
    x, y = step / blurred.shape[3], step / blurred.shape[2]
    shifts = layers.new_tensor([(0, 0), (x, y), (x, -y), (-x, y), (-x, -y)])[:, None, None]
    radius = math.hypot(*size) / 2 / step
    for most in SLIPS:
        groups = _grouped(live, 2 * most / radius)
        slip = max(group[-1] - group[0] for group in groups) / 2
        turns = [0, slip, slip, -slip, -slip]
        copies, masks = (v.unflatten(0, (len(layers), -1)) for v in views(turns, slip, shifts))
        bounds = _bounds(
            layers, copies, masks[:, 0], residual, HALF_DIAGONAL + (slip * radius) ** 2 / 3
        )
        if bounds.sampled.amin() >= LEAST_THRESHOLD:
            number = {angle: n for n, group in enumerate(groups) for angle in group}
            numbers = torch.tensor(
                [number.get(angle, -1) for angle in angles], device=layers.device
            )
            seen, masks = views([(group[0] + group[-1]) / 2 for group in groups], slip)
            bounds = bounds.map(partial(torch.repeat_interleave, repeats=len(groups), dim=0))
            return _Level(factor, len(groups), numbers, seen[:, :-1], masks, bounds)
        if not slip:
            break
    return None


def _bounds(
    layers: Tensor, copies: Tensor, masks: Tensor, residual: Tensor, offset: float
) -> _Bounds:
    """The bounds of (T, C + 1, h, w) templates; NaN where a match may keep no correlation at all.

    Args:
        copies: (T, 1 + K, C + 1, ., .) each one reduced: in place, and then misaligned.
        masks: (T, 1, ., .) the reduced pixels that count.
        residual: (T,) see `promising_cells`.
        offset: the mean squared distance, in reduced pixels, by which they are misaligned.
    """
    small, small_area = template_spread(copies[:, 0, :-1], masks)
    full, area = template_spread(*unpacked(layers))
    kept = (small.energy / full.energy * (area / small_area).float()).clamp_(max=1)
    kept *= small_area >= LEAST_SIDE**2 / 4  # a thin mask leaves next to no pixels
    # At worst, all of a match's residual falls on the share of the variance that is kept.
    aligned = (1 - residual[:, None, None] / kept).sqrt()

    # The background that a misaligned copy lets in may be black or white.
    on_black, alpha = copies[:, :, :-1], copies[:, :, -1:]
    seen, weights = torch.cat([on_black, on_black + 1 - alpha], 1), masks[:, None]
    mean = (seen * weights).sum((3, 4), keepdim=True) / weights.sum((3, 4), keepdim=True)
    unit = functional.normalize(((seen - mean) * weights).flatten(2), dim=2)
    share = (unit * unit[:, :1]).sum(2).amin(1).clamp_(max=0.999)[:, None, None]
    # The curvature, half a pixel from its top, of a Gaussian peak that falls to that share.
    curvature = 2 * share * (1 - share ** (2 / offset))
    rise, by_place = (1 - share) / curvature, HALF_DIAGONAL / offset
    return _Bounds(
        aligned, aligned * share, rise * by_place, rise * (1 - by_place) * SLIP_ALLOWANCE
    )


def _everywhere(small: Tensor, level: _Level) -> Cells:
    """The cells of (B, C, H, W) reduced images in which a template may match."""
    down, across = (side // 2 + 1 for side in level.values.shape[2:])
    padded = functional.pad(small, (across, across, down, down), "replicate")
    side = CELL // level.factor
    grid = [math.ceil(length / side) for length in small.shape[2:]]
    marks = small.new_zeros(len(small), len(level.values), *grid, dtype=torch.bool)
    for tile in score_tiles(padded, level.values, level.masks, "zncc", overlap=2, rough=True):
        batch, some, rows, columns = tile.place
        image, view, y, x = level.bounds.take(some).reached(tile.scores)
        row, column = (y + rows.start) // side, (x + columns.start) // side
        marks[image + batch.start, view + some.start, row, column] = True
    marks = marks.unflatten(1, (-1, level.angles))[:, :, level.group]
    return Cells(*(marks & (level.group >= 0)[:, None, None]).nonzero().T)


def _narrowed(small: Tensor, level: _Level, cells: Cells) -> Cells:
    """Those of the cells in which a template may still match at a finer level."""
    side, (height, width) = CELL // level.factor, level.values.shape[2:]
    view = cells.template * level.angles + level.group[cells.angle]
    key = (view * len(small) + cells.image) * small.shape[2] + cells.row
    distinct, job = (key * small.shape[3] + cells.column).unique(return_inverse=True)
    if len(distinct) * (height + side) * (width + side) > small[:, 0].numel() * len(level.values):
        return _everywhere(small, level)
    first = torch.empty_like(distinct).scatter_(0, job, torch.arange(len(job), device=job.device))
    own, view = cells.take(first), view[first]
    jobs = own.image, view, own.row * side - height // 2 - 1, own.column * side - width // 2 - 1
    kept = torch.zeros_like(view, dtype=torch.bool)
    for some, scores in paired_scores(
        small, level.values, level.masks, "zncc", jobs, side + 2, True
    ):
        kept[some.start + level.bounds.take(view[some]).reached(scores[None])[1]] = True
    return cells.take(kept[job])
