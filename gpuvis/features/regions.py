"""`RegionDetector`: dense, oriented DoG regions. Unlike SIFT, it keeps those on edges."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.blocks.peaks import parabola_peak
from gpuvis.core.device import chunk_size
from gpuvis.core.images import Images, ImagesLike
from gpuvis.core.ragged import Ragged
from gpuvis.core.stage import Stage
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError
from gpuvis.features.extrema import hessian, on_edge
from gpuvis.features.orientation import dominant_orientation
from gpuvis.features.patches import oriented_axes
from gpuvis.features.scale_space import Octave, Pyramid, ScaleSpace
from gpuvis.io.decode import ImageLike
from gpuvis.learn.points import checked_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PEAKS = ("ridges", "extrema")
MOST_REGIONS = 1024  # per image; thinning compares all pairs
POOL = 3  # peaks that thinning chooses from, per region kept
ISOLATED = 8.0  # sigmas of the finest scale; distances to stronger peaks are capped at this
BYTES_PER_PIXEL = 100  # working memory
SMALLEST_SIDE = 3  # pixels; a peak needs its neighbours
FLAT = 1e-4  # least norm of a patch, in grey values
TIE_BREAK = 1e-15  # per place; far below float32's steps at any useful contrast


@dataclass(frozen=True, eq=False, repr=False)
class Regions(Table):
    """Oriented regions, the most distinct first.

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
        scale_space: the scales to search, `levels` in each octave. The default has two.
        peaks: "ridges" are maxima across the DoG's sharper curvature, so they line every contour;
            "extrema" are maxima among all eight neighbours.
        spacing: the side, in sigmas, of the cells that give one peak each. Less is denser.
        contrast: the least DoG response, in grey values. More drops faint regions.
        max_regions: how many of an image are kept.
        evenness: peaks are ranked by strength times their distance from a stronger one to this
            power. More spreads the regions over the object; 0 keeps the strongest.
        radius: of a region, in sigmas.
        patch_size: samples along the side of a region's patch.
        edge_ratio: the ratio of principal curvatures above which a region is on an edge.
        max_side: larger images are shrunk to this many pixels; coordinates stay original.
    """

    def __init__(
        self,
        scale_space: ScaleSpace | None = None,
        peaks: str = "ridges",
        spacing: float = 3.0,
        contrast: float = 0.005,
        max_regions: int = 64,
        evenness: float = 2.5,
        radius: float = 3.0,
        patch_size: int = 7,
        edge_ratio: float = 4.0,
        max_side: int = 128,
    ) -> None:
        super().__init__()
        if peaks not in PEAKS:
            raise GpuvisError(f"peaks is {peaks!r}; use one of {', '.join(PEAKS)}")
        if not (contrast > 0 and radius > 0 and spacing >= 0 and evenness >= 0 and edge_ratio >= 1):
            raise GpuvisError(
                "contrast and radius must be positive, spacing and evenness 0 or more, and "
                f"edge_ratio 1 or more, not {(contrast, radius, spacing, evenness, edge_ratio)}"
            )
        if checked_count("max_regions", max_regions, 2) > MOST_REGIONS:
            raise GpuvisError(f"max_regions is {max_regions}; use at most {MOST_REGIONS}")
        self.scale_space = scale_space or ScaleSpace(octaves=1, levels=2, sigma=1.5)
        self.peaks, self.spacing, self.contrast = peaks, spacing, contrast
        self.max_regions, self.evenness = int(max_regions), evenness
        self.radius, self.edge_ratio = radius, edge_ratio
        self.patch_size = checked_count("patch_size", patch_size, 5)
        self.max_side = checked_count("max_side", max_side, SMALLEST_SIDE)

    def forward(self, images: ImagesLike, batch_size: int | None = None) -> Ragged[Regions]:
        """The regions of images of any form and size."""
        images = Images(images)
        size = chunk_size(self.bytes_per_image(self.max_side**2), self.device, batch_size)
        tables, owners = [], []
        for batch in images.batches(self.device, batch_size=size, max_side=self.max_side):
            found, maps = self.padded(batch.grey()), batch.to_original()
            scale, shift = maps.diagonal(dim1=1, dim2=2)[:, None], maps[:, None, :, 2]
            found = replace(found, xy=found.xy * scale + shift, radius=found.radius * scale.mean(2))
            tables.append(found.map(lambda column: column.flatten(0, 1)))
            owners.append(batch.index.repeat_interleave(self.max_regions))
        if not tables:
            raise GpuvisError("there are no images; give at least one")
        rows = Regions.cat(tables)
        real = rows.strength > 0
        return Ragged.grouped(rows.take(real), torch.cat(owners)[real], len(images))

    def bytes_per_image(self, pixels: int) -> int:
        """The working memory of `padded`."""
        return BYTES_PER_PIXEL * pixels + 12 * (POOL * self.max_regions) ** 2

    def padded(self, grey: Tensor) -> Regions:
        """The regions of (B, 1, H, W) images as (B, max_regions, ...). Fillers have strength 0."""
        pyramid = self.scale_space(grey)
        found = [
            self._peaks(octave)
            for octave in pyramid.octaves
            if min(octave.gaussians.shape[-2:]) >= SMALLEST_SIDE
        ]
        pool = POOL * self.max_regions
        peaks = torch.cat([*found, pyramid.atlas.new_zeros(5, len(grey), pool)], 2)
        peaks = _highest(peaks, peaks[0], pool)
        rank = self._distinctness(peaks) if self.evenness else peaks[0]
        strength, x, y, sigma, edge = _highest(peaks, rank, self.max_regions)
        xy = torch.stack([x, y], -1)
        radius, angle, patches = self._described(pyramid, xy, sigma.clamp_(min=FLAT))
        return Regions(xy, radius, angle, edge > 0, strength, patches)

    def _peaks(self, octave: Octave) -> Tensor:
        """(5, B, cells) strength, x, y, sigma and edge flag of each cell's strongest pixel.

        Testing these pixels alone costs a tenth of testing all. One that is no peak has strength 0.
        """
        scales = octave.sigmas[: self.scale_space.levels]
        gaussians = octave.gaussians[:, : len(scales) + 1]
        response = (gaussians[:, 1:] - gaussians[:, :-1]).abs_()
        height, width = response.shape[-2:]
        cells = [max(1, round(self.spacing * sigma / octave.step)) for sigma in scales]
        places = [_strongest_in_cells(response[:, level], c) for level, c in enumerate(cells)]
        sigma = torch.cat(
            [response.new_full(p.shape, s) for p, s in zip(places, scales, strict=True)], 1
        )
        place = torch.cat([p + level * height * width for level, p in enumerate(places)], 1)
        row = place.double().add_(0.5).div_(width).floor_()  # on CUDA, 49 / 49 is just below 1
        x, y = (place - row * width).float(), row.remainder_(height).float()
        inside = (x > 0) & (x < width - 1) & (y > 0) & (y < height - 1)

        window = _windows(response, place.where(inside, width + 1))
        xx, yy, xy = (second[..., 0, 0] for second in hessian(window.movedim(-1, 1)))
        centre = window[:, 1, 1]
        left, right, up, down = window[:, 1, 0], window[:, 1, 2], window[:, 0, 1], window[:, 2, 1]
        if self.peaks == "ridges":
            rival = torch.where(xx < yy, torch.maximum(left, right), torch.maximum(up, down))
        else:
            rival = window.amax((1, 2))
        strength = centre * (inside & (centre >= rival.clamp_(min=self.contrast)))
        x = x.add_(parabola_peak(left, centre, right).clamp_(-0.5, 0.5)).mul_(octave.step)
        y = y.add_(parabola_peak(up, centre, down).clamp_(-0.5, 0.5)).mul_(octave.step)
        return torch.stack([strength, x, y, sigma, on_edge(xx, yy, xy, self.edge_ratio).float()])

    def _distinctness(self, peaks: Tensor) -> Tensor:
        """(B, N) ranks of (5, B, N) peaks that come strongest first; see `evenness`."""
        strength, x, y, sigma, _ = peaks
        furthest = ISOLATED * self.scale_space.sigma
        apart = x.new_ones(x.shape[1], x.shape[1]).tril_().mul_(furthest**2)
        for axis in (x, y, sigma * self.radius):
            apart = (axis[:, None] - axis[..., None]).square_().add_(apart)
        share = apart.amin(1).div_(furthest**2).clamp_(FLAT, 1)
        return share.log_().mul_(self.evenness / 2).exp_().mul_(strength)

    def _described(self, pyramid: Pyramid, xy: Tensor, sigma: Tensor) -> tuple[Tensor, ...]:
        """The (B, N) radii and angles, and (B, N, P, P) patches, of peaks at (B, N, 2) places."""
        radius = self.radius * sigma
        upright = oriented_axes(radius, torch.zeros_like(radius))
        angle = dominant_orientation(pyramid.patches(xy, upright, sigma, self.patch_size))
        patches = pyramid.patches(xy, oriented_axes(radius, angle), sigma, self.patch_size)
        patches = patches - patches.mean((2, 3), keepdim=True)
        patches /= torch.linalg.vector_norm(patches, dim=(2, 3), keepdim=True).clamp_(min=FLAT)
        return radius, angle, patches


def _strongest_in_cells(response: Tensor, cell: int) -> Tensor:
    """(B, cells) flat indices of the maxima of (B, H, W) maps in squares of side `cell`."""
    _, index = F.max_pool2d(response[:, None], cell, ceil_mode=True, return_indices=True)
    return index.flatten(1)


def _windows(maps: Tensor, place: Tensor) -> Tensor:
    """The (B, 3, 3, N) neighbourhoods of (B, N) flat places in (B, L, H, W) maps."""
    steps = torch.arange(-1, 2, device=maps.device)
    around = place[:, None] + (steps[:, None] * maps.shape[-1] + steps).view(9, 1)
    return maps.flatten(1).gather(1, around.flatten(1)).unflatten(1, (3, 3, -1))


def _highest(peaks: Tensor, score: Tensor, count: int) -> Tensor:
    """Those of (5, B, N) peaks with the highest (B, N) scores; ties go to the earlier one."""
    order = torch.arange(score.shape[1], dtype=torch.float64, device=score.device)
    best = torch.add(score, order, alpha=-TIE_BREAK).topk(count).indices
    return peaks.gather(2, best.expand(5, -1, -1))
