"""`RegionDetector`: dense, oriented DoG regions. Unlike SIFT, it keeps those on edges."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.images import Images, ImagesLike
from gpuvis.core.ragged import Ragged
from gpuvis.core.stage import Stage
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError
from gpuvis.features.extrema import hessian, on_edge
from gpuvis.features.orientation import dominant_orientation
from gpuvis.features.patches import oriented_axes
from gpuvis.features.scale_space import Octave, ScaleSpace
from gpuvis.io.decode import ImageLike
from gpuvis.learn.points import checked_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PEAKS = ("ridges", "extrema")
BYTES_PER_PIXEL = 100  # working memory
SMALLEST_SIDE = 3  # pixels; a peak needs its neighbours
FLAT = 1e-4  # least norm of a patch, in grey values
TIE_BREAK = 1e-18  # per candidate; far below float32's step at any useful contrast


@dataclass(frozen=True, eq=False, repr=False)
class Regions(Table):
    """Oriented regions, strongest first.

    Attributes:
        xy: (N, 2) centres.
        radius: (N,) half the side.
        angle: (N,) radians from x towards y, in which the region mostly gets brighter.
        edge: (N,) bool, whether the centre lies on an edge.
        strength: (N,) the absolute DoG response.
        patches: (N, P, P) grey values turned to the region's direction, of mean 0 and norm 1.
    """

    xy: Tensor
    radius: Tensor
    angle: Tensor
    edge: Tensor
    strength: Tensor
    patches: Tensor

    def plot(self, image: ImageLike) -> "Figure":
        """The regions as oriented squares on their image, one panel per octave."""
        from gpuvis.plot.hierarchy import plot_regions

        return plot_regions(self, image)


class RegionDetector(Stage):
    """Finds the peaks of the absolute difference of Gaussians (DoG) at every scale.

    Args:
        scale_space: the scales to search. The default has four, from 1.2 to 3.4 pixels.
        peaks: "ridges" are maxima across the DoG's sharper curvature, so they line every contour;
            "extrema" are maxima among all eight neighbours.
        spacing: the side, in sigmas, of the cells that give one region each. Less is denser.
        contrast: the least DoG response, in grey values. More drops faint regions.
        max_regions: the strongest of an image that are kept.
        radius: of a region, in sigmas.
        patch_size: samples along the side of a region's patch.
        edge_ratio: the ratio of principal curvatures above which a region is on an edge.
    """

    def __init__(
        self,
        scale_space: ScaleSpace | None = None,
        peaks: str = "ridges",
        spacing: float = 3.0,
        contrast: float = 0.01,
        max_regions: int = 96,
        radius: float = 3.0,
        patch_size: int = 7,
        edge_ratio: float = 4.0,
    ) -> None:
        super().__init__()
        if peaks not in PEAKS:
            raise GpuvisError(f"peaks is {peaks!r}; use one of {', '.join(PEAKS)}")
        if not (min(contrast, radius) > 0 and spacing >= 0 and edge_ratio >= 1):
            raise GpuvisError(
                f"contrast={contrast}, radius={radius}, spacing={spacing}, edge_ratio={edge_ratio}:"
                " the first two must be positive, spacing 0 or more, and edge_ratio 1 or more"
            )
        self.scale_space = scale_space or ScaleSpace(octaves=1, levels=2, sigma=1.2)
        self.peaks, self.spacing, self.contrast = peaks, spacing, contrast
        self.max_regions = checked_count("max_regions", max_regions, 2)
        self.patch_size = checked_count("patch_size", patch_size, 5)
        self.radius, self.edge_ratio = radius, edge_ratio

    def forward(self, images: ImagesLike, batch_size: int | None = None) -> Ragged[Regions]:
        """The regions of images of any form and size. Scales are in pixels: shrink large ones."""
        images = Images(images)
        tables, owners = [], []
        for batch in images.batches(
            self.device, bytes_per_pixel=BYTES_PER_PIXEL, batch_size=batch_size
        ):
            tables.append(self.padded(batch.grey()).map(lambda column: column.flatten(0, 1)))
            owners.append(batch.index.repeat_interleave(self.max_regions))
        if not tables:
            raise GpuvisError("there are no images; give at least one")
        rows = Regions.cat(tables)
        real = rows.strength > 0
        return Ragged.grouped(rows.take(real), torch.cat(owners)[real], len(images))

    def padded(self, grey: Tensor) -> Regions:
        """The regions of (B, 1, H, W) images as (B, max_regions, ...). Fillers have strength 0."""
        pyramid = self.scale_space(grey)
        found = [
            self._peaks(octave, last=octave is pyramid.octaves[-1])
            for octave in pyramid.octaves
            if min(octave.gaussians.shape[-2:]) >= SMALLEST_SIDE
        ]
        fillers = pyramid.atlas.new_zeros(5, len(grey), self.max_regions)
        candidates = torch.cat([*found, fillers], 2)
        order = torch.arange(candidates.shape[2], dtype=torch.float64, device=self.device)
        best = (candidates[0] - TIE_BREAK * order).topk(self.max_regions).indices
        strength, x, y, sigma, edge = candidates.gather(2, best.expand(5, -1, -1))

        xy, radius = torch.stack([x, y], -1), self.radius * sigma.clamp_(min=FLAT)
        upright = oriented_axes(radius, torch.zeros_like(radius))
        angle = dominant_orientation(pyramid.patches(xy, upright, sigma, self.patch_size))
        patches = pyramid.patches(xy, oriented_axes(radius, angle), sigma, self.patch_size)
        patches = patches - patches.mean((2, 3), keepdim=True)
        patches /= torch.linalg.vector_norm(patches, dim=(2, 3), keepdim=True).clamp_(min=FLAT)
        return Regions(xy, radius, angle, edge > 0, strength, patches)

    def _peaks(self, octave: Octave, last: bool) -> Tensor:
        """(5, B, cells) strength, x, y, sigma and edge flag of each cell's strongest pixel.

        Testing these pixels alone costs a tenth of testing all. One that is no peak has strength 0.
        """
        response = octave.dog().abs_()
        # The next octave repeats the last two scales.
        scales = octave.sigmas[: response.shape[1] - (0 if last else 2)]
        height, width = response.shape[-2:]
        places, sigmas = [], []
        for level, sigma in enumerate(scales):
            cell = max(1, round(self.spacing * sigma / octave.step))
            _, index = F.max_pool2d(
                response[:, level, None], cell, ceil_mode=True, return_indices=True
            )
            places.append(index.flatten(1) + level * height * width)
            sigmas.append(response.new_full(places[-1].shape[1:], sigma))
        place = torch.cat(places, 1)
        row = place.double().div_(width).floor_()
        x, y = (place - row * width).float(), row.remainder_(height).float()
        inside = (x > 0) & (x < width - 1) & (y > 0) & (y < height - 1)

        steps = torch.arange(-1, 2, device=self.device)
        around = (place * inside + ~inside * (width + 1))[:, None] + (
            steps[:, None] * width + steps
        ).view(9, 1)
        window = response.flatten(1).gather(1, around.flatten(1)).unflatten(1, (3, 3, -1))
        xx, yy, xy = (second[..., 0, 0] for second in hessian(window.movedim(-1, 1)))
        centre = window[:, 1, 1]
        left, right, up, down = window[:, 1, 0], window[:, 1, 2], window[:, 0, 1], window[:, 2, 1]
        if self.peaks == "ridges":
            rival = torch.where(xx < yy, torch.maximum(left, right), torch.maximum(up, down))
        else:
            rival = window.amax((1, 2))
        strength = centre * (inside & (centre >= rival.clamp_(min=self.contrast)))
        x += _vertex(left, right, xx)
        y += _vertex(up, down, yy)
        sigma = torch.cat(sigmas).expand_as(x)
        edge = on_edge(xx, yy, xy, self.edge_ratio)
        return torch.stack([strength, x * octave.step, y * octave.step, sigma, edge.float()])


def _vertex(before: Tensor, after: Tensor, curvature: Tensor) -> Tensor:
    """Where a parabola through three samples peaks, within half a pixel of the middle one."""
    return (before - after).div_(curvature.clamp(max=-1e-9)).clamp_(-1, 1).mul_(0.5)
