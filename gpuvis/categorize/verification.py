"""`BlockVerifier`: block matching between two aligned feature maps."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.geometry import cell_points
from gpuvis.core.device import constant
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError

STRIDE = 2  # cells between blocks
EMPTY = 1e-4  # energy of a block below which it holds nothing


class BlockVerifier(Stage):
    """Lets each block of one map find its best match near the same place in the other.

    Two blocks a and b are alike by 1 - SSD / (|a|^2 + |b|^2) = 2ab / (|a|^2 + |b|^2).

    Args:
        cells: per side of the grid on which the maps are compared. More see finer detail.
        block: how far a block's tent reaches, in cells.
        reach: how far a block may move, in cells.
        stiffness: the share of its likeness that a block loses per squared cell that it moves.
    """

    def __init__(
        self, cells: int = 28, block: float = 3.5, reach: int = 3, stiffness: float = 0.01
    ) -> None:
        super().__init__()
        if cells < STRIDE or block <= 0 or reach < 0 or stiffness < 0:
            raise GpuvisError("cells and block must be positive, reach and stiffness not negative")
        self.cells = cells
        self.block = block
        self.reach = reach
        self.stiffness = stiffness

    @property
    def bytes_per_pair(self) -> int:
        """Working memory for one pair of maps."""
        return 8 * (self.cells * (2 * self.reach + 1)) ** 2

    def forward(self, fixed: Tensor, other: Tensor) -> Tensor:
        """(N,) in 0..1: how much of (N, C, cells, cells) `fixed` is found in `other`."""
        likeness, energy = self.blocks(fixed, other)
        return (likeness * energy).sum((1, 2)) / energy.sum((1, 2)).clamp(min=EMPTY)

    def blocks(self, fixed: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        """The likeness and the energy of `fixed`'s blocks, each (N, cells / 2, cells / 2)."""
        # With the pairs innermost, every step below runs over long contiguous rows.
        fixed = fixed.permute(1, 2, 3, 0).contiguous()
        other = F.pad(other.permute(1, 2, 3, 0), (0, 0, *[self.reach] * 4)).contiguous()
        moved = self._displaced(other)
        products = fixed.new_zeros(moved.shape[1:])
        for channel in range(len(fixed)):
            products.addcmul_(moved[channel], fixed[channel])
        cross = self._block_sums(products, STRIDE)
        energy = self._block_sums(fixed.square().sum(0), STRIDE)
        others = self._displaced(self._block_sums(other.square().sum(0), 1))
        steps = torch.arange(-self.reach, self.reach + 1, device=fixed.device).square()
        kept = 2 * (1 - self.stiffness * (steps[:, None] + steps))[..., None, None, None]
        likeness = (
            cross.div_(others[:, :, ::STRIDE, ::STRIDE] + (energy + EMPTY)).mul_(kept).amax((0, 1))
        )
        return likeness.clamp_(0, 1).square_().permute(2, 0, 1), energy.permute(2, 0, 1)

    def centres(self) -> Tensor:
        """(3, cells / 2 * cells / 2) the blocks' homogeneous unit coordinates."""
        points = cell_points(self.cells, self.device).unflatten(1, (self.cells, self.cells))
        return points[:, ::STRIDE, ::STRIDE].flatten(1)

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


@constant
def _tents(side: int, reach: float, stride: int, device: torch.device) -> Tensor:
    cells = torch.arange(side, device=device)
    return (1 - (cells[::stride, None] - cells).abs() / reach).clamp(min=0)
