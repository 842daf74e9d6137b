"""`Trace`: the matches of one image with one prototype, each followed down to its regions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError
from gpuvis.hierarchy.binding import H0, mirror
from gpuvis.io.decode import ImageLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def in_pixels(geometry: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The (N, 2) centres, (N,) radii and (N,) angles of (5, N) geometry."""
    return geometry[:2].T, geometry[2], torch.atan2(geometry[4], geometry[3])


@dataclass(frozen=True, eq=False, repr=False)
class Parts(Table):
    """The H0 features of one picture, or its regions.

    Attributes:
        xy, radius, angle: (N, 2), (N,) and (N,) radians from x towards y.
        word: (N,) in the prototype's codebook.
        feature: (N,) the H0 feature that a region belongs to; a feature's own row.
    """

    xy: Tensor
    radius: Tensor
    angle: Tensor
    word: Tensor
    feature: Tensor

    @classmethod
    def of(cls, padded: H0, mirrored: Tensor) -> tuple["Parts", "Parts"]:
        """The features and the regions in an `H0` of one row, with its (1,) mirroring undone."""
        words, groups = padded.words[0], padded.groups[0]
        rows = (words >= 0).cumsum(0) - 1
        features = cls(*in_pixels(mirror(padded.geometry, mirrored)[0]), words, rows)
        regions = cls(*in_pixels(mirror(padded.regions, mirrored)[0]), words[groups], rows[groups])
        return features.take(features.word >= 0), regions.take(regions.word >= 0)

    def plot(self, image: ImageLike) -> "Figure":
        """The parts on their picture, coloured by word."""
        from gpuvis.plot.hierarchy import plot_parts

        return plot_parts(self, image)


@dataclass(frozen=True, eq=False, repr=False)
class LevelMatches(Table):
    """The matches that survived on level k, the most alike first.

    Attributes:
        prototype_xy, prototype_radius, prototype_angle: (N, 2), (N,), (N,) the prototype's feature.
        image_xy, image_radius, image_angle: the image's.
        prototype_leaves, image_leaves: (N, 2 ** k) rows of the H0 features that the two are bound
            from. They correspond column by column; each half is one child.
        residual: (N,) squared differences of the attributes, summed along the worst branch.
    """

    prototype_xy: Tensor
    prototype_radius: Tensor
    prototype_angle: Tensor
    image_xy: Tensor
    image_radius: Tensor
    image_angle: Tensor
    prototype_leaves: Tensor
    image_leaves: Tensor
    residual: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The matches of one image with one prototype, on the CPU, in the pixels of their canvases.

    Attributes:
        prototype, image: the H0 features.
        prototype_regions, image_regions: the regions that those were grouped from.
        levels: the surviving matches; `levels[0]` is H1.
        counts: the matches found on each level, before inhibition.
        mirrored: whether the image was matched with the prototype's mirror image.
    """

    prototype: Parts
    image: Parts
    prototype_regions: Parts
    image_regions: Parts
    levels: tuple[LevelMatches, ...]
    counts: tuple[int, ...]
    mirrored: bool

    def __repr__(self) -> str:
        counts = ", ".join(f"H{level}: {count}" for level, count in enumerate(self.counts, 1))
        return f"Trace({counts}{', mirrored' * self.mirrored})"

    def level(self, number: int) -> LevelMatches:
        """The matches on H`number`."""
        if not 1 <= number <= len(self.levels):
            raise GpuvisError(f"there is no level {number}; use 1 to {len(self.levels)}")
        return self.levels[number - 1]

    def regions(self, level: int, match: int) -> tuple[Parts, Parts]:
        """The prototype's and the image's regions under one match of H`level`."""
        found, mine, theirs = self.level(level), self.prototype_regions, self.image_regions
        return (
            mine.take(torch.isin(mine.feature, found.prototype_leaves[match])),
            theirs.take(torch.isin(theirs.feature, found.image_leaves[match])),
        )

    def records(self) -> list[dict[str, Any]]:
        """One dict per match, with its "level"."""
        levels = enumerate(self.levels, 1)
        return [{"level": number, **row} for number, level in levels for row in level.records()]

    def plot(self, prototype: ImageLike, image: ImageLike) -> "Figure":
        """The two canvases with some matches of each level, as in the paper's Figures 5 and 6."""
        from gpuvis.plot.hierarchy import plot_trace

        return plot_trace(self, prototype, image)
