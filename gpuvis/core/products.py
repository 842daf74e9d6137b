"""Large matrix products at a CPU's full speed."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

LEAST_WORK = 2**23  # multiplications, from which a convolution's set-up pays
LEAST_SIDE = 32  # of both matrices; a thinner product is bound by memory


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """(..., N, D) @ (..., D, M).

    Where one side is a single matrix, a CPU takes this as a 1 x 1 convolution. On AMD processors
    torch's convolutions are over twice as fast as its products.
    """
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    lefts, rights = math.prod(left.shape[:-2]), math.prod(right.shape[:-2])
    large = lefts * rights * rows * depth * columns >= LEAST_WORK
    large = large and min(rows, depth, columns) >= LEAST_SIDE
    if not (large and 1 in (lefts, rights) and left.is_cpu and left.dtype == torch.float32):
        return left @ right
    batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if rights == 1:  # the rows are pixels, with their channels last
        pixels = left.reshape(1, -1, 1, depth).permute(0, 3, 1, 2)
        product = F.conv2d(pixels, right.mT.reshape(columns, depth, 1, 1)).permute(0, 2, 3, 1)
    else:
        product = F.conv2d(right.reshape(-1, depth, 1, columns), left.reshape(rows, depth, 1, 1))
    return product.reshape(*batch, rows, columns)
