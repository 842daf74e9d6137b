"""SIFT's detector: isolated extrema of the DoG, refined to a fraction of a pixel and a level."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise, product

import torch
from torch import Tensor

from gpuvis.blocks.peaks import parabola_peak, parabola_value, running_max
from gpuvis.core.device import chunks, upload
from gpuvis.features.extrema import hessian, on_edge
from gpuvis.features.keypoints import Keypoints
from gpuvis.features.scale_space import Pyramid

BAND_BYTES = 20  # of working memory per value of the pyramid
EARLY_SHARE = 0.8  # of the contrast, which an extremum needs before it is refined
MAX_SHIFT = 1.0  # pixels or levels; a fit that moves further is not trusted
FALSE_SLANT = 0.7  # a round DoG peak has this times dx * dy / height as its mixed derivative


def dog_keypoints(pyramid: Pyramid, contrast: float, edge_ratio: float) -> tuple[Keypoints, Tensor]:
    """Upright, round keypoints and their (N,) images, in no order.

    Args:
        pyramid: the scale space.
        contrast: the least |DoG|.
        edge_ratio: the most that one principal curvature may exceed the other.
    """
    octave, (owner, level, row, column) = _extrema(pyramid, EARLY_SHARE * contrast)
    cubes = _cubes(pyramid, octave, owner, level, row, column)
    cubes *= cubes[13].sign()
    shift, response, curvatures = _fit_peaks(cubes.view(3, 3, 3, len(owner)))
    # Of neighbours that tie, the first is the extremum.
    keep = (cubes[13] > cubes[:13].amax(0)) & ~on_edge(*curvatures, edge_ratio)
    keep &= (response >= contrast) & (shift.abs().amax(0) <= MAX_SHIFT)

    facts = [(o.step, o.sigmas[0], math.log(o.sigmas[1] / o.sigmas[0])) for o in pyramid.octaves]
    step, sigma, growth = _look_up(facts, octave)
    position = torch.stack([column, row, level]) + (shift + 1)
    sigma = sigma * (growth * position[2]).exp()
    axes = sigma[:, None, None] * torch.eye(2, device=sigma.device)
    rows = keep.nonzero()[:, 0]
    return Keypoints((position[:2] * step).T, axes, response).take(rows), owner[rows]


def _extrema(pyramid: Pyramid, threshold: float) -> tuple[Tensor, list[Tensor]]:
    """Lists where |DoG| reaches the threshold and is no less than at any of its 26 neighbours.

    Returns:
        (N,) octaves, and the (N,) image, level, row and column of each one's first neighbour.
    """
    sizes = (octave.gaussians.shape for octave in pyramid.octaves)
    shapes = [(b, depth - 3, max(0, h - 2), w) for b, depth, h, w in sizes]
    starts = list(accumulate(map(math.prod, shapes), initial=0))
    # One mask for all octaves, so that the rest of the work is done once.
    mask = pyramid.atlas.new_zeros(starts[-1] // 8 + 1, 8, dtype=torch.bool)
    for own, shape, span in zip(pyramid.octaves, shapes, pairwise(starts), strict=True):
        _mark_extrema(own.gaussians, threshold, mask.view(-1)[slice(*span)].view(shape))
    index = _set_flags(mask)
    octave = sum((index >= start for start in starts[1:-1]), torch.zeros_like(index))
    facts = [(start, *shape[1:]) for start, shape in zip(starts, shapes, strict=False)]
    start, *lengths = _look_up(facts, octave)
    place = [index - start]
    for length in reversed(lengths):
        place[:1] = place[0] // length, place[0] % length
    rows = (~_repeated(mask.view(-1), facts, octave, place)).nonzero()[:, 0]
    return octave[rows], [part[rows] for part in place]


def _repeated(
    mask: Tensor, facts: Sequence[Sequence[int]], octave: Tensor, place: list[Tensor]
) -> Tensor:
    """(N,) which extrema of an octave's first level the finer octave has too, on its last two.

    A blob of the scale at which two octaves meet often peaks in both.
    """
    owner, level, row, column = place
    start, levels, height, width = _look_up(facts, (octave - 1).relu())
    steps = torch.arange(3, device=mask.device)[:, None]
    planes = owner * levels + (levels - steps[1:]).relu()
    lines = (planes * height + 2 * row)[:, None] + steps
    around = (start + lines * width + 2 * column)[:, :, None] + steps
    found = mask.index_select(0, around.clamp_(max=len(mask) - 1).view(-1)).view(18, len(owner))
    return (octave > 0) & (level == 0) & found.any(0)


def _set_flags(mask: Tensor) -> Tensor:
    """The (N,) flat places of a sparse (M, 8) mask. Eight at a time is seven times as fast."""
    group = mask.view(torch.int64).view(-1).nonzero()[:, 0]
    hit, flag = mask.index_select(0, group).nonzero().T
    return 8 * group[hit] + flag


def _mark_extrema(gaussians: Tensor, threshold: float, mask: Tensor) -> None:
    """Fills the (B, L - 3, h - 2, w) mask of an octave's (B, L, h, w) Gaussians."""
    count, depth, height, width = gaussians.shape
    row_bytes = BAND_BYTES * depth * width
    parts = chunks(count, row_bytes * height, mask.device)
    for part, band in product(parts, chunks(mask.shape[2], row_bytes, mask.device)):
        # As one long row: short rows leave much to the scalar ends of vectorized loops.
        strength = gaussians[part, :, band.start : band.stop + 2].diff(dim=1).abs_().flatten(2)
        middle = strength[:, 1:-1]
        highest = torch.maximum(strength[:, :-2], strength[:, 2:]).clamp_(min=middle)
        highest = running_max(running_max(highest, -1, step=width), -1)
        highest.clamp_(min=threshold).eq_(middle[..., width + 1 : -width - 1])
        mask[part, :, band].flatten(2)[..., :-2] = highest
    mask[..., -2:] = False  # these neighbourhoods wrap around


def _cubes(
    pyramid: Pyramid, octave: Tensor, owner: Tensor, level: Tensor, row: Tensor, column: Tensor
) -> Tensor:
    """(27, N) DoG values from each place on, by level, row and column."""
    atlas, steps = pyramid.atlas, torch.arange(4, device=octave.device)
    facts = [(int(o.gaussians.storage_offset()), o.gaussians.stride(1)) for o in pyramid.octaves]
    origin, level_stride = _look_up(facts, octave)
    first = origin + owner * atlas.stride(0) + row * atlas.stride(2) + column
    square = steps[:3, None] * atlas.stride(2) + steps[:3]
    index = (first + (level + steps[:, None]) * level_stride)[:, None] + square.view(9, 1)
    # One flat index_select is several times faster than indexing four dimensions.
    return atlas.view(-1).index_select(0, index.view(-1)).view_as(index).diff(dim=0).flatten(0, 1)


def _look_up(facts: Sequence[Sequence[float]], octave: Tensor) -> Tensor:
    """(K, N) from K facts about each octave, those of (N,) octaves."""
    return upload(torch.tensor(facts, device="cpu"), octave.device).index_select(0, octave).T


def _fit_peaks(cubes: Tensor) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor, Tensor]]:
    """Finds the peaks of (3, 3, 3, N) values by level, row and column: first in scale, then there.

    Returns:
        (3, N) the shifts in x, y and level; (N,) the heights; the curvatures xx, yy and xy.
    """
    # The peak in scale is fitted at the sub-pixel place: off a blob's centre, it is too coarse.
    x, y = parabola_peak(*cubes[1, 1]), parabola_peak(*cubes[1, :, 1])
    level = parabola_peak(*parabola_value(parabola_value(cubes.movedim(0, 2), y), x))
    plane = parabola_value(cubes, level)
    xx, yy, xy = (second[:, 0, 0] for second in hessian(plane.permute(2, 0, 1)))
    dx, dy = (plane[1, 2] - plane[1, 0]) / 2, (plane[2, 1] - plane[0, 1]) / 2
    # Seen from off its centre, even a round bump has a mixed derivative, which a quadratic would
    # take for a slant. That would move a blob by up to a tenth of a sample.
    xy = xy - FALSE_SLANT * dx * dy / plane[1, 1]
    determinant = xx * yy - xy * xy
    x, y = (xy * dy - yy * dx) / determinant, (xy * dx - xx * dy) / determinant
    return torch.stack([x, y, level]), plane[1, 1] + (dx * x + dy * y) / 2, (xx, yy, xy)
