"""Choosing the best few of a padded row, in which a cost of `FILLER` or more marks a filler."""

import torch
from torch import Tensor

from gpuvis.core.device import numbers

FILLER = 1e30  # finite, so that it can be multiplied by a flag
FEW = 8  # up to this many, repeated minima are faster than topk
LAST_KEY = torch.iinfo(torch.int32).max


def least(cost: Tensor, count: int, dim: int) -> Tensor:
    """Indices of the `count` least costs along `dim`, least first, ties to the lower index.

    Costs are float32 and not negative, so their bits sort as integers. The index replaces the
    lowest bits: keys are then distinct, and every device breaks ties alike.
    """
    dim %= cost.ndim
    size = cost.shape[dim]
    low_bits = (1 << (size - 1).bit_length()) - 1
    index = numbers(size, cost.device, torch.int32)
    keys = cost.view(torch.int32).bitwise_and(~low_bits)
    keys |= index.view(size, *[1] * (cost.ndim - dim - 1))
    if count > FEW:
        return keys.topk(min(count, size), dim, largest=False).indices
    # Masking with a row of int64 gives indices in one step.
    index_bits = numbers(low_bits + 1, cost.device)[-1:]
    chosen = [keys.amin(dim, keepdim=True) & index_bits]
    for _ in range(1, min(count, size)):
        chosen.append(keys.scatter_(dim, chosen[-1], LAST_KEY).amin(dim, keepdim=True) & index_bits)
    return torch.cat(chosen, dim)


def pick(values: Tensor, index: Tensor) -> Tensor:
    """The entries of (..., Q, N) values at (Q, *shape) indices, as (..., Q, *shape)."""
    flat = index.flatten(1)
    picked = values.gather(-1, flat.expand(*values.shape[:-2], *flat.shape))
    return picked.unflatten(-1, index.shape[1:])
