"""`ScaleSpace`: the Gaussian pyramid, its differences (DoG), and patches sampled from it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.device import at_float32, chunks, constant, upload
from gpuvis.core.memory import recycled_empty
from gpuvis.core.ragged import segment_rank
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError
from gpuvis.features.blur import blur_in_steps
from gpuvis.features.patches import patch_points
from gpuvis.learn.points import checked_count

CAMERA_SIGMA = 0.5  # pixels of blur that an input is taken to have
SMALLEST_SIDE = 12  # pixels; a smaller octave is built only on request
SAMPLE_BYTES = 64  # of working memory per sample of a patch
INSET = 0.01  # pixels that samples keep from a level's border, lest rounding reach the next level
SHARES = 8  # grid_sample gives a CPU thread one image, so a single image is repeated this often


@dataclass(frozen=True, eq=False, repr=False)
class Octave:
    """The levels of one resolution.

    Attributes:
        gaussians: (B, L, h, w).
        sigmas: each level's blur, in input pixels.
        step: input pixels per pixel. Pixel (x, y) lies at (step * x, step * y) in the input.
    """

    gaussians: Tensor
    sigmas: tuple[float, ...]
    step: float

    def dog(self) -> Tensor:
        """(B, L - 1, h, w) differences of Gaussians. Level i is gaussians i + 1 minus i."""
        return self.gaussians[:, 1:] - self.gaussians[:, :-1]


@dataclass(frozen=True, eq=False, repr=False)
class Pyramid:
    """The scale space of B images.

    Attributes:
        octaves: finest first; views into `atlas`.
        atlas: (B, 1, rows, columns) all levels, so that one call samples any.
        places: (S, 9) for each level to sample, its sigma and four (x, y) pairs in the atlas's
            -1..1 coordinates: the length of an input pixel, the first pixel, and the bounds.
    """

    octaves: tuple[Octave, ...]
    atlas: Tensor
    places: Tensor

    def __repr__(self) -> str:
        return f"Pyramid({', '.join(str(tuple(o.gaussians.shape)) for o in self.octaves)})"

    def patches(self, xy: Tensor, axes: Tensor, sigma: Tensor, size: int) -> Tensor:
        """Samples square patches bilinearly, with no host sync. The border repeats outwards.

        Args:
            xy: (B, N, 2) centres, in input pixels.
            axes: (B, N, 2, 2). The columns lead from the centre to the last sample of the middle
                row and of the middle column; see `oriented_axes`.
            sigma: (B, N) the wanted blur in input pixels, which picks the nearest level.
            size: samples along a side.

        Returns:
            (B, N, size, size).
        """
        return _sample(self.atlas, self._frames(xy, axes, sigma), size)

    def packed_patches(
        self, owner: Tensor, xy: Tensor, axes: Tensor, sigma: Tensor, size: int
    ) -> Tensor:
        """As `patches`, for N packed rows of the (N,) ascending images `owner`: (N, size, size)."""
        patches = xy.new_empty(len(xy), size, size)
        if not len(xy):
            return patches
        frames, rank = self._frames(xy, axes, sigma), segment_rank(owner)
        first = torch.searchsorted(owner, torch.arange(len(self.atlas) + 1, device=xy.device))
        starts = first.tolist()
        counts = [stop - start for start, stop in pairwise(starts)]
        for part in chunks(len(counts), SAMPLE_BYTES * size**2 * max(counts), xy.device):
            # Every image samples as many rows as the fullest; the surplus is then left out.
            slots = SHARES * math.ceil(max(counts[part]) / SHARES)
            padded = first[part, None] + torch.arange(slots, device=xy.device)
            sampled = _sample(self.atlas[part], frames[padded.clamp_(max=len(xy) - 1)], size)
            rows = slice(starts[part.start], starts[part.stop])
            wanted = (owner[rows] - part.start) * slots + rank[rows]
            torch.index_select(sampled.flatten(0, 1), 0, wanted, out=patches[rows])
        return patches

    def _frames(self, xy: Tensor, axes: Tensor, sigma: Tensor) -> Tensor:
        """(..., 2, 5) for the atlas's x and y: the patch's affine map, and its level's bounds."""
        sigmas = self.places[:, 0]
        level = torch.bucketize(sigma.contiguous(), (sigmas[1:] * sigmas[:-1]).sqrt())
        scale, origin, first, last = self.places[:, 1:].unflatten(1, (4, 2, 1))[level].unbind(-3)
        return torch.cat([axes * scale, origin.addcmul(xy[..., None], scale), first, last], -1)


@at_float32
def _sample(atlas: Tensor, frames: Tensor, size: int) -> Tensor:
    """The (B, N, size, size) patches of (B, N, 2, 5) frames."""
    count, slots = frames.shape[:2]
    maps, first, last = frames.movedim(2, 0).contiguous().split([3, 1, 1], -1)
    grid = (maps @ patch_points(size, atlas.device)).clamp_(min=first).clamp_(max=last)
    if count == 1 and slots % SHARES == 0:
        atlas = atlas.expand(SHARES, -1, -1, -1)
    grid = grid.view(2, len(atlas), 1, grid[0].numel() // max(1, len(atlas))).movedim(0, -1)
    return F.grid_sample(atlas, grid, align_corners=False).view(count, slots, size, size)


class ScaleSpace(Stage):
    """Builds Gaussian pyramids. Level i of octave o has a blur of `sigma * 2 ** (o + i / levels)`.

    An octave has `levels + 3` Gaussians, so that `levels` of its differences have a neighbour on
    each side.

    Args:
        octaves: how many; None goes on until the image is about 12 pixels.
        levels: steps of scale per octave. More finds more extrema, and takes longer.
        sigma: the blur at an octave's start, in its own pixels.
        upsample: start with an octave of twice the resolution, at four times the cost.
        skipped_levels: how many of the finest levels to leave out, which take the most time.
    """

    def __init__(
        self,
        octaves: int | None = None,
        levels: int = 3,
        sigma: float = 1.6,
        upsample: bool = False,
        skipped_levels: int = 0,
    ) -> None:
        super().__init__()
        self.octaves = None if octaves is None else checked_count("octaves", octaves)
        self.levels, self.sigma, self.upsample = checked_count("levels", levels), sigma, upsample
        self.skipped_levels = checked_count("skipped_levels", skipped_levels, 0)
        if skipped_levels >= levels:
            raise GpuvisError(f"skipped_levels is {skipped_levels}; use fewer than {levels}")
        if not sigma >= CAMERA_SIGMA * (1 + upsample):
            raise GpuvisError(
                f"sigma is {sigma}, less than the blur that an image comes with; "
                f"use {CAMERA_SIGMA * (1 + upsample)} or more"
            )

    def forward(self, grey: Tensor) -> Pyramid:
        """The pyramid of (B, 1, H, W) float32 images."""
        image, blur = grey.to(self.device)[:, 0], CAMERA_SIGMA
        if self.upsample:
            size = [2 * side - 1 for side in grey.shape[-2:]]
            image = F.interpolate(image[:, None], size, mode="bilinear", align_corners=True)[:, 0]
        pyramid = self._empty_pyramid(*image.shape)
        for octave in pyramid.octaves:
            steps = pairwise((blur, *octave.sigmas))
            added = tuple(math.sqrt(high**2 - low**2) / octave.step for low, high in steps)
            blur_in_steps(image, added, octave.gaussians)
            # The level of twice the first blur starts the next octave, and needs no more.
            image, blur = octave.gaussians[:, -3, ::2, ::2], octave.sigmas[-3]
        return pyramid

    def _empty_pyramid(self, count: int, height: int, width: int) -> Pyramid:
        total = self.octaves or 1 + max(0, int(math.log2(min(height, width) / SMALLEST_SIDE)))
        steps = tuple(2.0 ** (o - self.upsample) for o in range(total))
        levels = [range(0 if o else self.skipped_levels, self.levels + 3) for o in range(total)]
        sigmas = tuple(
            tuple(self.sigma * step * 2 ** (level / self.levels) for level in own)
            for step, own in zip(steps, levels, strict=True)
        )
        boxes, shape, places = _atlas_plan(sigmas, steps, height, width, self.device)
        atlas = recycled_empty((count, 1, *shape), self.device)
        # Sampling a level of a single row or column touches the gaps, so they must be finite.
        atlas[:, :, boxes[0][0].stop :], atlas[..., width:] = 0, 0
        octaves = tuple(
            Octave(atlas[:, 0, *box].unflatten(1, (len(own), -1)), own, step)
            for box, own, step in zip(boxes, sigmas, steps, strict=True)
        )
        return Pyramid(octaves, atlas, places)


@constant
def _atlas_plan(
    sigmas: tuple[tuple[float, ...], ...],
    steps: tuple[float, ...],
    height: int,
    width: int,
    device: torch.device,
) -> tuple[list[tuple[slice, slice]], tuple[int, int], Tensor]:
    """For octaves with these `sigmas` and `steps`: their `_layout`, its shape, and its `places`."""
    boxes, places = _layout(map(len, sigmas), height, width), []
    rows, columns = (max(box[axis].stop for box in boxes) for axis in (0, 1))
    for o, (own, step, (down, across)) in enumerate(zip(sigmas, steps, boxes, strict=True)):
        h, w = (down.stop - down.start) // len(own), across.stop - across.start
        # Neighbouring octaves share three blurs; each is sampled from one of them.
        for i in range(1 if o else 0, len(own) - (2 if o < len(steps) - 1 else 0)):
            x, y = across.start + 0.5, down.start + i * h + 0.5
            bounds = (x + INSET, y + INSET, x + w - 1 - INSET, y + h - 1 - INSET)
            places.append((own[i], 1 / step, 1 / step, x, y, *bounds))
    table = torch.tensor(places, dtype=torch.float32, device="cpu")
    table[:, 1::2] *= 2 / columns
    table[:, 2::2] *= 2 / rows
    table[:, 3:] -= 1
    return boxes, (rows, columns), upload(table, device)


def _layout(depths: Iterable[int], height: int, width: int) -> list[tuple[slice, slice]]:
    """The rows and columns in the atlas of octaves with so many levels.

    Levels go one below the other. So do octaves, but that the third starts beside the second.
    """
    boxes, left, top = [], 0, 0
    for octave, depth in enumerate(depths):
        boxes.append((slice(top, top + depth * height), slice(left, left + width)))
        left, top = (width, top) if octave == 1 else (left, top + depth * height)
        height, width = (height + 1) // 2, (width + 1) // 2
    return boxes
