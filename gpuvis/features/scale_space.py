"""`ScaleSpace`: the Gaussian pyramid, its differences (DoG), and patches sampled from it."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.device import upload
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError
from gpuvis.features.blur import gaussian_blur
from gpuvis.features.patches import patch_points

CAMERA_SIGMA = 0.5  # pixels of blur that an input is taken to have
SMALLEST_SIDE = 12  # pixels; a smaller octave is built only on request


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
        atlas: (B, 1, rows, columns) all levels, one below the other, so that one call samples any.
        places: (S, 5) sigma, step, top row, last column and last row of the levels to sample.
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
        sigmas = self.places[:, 0]
        level = torch.bucketize(sigma.contiguous(), (sigmas[1:] * sigmas[:-1]).sqrt())
        _, step, top, right, bottom = self.places[level, :, None].unbind(-2)
        frames = torch.cat([axes, xy[..., None]], -1) / step[..., None]
        x, y = (frames @ patch_points(size, xy.device)).unbind(-2)
        x.clamp_(min=0).clamp_(max=right)
        y.clamp_(min=0).clamp_(max=bottom).add_(top)
        rows, columns = self.atlas.shape[-2:]
        grid = torch.stack([x.mul_(2 / (columns - 1)), y.mul_(2 / (rows - 1))], -1).sub_(1)
        return F.grid_sample(self.atlas, grid, align_corners=True).view(*sigma.shape, size, size)


class ScaleSpace(Stage):
    """Builds Gaussian pyramids. Level i of octave o has a blur of `sigma * 2 ** (o + i / levels)`.

    An octave has `levels + 3` Gaussians, so that `levels` of its differences have a neighbour on
    each side.

    Args:
        octaves: how many; None goes on until the image is about 12 pixels.
        levels: steps of scale per octave. More finds more extrema, and takes longer.
        sigma: the blur at an octave's start, in its own pixels.
        upsample: start with an octave of twice the resolution, at four times the cost.
        finer_levels: levels that the first octave adds below `sigma`. They find small features as
            `upsample` does, at a fraction of its cost.
    """

    def __init__(
        self,
        octaves: int | None = None,
        levels: int = 3,
        sigma: float = 1.6,
        upsample: bool = False,
        finer_levels: int = 0,
    ) -> None:
        super().__init__()
        if levels < 1 or sigma <= 0 or finer_levels < 0 or (octaves is not None and octaves < 1):
            raise GpuvisError(
                f"octaves={octaves}, levels={levels}, sigma={sigma}, finer_levels={finer_levels}: "
                "the first three must be positive, the last 0 or more"
            )
        self.octaves, self.levels, self.sigma = octaves, levels, sigma
        self.upsample, self.finer_levels = upsample, finer_levels

    def forward(self, grey: Tensor) -> Pyramid:
        """The pyramid of (B, 1, H, W) float32 images."""
        image, blur = grey.to(self.device)[:, 0], CAMERA_SIGMA
        if self.upsample:
            size = [2 * side - 1 for side in grey.shape[-2:]]
            image = F.interpolate(image[:, None], size, mode="bilinear", align_corners=True)[:, 0]
        pyramid = self._empty_pyramid(*image.shape)
        for octave in pyramid.octaves:
            for level, sigma in zip(octave.gaussians.unbind(1), octave.sigmas, strict=True):
                missing = math.sqrt(max(0, sigma**2 - blur**2)) / octave.step
                image, blur = level.copy_(gaussian_blur(image, missing)), max(blur, sigma)
            image, blur = octave.gaussians[:, -3, ::2, ::2], octave.sigmas[-3]
        return pyramid

    def _empty_pyramid(self, count: int, height: int, width: int) -> Pyramid:
        total = self.octaves or 1 + max(0, int(math.log2(min(height, width) / SMALLEST_SIDE)))
        numbers = [range(0 if o else -self.finer_levels, self.levels + 3) for o in range(total)]
        rows = sum(len(levels) * math.ceil(height / 2**o) for o, levels in enumerate(numbers))
        # Zeros, since sampling at a level's border touches its neighbours with a weight near 0.
        atlas = torch.zeros(count, 1, rows, max(2, width), device=self.device)
        octaves, places, top = [], [], 0
        for o, levels in enumerate(numbers):
            h, w, step = (
                math.ceil(height / 2**o),
                math.ceil(width / 2**o),
                2.0 ** (o - self.upsample),
            )
            sigmas = tuple(self.sigma * step * 2 ** (level / self.levels) for level in levels)
            gaussians = atlas[:, 0, top : top + len(levels) * h, :w].unflatten(1, (-1, h))
            octaves.append(Octave(gaussians, sigmas, step))
            # Neighbouring octaves share three blurs; each is sampled from one of them.
            sampled = range(1 if o else 0, len(levels) - (2 if o < total - 1 else 0))
            places += [(sigmas[i], step, top + i * h, w - 1, h - 1) for i in sampled]
            top += len(levels) * h
        table = torch.tensor(places, dtype=torch.float32, device="cpu")
        return Pyramid(tuple(octaves), atlas, upload(table, self.device))
