"""`BlockMatcher`: where each block of one image lies in another, for stereo and motion."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gpuvis.blocks.peaks import lowest_point
from gpuvis.blocks.scores import one_size
from gpuvis.blocks.windows import (
    Spread,
    block_distance,
    box_sum,
    channel_sum,
    flat_energy,
    tiles,
)
from gpuvis.core.device import chunk_size, chunks
from gpuvis.core.images import ImageBatch, Images, ImagesLike, luma
from gpuvis.core.stage import Stage
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError
from gpuvis.learn.distances import Metric, checked_metric, highest
from gpuvis.learn.points import checked_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CANDIDATES = 257**2  # displacements of each pixel
CANDIDATE_BYTES = 12  # of working memory, for one pixel and one displacement
PIXEL_BYTES = 128  # of working memory, for one pixel
MIN_TILE = 16  # pixels
PRODUCT_ROUNDING = 4 * torch.finfo(torch.float32).eps  # of a block's sum of squares
ROUNDING = 1e-6  # of a distance; two that are closer are a tie
MAX_DISAGREEMENT = 1.5  # pixels between the displacements of two blocks with one target


@dataclass(frozen=True, eq=False, repr=False)
class Displacement(Table):
    """How B first images map to their second: pixel p lies at p + displacement there.

    Attributes:
        displacement: (B, 2, H, W) pixels, x then y. Invalid pixels hold their best guess.
        valid: (B, H, W) False where the block is flat, ambiguous or hidden in the second image.
        score: (B, H, W) the match's block distance or correlation, averaged over its support.
            It is infinite where every displacement leaves the second image.
    """

    displacement: Tensor
    valid: Tensor
    score: Tensor

    def plot(self, index: int = 0) -> "Figure":
        """One pair's displacement in colour; invalid pixels are grey."""
        from gpuvis.plot.blocks import plot_displacement

        return plot_displacement(self.displacement[index], self.valid[index])


def _search_range(name: str, limits: tuple[int, int]) -> tuple[int, int]:
    pair = tuple(limits) if isinstance(limits, tuple | list) else ()
    if len(pair) != 2 or pair[0] > pair[1] or any(limit % 1 for limit in pair):
        raise GpuvisError(f"{name} is {limits!r}; give the (lowest, highest) whole pixels to try")
    return int(pair[0]), int(pair[1])


def _stacked(batches: list[ImageBatch]) -> tuple[Tensor, Tensor]:
    """Images of one size in their order, as (B, C, H, W) colours and (B,) whether each is grey."""
    parts = [batch.colours() for batch in batches]
    channels = max(part.shape[1] for part in parts)
    order = torch.cat([batch.index for batch in batches]).argsort()
    grey = torch.cat([order.new_full((len(part),), part.shape[1]) == 1 for part in parts])
    return torch.cat([part.expand(-1, channels, -1, -1) for part in parts])[order], grey[order]


@dataclass(frozen=True, eq=False)
class _Blocks:
    """The blocks of (B, C, H, W) maps whose centres lie in a range of rows and columns.

    Attributes:
        values: (C, B, ., .) without their overall means, and wider by half a block on each side.
        mean: (C, B, ., .) of each block of `values`.
        spread: of each block of the maps.
        outside: (1, ., .) 0 where the middle of a support lies inside the maps, otherwise -inf.
    """

    values: Tensor
    mean: Tensor
    spread: Spread
    outside: Tensor

    @classmethod
    def of(cls, maps: Tensor, spans: list[range], block: int, support: int) -> "_Blocks":
        """The blocks that support the pixels in these rows and columns. Edges are repeated."""
        values, reach, bars = maps.transpose(0, 1), block // 2 + support // 2, []
        for dim, span in zip((2, 3), spans, strict=True):
            wanted = torch.arange(span.start - reach, span.stop + reach, device=maps.device)
            present = wanted.clamp(0, maps.shape[dim] - 1)
            values = values.index_select(dim, present)
            bars.append(torch.where(wanted == present, 0, -math.inf)[reach:-reach])
        level = values.mean((2, 3), keepdim=True)
        exact = values.sub_(level).double()
        sums, squares = (box_sum(v, (block, block)) for v in (exact, channel_sum(exact.square())))
        floor = flat_energy(level, 0, block**2) + PRODUCT_ROUNDING * squares
        spread = Spread.of_sums(sums, squares, block**2, floor)
        outside = bars[0][None, :, None] + bars[1]
        return cls(values, spread.mean, replace(spread, mean=spread.mean + level), outside)

    def shifted(self, down: int, across: int) -> "_Blocks":
        """Views that hold each plane at every shift, as (..., down, across, ., .)."""

        def views(planes: Tensor) -> Tensor:
            height, width = planes.shape[-2] - down + 1, planes.shape[-1] - across + 1
            return planes.unfold(-2, height, 1).unfold(-2, width, 1)

        return _Blocks(
            views(self.values), views(self.mean), self.spread.map(views), views(self.outside)
        )


def _neighbours(place: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """(B, N) places on an axis with their neighbours, (B, 3 or 1, N), and which fell off it."""
    reach = min(side - 1, 1)
    wanted = place[:, None] + torch.arange(-reach, reach + 1, device=place.device)[:, None]
    present = wanted.clamp(0, side - 1)
    return present, present != wanted


def _consistent(displacement: Tensor, cost: Tensor) -> Tensor:
    """(B, H, W) whether a pixel moves like the best of all that claim its target.

    A block that is hidden in the second image loses its target to the one that is seen there.
    """
    height, width = cost.shape[1:]
    y, x = (torch.arange(side, device=cost.device) for side in (height, width))
    whole = displacement.round().long()
    target = (whole[:, 1] + y[:, None]).clamp_(0, height - 1) * width
    target = target.add_((whole[:, 0] + x).clamp_(0, width - 1)).flatten(1)
    # The bits of a float that is not negative sort as it does, so one minimum finds the winner.
    pixel = torch.arange(height * width, device=cost.device)
    claim = (cost.flatten(1).view(torch.int32).long() << 32).add_(pixel)
    winner = claim.scatter_reduce(1, target, claim, "amin", include_self=False).gather(1, target)
    moves = displacement.flatten(2)
    rival = moves.gather(2, (winner & 0xFFFFFFFF)[:, None].expand_as(moves))
    return ((rival - moves).abs_().amax(1) <= MAX_DISAGREEMENT).view_as(cost)


class BlockMatcher(Stage):
    """Tries every displacement in a range for the block around each pixel.

    For rectified stereo, pass (left, right) with `dx=(-63, 0), dy=(0, 0)`: disparity is then
    `-displacement[:, 0]`.

    Args:
        dx, dy: the lowest and highest displacement to try, in pixels.
        block: the odd side of a block in pixels.
        support: the odd side of the square of neighbouring blocks whose scores are averaged, so
            that no strong edge decides alone; 1 is plain block matching. Larger blocks and more
            support resist noise, and blur outlines.
        metric: the block distance. Where only one image of a pair has colour, both are grey.
        uniqueness: a match is valid if its distance is lower by this share than that of every
            displacement more than a pixel away. For "zncc" the distance is 1 - correlation.
    """

    def __init__(
        self,
        dx: tuple[int, int] = (-8, 8),
        dy: tuple[int, int] = (-8, 8),
        block: int = 5,
        support: int = 7,
        metric: Metric = "zncc",
        uniqueness: float = 0.1,
    ) -> None:
        super().__init__()
        self.dx, self.dy = _search_range("dx", dx), _search_range("dy", dy)
        self.block = checked_count("block", block)
        self.support = checked_count("support", support)
        self.metric = checked_metric(metric)
        self.uniqueness = uniqueness
        if block % 2 == 0 or support % 2 == 0 or block == 1:
            raise GpuvisError(f"block is {block}, support {support}; use odd sizes, blocks from 3")
        if not 0 <= uniqueness < 1:
            raise GpuvisError(f"uniqueness is {uniqueness}; use a share from 0 to below 1")
        if (candidates := math.prod(self._shifts)) > MAX_CANDIDATES:
            raise GpuvisError(
                f"dx and dy span {candidates:,} displacements, more than {MAX_CANDIDATES:,}; "
                "narrow them, or reduce the images"
            )

    @property
    def _shifts(self) -> tuple[int, int]:
        return self.dy[1] - self.dy[0] + 1, self.dx[1] - self.dx[0] + 1

    @property
    def _pixel_bytes(self) -> int:
        return PIXEL_BYTES + CANDIDATE_BYTES * math.prod(self._shifts)

    def forward(
        self, first: ImagesLike, second: ImagesLike, batch_size: int | None = None
    ) -> Displacement:
        """Matches B pairs of images, all of one size."""
        first, second = Images(first), Images(second)
        if len(first) != len(second):
            raise GpuvisError(f"{len(first)} first and {len(second)} second images; give pairs")
        batches = [list(side.batches(self.device)) for side in (first, second)]
        sizes = {batch.pixels.shape[2:] for side in batches for batch in side}
        one_size(sizes, "images", "match each size in a call of its own")
        (one, one_grey), (other, other_grey) = map(_stacked, batches)
        size = chunk_size(self._pixel_bytes * one[0, 0].numel(), self.device, batch_size)
        parts, order = [], []
        for grey in (False, True):
            pairs = ((one_grey | other_grey) == grey).nonzero()[:, 0]
            for some in pairs.split(size) if len(pairs) else ():
                parts.append(
                    self.match(*(luma(m[some]) if grey else m[some] for m in (one, other)))
                )
                order.append(some)
        found = Displacement.cat(parts)
        return found if len(parts) == 1 else found.take(torch.cat(order).argsort())

    def match(self, first: Tensor, second: Tensor) -> Displacement:
        """Matches (B, C, H, W) float32 maps with any number of channels, such as features."""
        count, _, height, width = first.shape
        flow = first.new_empty(count, 2, height, width)
        score, cost = first.new_empty(count, height, width), first.new_empty(count, height, width)
        valid = torch.empty_like(score, dtype=torch.bool)
        pixels = chunk_size(count * self._pixel_bytes, first.device)
        across = min(width, max(MIN_TILE, 2 * math.isqrt(pixels)))
        for tile in tiles((height, width), (max(MIN_TILE, pixels // across), across)):
            found = self._match_tile(first, second, tile)
            flow[:, :, *tile], score[:, *tile], cost[:, *tile], valid[:, *tile] = found
        rim = 2 * max(map(abs, self.dy)) + 1  # rows beyond it cannot claim a band's targets
        for band in chunks(height, PIXEL_BYTES * count * width, first.device):
            top = max(0, band.start - rim)
            wide = slice(top, band.stop + rim)
            agreed = _consistent(flow[:, :, wide], cost[:, wide])
            valid[:, band] &= agreed[:, band.start - top : band.stop - top]
        return Displacement(flow, valid, score)

    def _match_tile(self, first: Tensor, second: Tensor, tile: tuple[slice, slice]) -> list[Tensor]:
        """A tile's displacements, scores, distances (infinite if flat) and distinct matches."""
        own = [range(part.start, part.stop) for part in tile]
        searched = zip(own, (self.dy, self.dx), strict=True)
        reached = [range(span.start + low, span.stop + high) for span, (low, high) in searched]
        one = _Blocks.of(first, own, self.block, self.support)
        other = _Blocks.of(second, reached, self.block, self.support)
        textured = self._pooled(one.spread.energy.sign()) / self.support**2
        # Flat blocks correlate with nothing, so even a perfect match scores only the others' share.
        perfect = textured if self.metric == "zncc" else torch.zeros_like(textured)
        merit = self._merit(one.shifted(1, 1), other.shifted(*self._shifts))
        flow, cost, rival = self._choose(merit, perfect.flatten(1))
        score = perfect - cost if self.metric == "zncc" else cost
        cost = cost.masked_fill(textured == 0, math.inf)
        return [flow, score, cost, cost < (1 - self.uniqueness) * rival - ROUNDING]

    def _merit(self, one: _Blocks, other: _Blocks) -> Tensor:
        """(B, Y, X, h, w) correlations or negated distances of a tile, for each displacement."""
        products = one.values.new_empty(other.values.shape[1:])  # not in the views' layout
        torch.mul(one.values[0], other.values[0], out=products)
        for values, other_values in zip(one.values[1:], other.values[1:], strict=True):
            products.addcmul_(values, other_values)
        cross, area = box_sum(products, (self.block, self.block)), self.block**2
        for mean, other_mean in zip(one.mean, other.mean, strict=True):
            cross.addcmul_(mean, other_mean, value=-area)
        scores = self._pooled(block_distance(cross, one.spread, other.spread, area, self.metric))
        sign = 1 if self.metric == "zncc" else -1
        return torch.add(other.outside, scores, alpha=sign / self.support**2, out=scores)

    def _pooled(self, values: Tensor) -> Tensor:
        return box_sum(values, (self.support, self.support))

    def _choose(self, merit: Tensor, perfect: Tensor) -> list[Tensor]:
        """Picks the best of (B, Y, X, h, w) merits, and overwrites them.

        Returns:
            The (B, 2, h, w) displacements, their (B, h, w) distances from the (B, h * w) `perfect`
            merit, and those of the best rivals that are more than a pixel away.
        """
        count, down, across, height, width = merit.shape
        merit = merit.view(count, down * across, -1)
        best, index = highest(merit)
        # Among equals, as on a flat block, the least movement wins.
        rest = min(max(-self.dy[0], 0), down - 1) * across + min(max(-self.dx[0], 0), across - 1)
        index = index.masked_fill_(merit[:, rest] == best, rest)
        y = ((index + 0.5) / across).long()  # CUDA's 41 / 41 is 41 * (1 / 41), which is below 1
        x = index - y * across
        (rows, off_rows), (columns, off_columns) = _neighbours(y, down), _neighbours(x, across)
        near = (rows[:, :, None] * across + columns[:, None]).flatten(1, 2)
        costs = (perfect[:, None] - merit.gather(1, near)).unflatten(1, (rows.shape[1], -1))
        costs.masked_fill_(off_rows[:, :, None] | off_columns[:, None], math.inf)
        dx, dy = lowest_point(costs.movedim(0, 2))
        flow = torch.stack([dx + x + self.dx[0], dy + y + self.dy[0]], 1)
        rival = perfect - merit.scatter_(1, near, -math.inf).amax(1)
        return [t.unflatten(-1, (height, width)) for t in (flow, (perfect - best).abs_(), rival)]
