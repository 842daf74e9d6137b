"""`BlockVerifier`: hierarchical block matching between two aligned feature maps.

This is the paper's hierarchy in a dense form. Each block is compared with the other map at every
displacement. Blocks are then bound, two by two by two, into ever larger parts, and on each level
whatever is bound may slip by one cell against its parent, at a cost. The score is that of the best
tree of displacements, which dynamic programming finds exactly.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.sampling import cell_centres
from gpuvis.core.device import constant
from gpuvis.core.stage import Stage
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError

STRIDE = 2  # cells between blocks
EMPTY = 1e-4  # energy of a block below which it holds nothing
LENIENCE = 0.5  # in 0..1; raise it to count a rough match nearly as much as an exact one
QUERY_SHARE = 0.75  # of a block's weight is the query's energy; the rest is the template's


@dataclass(frozen=True, eq=False, repr=False)
class MatchedParts(Table):
    """The N parts on one level of the best tree, in the template's unit coordinates.

    Attributes:
        xy: (N, 2) each part's centre of weight.
        shift: (N, 2) how far from there the query has it.
        likeness: (N,) in 0..1.
        weight: (N,) its share of the score.
    """

    xy: Tensor
    shift: Tensor
    likeness: Tensor
    weight: Tensor


class BlockVerifier(Stage):
    """Scores aligned pairs in 0..1.

    Args:
        cells: per side of the grid on which the maps are compared.
        block: how far a block reaches from its centre, in cells. Smaller blocks see finer detail.
        reach: levels of parts, and so the cells by which a block can move. Raise it for soft
            objects.
        stiffness: the share of its score that a part loses for a slip along one axis.
    """

    def __init__(
        self, cells: int = 24, block: float = 3.6, reach: int = 2, stiffness: float = 0.08
    ) -> None:
        super().__init__()
        if cells < 4 or block < 1 or not 0 <= reach <= cells // 2 or not 0 <= stiffness <= 1:
            raise GpuvisError(
                "a verifier needs 4 or more cells, a block of 1 or more, a reach up to half the "
                "cells, and a stiffness in 0..1"
            )
        self.cells = cells
        self.block = block
        self.reach = reach
        self.stiffness = stiffness

    @property
    def bytes_per_pair(self) -> int:
        """Working memory."""
        return 4 * self.cells**2 * (2 * (2 * self.reach + 1) ** 2 + 16)

    @property
    def blocks(self) -> int:
        """Per side."""
        return len(range(0, self.cells, STRIDE))

    def forward(self, templates: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Compares (N, C + 1, cells, cells) maps, whose last channel says what each cell counts.

        Returns:
            (N,) scores, and the (N, b, b) share that each block has in them.
        """
        likeness, weight = self._blocks(templates, queries)
        return self._levels(likeness.mul_(weight))[-1].sum((0, 1, 2, 3)), weight.permute(2, 0, 1)

    def block_likeness(self, templates: Tensor, queries: Tensor) -> Tensor:
        """(N, b, b) how well each block of such maps matches on its own, anywhere within reach."""
        return self._blocks(templates, queries)[0].amax((0, 1)).permute(2, 0, 1)

    def trace(self, template: Tensor, query: Tensor) -> list[MatchedParts]:
        """The best tree of one pair of (C + 1, cells, cells) maps, from its blocks upwards."""
        likeness, weight = self._blocks(template[None], query[None])
        values = self._levels(likeness * weight)
        centres = cell_centres(self.cells, self.device)[::STRIDE]
        y, x = torch.meshgrid(centres, centres, indexing="ij")
        moments = [torch.stack([x, y, torch.ones_like(x)])[..., None] * weight]
        for _ in range(self.reach):
            moments.append(_bound(moments[-1]))
        steps = torch.cartesian_prod(*[torch.arange(3, device=self.device)] * 2)
        kept = (1 - self.stiffness) ** (steps - 1).abs().sum(1)
        place, levels = steps.new_zeros(*values[-1].shape[2:4], 2), []
        for depth, (value, moment) in enumerate(zip(values[::-1], moments[::-1], strict=True)):
            own = torch.arange(value.shape[2], device=self.device)
            if depth:  # each child takes the slip that gave its parent the maximum
                tried = place[own[:, None] // 2, own // 2] + steps[:, None, None]
                found = value[tried[..., 0], tried[..., 1], own[:, None], own, 0]
                best = (found * kept[:, None, None]).argmax(0)
                place = tried[best, own[:, None], own]
            reached = value[place[..., 0], place[..., 1], own[:, None], own].flatten()
            sums, share = moment[:2].flatten(1).T, moment[2].flatten().clamp(min=1e-9)
            shift = (place.flip(2).flatten(0, 1) - depth) * (2 / self.cells)
            levels.append(MatchedParts(sums / share[:, None], shift, reached / share, share))
        return levels[::-1]

    def _blocks(self, templates: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """(dy, dx, b, b, N) likeness of b x b blocks under each displacement; (b, b, N) weights."""
        # With the pairs innermost, every step below runs over long contiguous rows.
        fixed = templates.permute(1, 2, 3, 0).contiguous()
        other = F.pad(queries.permute(1, 2, 3, 0), (0, 0, *[self.reach] * 4)).contiguous()
        moved = self._displaced(other)
        products = fixed.new_zeros(moved.shape[1:])
        for channel in range(len(fixed) - 1):
            products.addcmul_(moved[channel], fixed[channel])
        cross = self._block_sums(products, STRIDE)
        energy = self._block_sums(fixed[:-1].square().sum(0), STRIDE)
        others = self._displaced(self._block_sums(other[:-1].square().sum(0), 1))
        others, middle = others[:, :, ::STRIDE, ::STRIDE], (self.reach, self.reach)
        likeness = cross.div_(others + (energy + EMPTY)).mul_(2).clamp_(0, 1).square_()
        likeness.addcmul_(likeness, 1 - likeness, value=LENIENCE)
        own, theirs = (support[::STRIDE, ::STRIDE] for support in (fixed[-1], moved[-1][middle]))
        weight = torch.lerp(energy * own, others[middle] * theirs, QUERY_SHARE)
        return likeness, weight / weight.sum((0, 1)).clamp(min=EMPTY)

    def _levels(self, value: Tensor) -> list[Tensor]:
        """The (dy, dx, b, b, N) value of each part under each displacement, on every level."""
        levels = [value]
        for _ in range(self.reach):
            for axis in (0, 1):
                before, still, after = (
                    value.narrow(axis, at, value.shape[axis] - 2) for at in range(3)
                )
                value = before.maximum(after).mul_(1 - self.stiffness).clamp_(min=still)
            value = _bound(value)
            levels.append(value)
        return levels

    def _displaced(self, padded: Tensor) -> Tensor:
        """A view of (..., s + 2 reach, s + 2 reach, N) maps as (..., dy, dx, s, s, N)."""
        return padded.unfold(-3, self.cells, 1).unfold(-3, self.cells, 1).movedim(-3, -1)

    def _block_sums(self, maps: Tensor, stride: int) -> Tensor:
        """Tent-weighted sums of (..., s, s, N) maps around every `stride`-th cell."""
        side, pairs = maps.shape[-2:]
        tents = _tents(side, self.block, stride, maps.device)
        down = tents @ maps.reshape(-1, side, side * pairs)
        sums = tents.expand(len(down) * len(tents), -1, -1).bmm(down.view(-1, side, pairs))
        return sums.view(*maps.shape[:-3], len(tents), len(tents), pairs)


def _bound(parts: Tensor) -> Tensor:
    """Sums of two by two neighbours in (..., b, b, N) parts."""
    if parts.shape[-2] % 2:
        parts = F.pad(parts, (0, 0, 0, 1, 0, 1))
    parts = parts[..., ::2, :, :] + parts[..., 1::2, :, :]
    return parts[..., ::2, :] + parts[..., 1::2, :]


@constant
def _tents(side: int, reach: float, stride: int, device: torch.device) -> Tensor:
    cells = torch.arange(side, device=device)
    return (1 - (cells[::stride, None] - cells).abs() / reach).clamp(min=0)
