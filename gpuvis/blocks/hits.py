"""Hits of templates, and the suppression of those that overlap."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from gpuvis.core.detections import Detections, bounding_box

OVERLAP_SAMPLES = 8  # points along each side of a hit at which its overlap is measured


@dataclass(frozen=True, eq=False, repr=False)
class Hits(Detections):
    """Places where templates occur. A `score` of 1 is a perfect match.

    Attributes:
        template: (N,) its number, in the order of the fit.
        xy: (N, 2) the template's centre in the image, to a fraction of a pixel.
        scale: (N,).
        size: (N, 2) the scaled template's width and height.
        corners: (N, 4, 2) of the template's outline, clockwise from its top left.
    """

    template: Tensor
    xy: Tensor
    scale: Tensor
    size: Tensor
    corners: Tensor

    @classmethod
    def at(
        cls,
        names: tuple[str, ...],
        template: Tensor,
        score: Tensor,
        xy: Tensor,
        angle: Tensor,
        scale: Tensor,
        size: Tensor,
    ) -> Self:
        """The hits with these columns; the others follow from them."""
        right, down = _axes(angle, size).unbind(1)
        corners = torch.stack([-right - down, right - down, right + down, down - right], 1)
        corners += xy[:, None]
        box = bounding_box(corners)
        return cls(names, template, score, box, angle, template, xy, scale, size, corners)

    @property
    def axes(self) -> Tensor:
        """(N, 2, 2) rows: from the centre to the middle of the template's right and lower edge."""
        return _axes(self.angle, self.size)

    def outlines(self) -> Tensor:
        return self.corners


def _axes(angle: Tensor, size: Tensor) -> Tensor:
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([cos, sin, -sin, cos], 1).view(-1, 2, 2) * size[..., None] / 2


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
