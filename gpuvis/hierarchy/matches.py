"""`Matches`: what the hierarchy found for a batch, in padded beams."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gpuvis.core.table import Table
from gpuvis.hierarchy.beams import FILLER
from gpuvis.hierarchy.binding import H0, mirror
from gpuvis.hierarchy.trace import LevelMatches, Parts, Trace, in_pixels


@dataclass(frozen=True, eq=False, repr=False)
class Level(Table):
    """One level of Q pairs of pictures: N prototype features, each with M places for matches.

    Attributes:
        prototype: (Q, 5, N) geometry.
        image: (Q, 5, M * N) geometry; place m of feature n is at m * N + n.
        residual: (Q, M, N) how unlike a match's geometry is, best first; `FILLER` for no match.
        prototype_children, image_children: (Q, 2, N) and (Q, 2, M * N) features of the level below.
        count: (Q,) the matches that were found, before inhibition.
    """

    prototype: Tensor
    image: Tensor
    residual: Tensor
    prototype_children: Tensor
    image_children: Tensor
    count: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Matches:
    """The matches of B images with K prototypes each. `pair` gives those of one, without fillers.

    Attributes:
        mirrored: (B, K) bool, where the prototype's mirror image was matched.
        region_counts: (B,) the regions of each image.
        prototype, image: the H0 features of the B * K pairs. A mirrored prototype has x negated.
        levels: H1 upwards.
    """

    mirrored: Tensor
    region_counts: Tensor
    prototype: H0
    image: H0
    levels: tuple[Level, ...]

    def __repr__(self) -> str:
        images, candidates = self.mirrored.shape
        return f"Matches({images} images x {candidates} prototypes, {len(self.levels)} levels)"

    @cached_property
    def counts(self) -> Tensor:
        """(B, K, levels) the number of matches on H1 and upwards."""
        counts = torch.stack([level.count for level in self.levels], 1)
        return counts.view(*self.mirrored.shape, len(self.levels))

    @cached_property
    def coverage(self) -> Tensor:
        """(B, K) the share of both pictures' H0 features under a match, as a mean over levels."""
        kept = [(level.residual < FILLER).float() for level in self.levels]
        mine = _covered(
            [places[:, 0] for places in kept],
            [level.prototype_children for level in self.levels],
            self.prototype.words.shape[1],
        )
        theirs = _covered(
            [places.flatten(1) for places in kept],
            [level.image_children for level in self.levels],
            self.image.words.shape[1],
        )
        features = (self.prototype.words >= 0).sum(1) + (self.image.words >= 0).sum(1)
        return ((mine + theirs) / (len(self.levels) * features.clamp(min=1))).view_as(self.mirrored)

    def pair(self, image: int, candidate: int = 0) -> Trace:
        """The surviving matches of one image with one of its prototypes, down to the regions."""
        rows, columns = self.mirrored.shape
        start = range(rows)[image] * columns + range(columns)[candidate]
        row = slice(start, start + 1)
        mirrored = self.mirrored.flatten()[row].cpu()
        mine, theirs = self.prototype.take(row).to("cpu"), self.image.take(row).to("cpu")
        my_leaves, their_leaves = (
            ((h.words[0] >= 0).cumsum(0) - 1)[:, None] for h in (mine, theirs)
        )
        levels = []
        for level in (level.take(row).to("cpu") for level in self.levels):
            my_leaves = torch.cat(my_leaves[level.prototype_children[0]].unbind(), 1)
            their_leaves = torch.cat(their_leaves[level.image_children[0]].unbind(), 1)
            residual, place = level.residual.flatten().sort(stable=True)
            residual, place = residual[residual < FILLER], place[residual < FILLER]
            feature = place % len(my_leaves)
            levels.append(
                LevelMatches(
                    *in_pixels(mirror(level.prototype, mirrored)[0][:, feature]),
                    *in_pixels(level.image[0][:, place]),
                    my_leaves[feature],
                    their_leaves[place],
                    residual,
                )
            )
        prototype, prototype_regions = Parts.of(mine, mirrored)
        found, found_regions = Parts.of(theirs, torch.zeros_like(mirrored))
        counts = tuple(self.counts[image, candidate].tolist())
        return Trace(
            prototype,
            found,
            prototype_regions,
            found_regions,
            tuple(levels),
            counts,
            bool(mirrored),
        )


def _covered(kept: list[Tensor], children: list[Tensor], features: int) -> Tensor:
    """(Q,) the H0 features under each level's (Q, N) kept features, summed over the levels."""
    reached = kept[-1][:, None]  # one row for each level that has been passed
    for level in reversed(range(len(kept))):
        size = kept[level - 1].shape[1] if level else features
        index = children[level].flatten(1)[:, None].expand(-1, reached.shape[1], -1)
        below = reached.new_zeros(*reached.shape[:2], size)
        reached = below.scatter_add_(2, index, reached.repeat(1, 1, 2)).clamp_(max=1)
        if level:
            reached = torch.cat([reached, kept[level - 1][:, None]], 1)
    return reached.sum((1, 2))
