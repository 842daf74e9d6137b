"""Connected components of many masks at once, by union-find on their horizontal runs."""

import torch
import torch.nn.functional as F
from torch import Tensor

HOOKS, JUMPS = 3, 4  # per check for convergence; together they join almost any mask at once


def connected_components(masks: Tensor) -> tuple[Tensor, int]:
    """Numbers the 4-connected parts of (B, H, W) boolean masks.

    Returns:
        (B, H, W) numbers, which are 0 outside the masks and differ between all parts of all masks,
        and a bound that they stay below. Not every number is used.
    """
    starts = masks & ~F.pad(masks[..., :-1], (1, 0))
    runs = starts.flatten().cumsum(0).view_as(masks).mul_(masks)
    touching = masks[:, 1:] & masks[:, :-1] & (starts[:, 1:] | starts[:, :-1])
    batch, y, x = touching.nonzero().T
    upper, lower = runs[batch, y, x], runs[batch, y + 1, x]
    parent = torch.arange(int(starts.sum()) + 1, device=masks.device)
    while True:
        for _ in range(HOOKS):
            first, second = parent[upper], parent[lower]
            parent.scatter_reduce_(0, first.maximum(second), first.minimum(second), "amin")
            for _ in range(JUMPS):
                parent = parent[parent]
        if torch.equal(parent[upper], parent[lower]):
            return parent[runs], len(parent)
