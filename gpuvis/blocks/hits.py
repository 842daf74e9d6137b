"""Hits of templates, and the suppression of those that overlap."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gpuvis.core.device import at_float32
from gpuvis.core.images import ImagesLike
from gpuvis.core.ragged import Ragged
from gpuvis.core.table import Table
from gpuvis.io.decode import ImageLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OVERLAP_SAMPLES = 8  # points along each side of a hit at which its overlap is measured


@dataclass(frozen=True, eq=False, repr=False)
class Hits(Table):
    """Places where templates occur.

    Attributes:
        xy: (N, 2) the template's centre in the image, to a fraction of a pixel.
        score: (N,) 1 for a perfect match.
        template: (N,) its number, in the order of the fit.
        angle: (N,) radians from x towards y.
        scale: (N,).
        size: (N, 2) the scaled template's width and height.
        names: the label of each template.
    """

    xy: Tensor
    score: Tensor
    template: Tensor
    angle: Tensor
    scale: Tensor
    size: Tensor
    names: tuple[str, ...]

    @property
    def labels(self) -> list[str]:
        """The label of each hit."""
        return [self.names[template] for template in self.template.tolist()]

    @property
    def axes(self) -> Tensor:
        """(N, 2, 2) rows: from the centre to the middle of the template's right and lower edge."""
        cos, sin = self.angle.cos(), self.angle.sin()
        return torch.stack([cos, sin, -sin, cos], 1).view(-1, 2, 2) * self.size[..., None] / 2

    @property
    @at_float32
    def corners(self) -> Tensor:
        """(N, 4, 2) of the template's outline, clockwise from its top left."""
        square = self.xy.new_tensor([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        return self.xy[:, None] + square @ self.axes

    def records(self) -> list[dict[str, Any]]:
        pairs = zip(self.labels, super().records(), strict=True)
        return [{"label": label, **record} for label, record in pairs]

    def plot(self, image: ImageLike) -> "Figure":
        """The outlines on their image."""
        from gpuvis.plot.blocks import plot_hits

        return plot_hits([self], [image])


class Detections(Ragged[Hits]):
    """The hits in each of several images: `detections[i]` are those of image i, best first."""

    def plot(self, images: ImagesLike) -> "Figure":
        """The outlines on the first few of their images."""
        from gpuvis.plot.blocks import plot_hits

        return plot_hits(self, images)


def overlap(first: Hits, second: Hits) -> Tensor:
    """(N,) intersection over union of two turned rectangles, row by row, from a grid of points."""
    steps = (2 * torch.arange(OVERLAP_SAMPLES, device=first.xy.device) + 1) / OVERLAP_SAMPLES - 1
    points = (first.xy - second.xy)[:, None] + torch.cartesian_prod(steps, steps) @ first.axes
    along = points @ second.axes.mT / (second.size[:, None] / 2).square()
    area, other = first.size.prod(1), second.size.prod(1)
    shared = torch.minimum(area * (along.abs().amax(2) <= 1).float().mean(1), other)
    return shared / (area + other - shared)


def suppress(hits: Hits, owner: Tensor, max_overlap: float, max_hits: int) -> Tensor:
    """Greedy suppression, in all images at once.

    Args:
        hits: sorted by their (N,) images `owner`, and then best first.

    Returns:
        The rows to keep, each image's best first.
    """
    rows = torch.arange(len(hits), device=owner.device)
    kept = [rows[:0]]
    while len(rows) and len(kept) <= max_hits:
        leader = rows[torch.searchsorted(owner[rows], owner[rows])]
        follows = rows != leader
        kept.append(rows[~follows])
        reach = (hits.size[rows].norm(dim=1) + hits.size[leader].norm(dim=1)) / 2
        near = ((hits.xy[rows] - hits.xy[leader]).norm(dim=1) < reach).nonzero()[:, 0]
        follows[near] &= overlap(hits.take(rows[near]), hits.take(leader[near])) <= max_overlap
        rows = rows[follows]
    return torch.cat(kept)
