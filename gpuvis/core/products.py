"""Matrix products that are fast on a CPU and need no compiler on CUDA."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

LEAST_WORK = 2**22  # multiplications for each matrix, from which a convolution's set-up pays
LEAST_SIDE = 32  # of both matrices; a thinner product is bound by memory


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """(..., N, D) @ (..., D, M).

    Where `right` is a single matrix, a CPU takes this as a 1 x 1 convolution, which on AMD
    processors is over twice as fast. The choice ignores the batch, so that its rounding does too.
    """
    if left.shape[-1] == right.shape[-2] == 1:
        # On CUDA, torch would need a C compiler to build the kernel of a batched outer product.
        return left * right
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    large = rows * depth * columns >= LEAST_WORK and min(rows, depth, columns) >= LEAST_SIDE
    single = math.prod(right.shape[:-2]) == 1 and right.ndim <= left.ndim
    if not (large and single and left.numel() and left.is_cpu and left.dtype == torch.float32):
        return left @ right
    pixels = left.reshape(1, -1, 1, depth).permute(0, 3, 1, 2)  # with their channels last
    product = F.conv2d(pixels, right.mT.reshape(columns, depth, 1, 1))
    return product.permute(0, 2, 3, 1).reshape(*left.shape[:-1], columns)
