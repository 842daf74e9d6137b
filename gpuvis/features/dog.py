"""SIFT's detector: isolated extrema of the DoG, refined to a fraction of a pixel and a level."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.device import chunks, upload
from gpuvis.features.extrema import hessian, neighbourhood_max, on_edge
from gpuvis.features.keypoints import Keypoints
from gpuvis.features.scale_space import Octave, Pyramid

BAND_BYTES = 32  # of working memory per value of the pyramid
EARLY_SHARE = 0.8  # of the contrast, which an extremum needs before it is refined
MAX_SHIFT = 1.5  # pixels or levels; a fit that moves further is not trusted
FALSE_SLANT = 0.7  # a round DoG peak has this times dx * dy / height as its mixed derivative


def dog_keypoints(pyramid: Pyramid, contrast: float, edge_ratio: float) -> tuple[Keypoints, Tensor]:
    """Upright, round keypoints and their (N,) images, in no order.

    Args:
        pyramid: the scale space.
        contrast: the least |DoG|.
        edge_ratio: the most that one principal curvature may exceed the other.
    """
    found = [_extrema(octave, EARLY_SHARE * contrast) for octave in pyramid.octaves]
    gaussians, places, owner = (torch.cat(column, -1) for column in zip(*found, strict=True))
    cubes = gaussians[9:] - gaussians[:-9]
    cubes *= cubes[13].sign()
    shift, response, curvatures = _fit_peaks(cubes.view(3, 3, 3, len(owner)))
    # Of neighbours that tie, the first is the extremum.
    keep = (cubes[13] > cubes[:13].amax(0)) & ~on_edge(*curvatures, edge_ratio)
    keep &= (response >= contrast) & (shift.abs().amax(0) <= MAX_SHIFT)

    first, position, step = pyramid.octaves[0], places[:3] + shift, places[3]
    sigma = first.sigmas[0] / first.step * step * (first.sigmas[1] / first.sigmas[0]) ** position[2]
    axes = sigma[:, None, None] * torch.eye(2, device=sigma.device)
    rows = keep.nonzero()[:, 0]
    return Keypoints((position[:2] * step).T, axes, response).take(rows), owner[rows]


def _extrema(octave: Octave, threshold: float) -> tuple[Tensor, Tensor, Tensor]:
    """Lists an octave's extrema.

    Returns:
        (36, N) the 4 x 3 x 3 Gaussians around each, by level, row and column; (4, N) its column,
        row and level, and the octave's step; (N,) its image.
    """
    gaussians = octave.gaussians
    peaks = _peak_mask(gaussians, threshold)
    corner = _unravelled(peaks.view(-1).nonzero()[:, 0], peaks.shape)
    owner, level, row, column = corner
    # One flat index_select is several times faster than indexing four dimensions.
    strides = gaussians.stride()
    span = 1 + sum((size - 1) * apart for size, apart in zip(gaussians.shape, strides, strict=True))
    start = sum(index * apart for index, apart in zip(corner, strides, strict=True))
    around = [s * strides[1] + y * strides[2] + x for s, y, x in np.ndindex(4, 3, 3)]
    index = upload(torch.tensor(around, device="cpu"), gaussians.device)[:, None] + start
    values = gaussians.as_strided((span,), (1,)).index_select(0, index.view(-1))
    places = F.pad(torch.stack([column, row, level]) + 1.0, (0, 0, 0, 1), value=octave.step)
    return values.view_as(index), places, owner


def _peak_mask(gaussians: Tensor, threshold: float) -> Tensor:
    """(B, L - 3, h - 2, w - 2): where |DoG| reaches the threshold and all its 26 neighbours."""
    count, depth, height, width = gaussians.shape
    shape = (count, depth - 3, max(0, height - 2), max(0, width - 2))
    peaks = gaussians.new_empty(shape, dtype=torch.bool)
    for band in chunks(shape[2], BAND_BYTES * count * depth * width, gaussians.device):
        strength = gaussians[:, :, band.start : band.stop + 2].diff(dim=1).abs_()
        middle = strength[:, 1:-1]
        highest = torch.maximum(strength[:, :-2], strength[:, 2:]).clamp_(min=middle)
        highest = neighbourhood_max(highest).clamp_(min=threshold)
        torch.eq(highest, middle[..., 1:-1, 1:-1], out=peaks[:, :, band])
    return peaks


def _unravelled(index: Tensor, shape: torch.Size) -> list[Tensor]:
    """As `torch.unravel_index`, without its upload of the shape."""
    parts = [index]
    for size in shape[:0:-1]:
        parts[:1] = parts[0] // size, parts[0] % size
    return parts


def _fit_peaks(cubes: Tensor) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor, Tensor]]:
    """Finds the peaks of (3, 3, 3, N) values by level, row and column: first in scale, then there.

    Returns:
        (3, N) the shifts in x, y and level; (N,) the heights; the curvatures xx, yy and xy.
    """
    slope, bend = (cubes[2] - cubes[0]) / 2, cubes[2] + cubes[0] - 2 * cubes[1]
    level = -slope[1, 1] / bend[1, 1]
    plane = cubes[1] + level * (slope + level / 2 * bend)
    xx, yy, xy = (second[:, 0, 0] for second in hessian(plane.permute(2, 0, 1)))
    dx, dy = (plane[1, 2] - plane[1, 0]) / 2, (plane[2, 1] - plane[0, 1]) / 2
    # Seen from off its centre, even a round bump has a mixed derivative, which a quadratic would
    # take for a slant. That would move a blob by up to a tenth of a sample.
    xy = xy - FALSE_SLANT * dx * dy / plane[1, 1]
    determinant = xx * yy - xy * xy
    x, y = (xy * dy - yy * dx) / determinant, (xy * dx - xx * dy) / determinant
    return torch.stack([x, y, level]), plane[1, 1] + (dx * x + dy * y) / 2, (xx, yy, xy)
