"""Many 2 x 2 matrices and 2 x 3 affine maps at once.

Spelt out, these are faster than `torch.linalg` and `matmul`, never sync, and never raise: what is
singular gives NaN or infinity, which fails every later comparison.
"""

import torch
from torch import Tensor


def determinant(matrices: Tensor) -> Tensor:
    """(...) determinants of (..., 2, 2) matrices, or of (..., 2, 3) maps."""
    return matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] * matrices[..., 1, 0]


def product(left: Tensor, right: Tensor) -> Tensor:
    """(..., M, 2) @ (..., 2, N)."""
    return (left[..., :1] * right[..., :1, :]).addcmul_(left[..., 1:], right[..., 1:, :])


def inverse(matrices: Tensor) -> Tensor:
    """The inverses of (..., 2, 2) matrices."""
    a, b, c, d = matrices.flatten(-2).unbind(-1)
    return (torch.stack([d, -b, -c, a], -1) / (a * d - b * c)[..., None]).unflatten(-1, (2, 2))


def stretch(matrices: Tensor) -> Tensor:
    """(...) the longest axis over the shortest of the ellipses that (..., 2, 2) matrices make."""
    a, b, c, d = matrices.flatten(-2).unbind(-1)
    turning, mirroring = torch.hypot(a + d, b - c), torch.hypot(a - d, b + c)
    return (turning + mirroring) / (turning - mirroring).abs()


def turn(matrices: Tensor) -> Tensor:
    """(...) radians of the rotations nearest to (..., 2, 2) matrices, or to (..., 2, 3) maps."""
    sin, cos = matrices[..., 1, 0] - matrices[..., 0, 1], matrices[..., 0, 0] + matrices[..., 1, 1]
    return torch.atan2(sin, cos)


def map_through(linear: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """(..., 2, 3) maps with (..., 2, 2) linear parts that take (..., 2) sources to targets."""
    return torch.cat([linear, target[..., None] - product(linear, source[..., None])], -1)


def inverted(maps: Tensor) -> Tensor:
    """The inverses of (..., 2, 3) maps."""
    linear = inverse(maps[..., :2])
    return torch.cat([linear, -product(linear, maps[..., 2:])], -1)


def mapped(maps: Tensor, xy: Tensor) -> Tensor:
    """Where (..., 2, 3) maps take (..., 2) points."""
    return maps[..., 2].addcmul(maps[..., 0], xy[..., :1]).addcmul_(maps[..., 1], xy[..., 1:])
