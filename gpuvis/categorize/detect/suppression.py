"""Keeping the best of overlapping proposals, judged by their masks."""

import torch
from torch import Tensor

from gpuvis.categorize.pose import box_under, composed, scale_of
from gpuvis.categorize.sampling import smoothed, warped
from gpuvis.core.device import chunks, listed
from gpuvis.features.geometry import inverted

CELLS = 12  # per side, on which two masks are compared
ROUNDS = 8  # after which greedy suppression has settled, but for chains longer than that


def shared_areas(masks: Tensor, poses: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Which of (N, s, s) masks under (N, 2, 3) poses meet.

    Returns:
        The (M,) earlier and later one of each pair, the (M,) area that they share, and the (N,)
        area of each mask.
    """
    small, scale = smoothed(masks, CELLS, 0.6), scale_of(poses)
    box = box_under(poses, listed((-0.8, -0.8, 0.8, 0.8), poses.device))
    before = (box[:, None, :2] < box[:, 2:]).all(2)
    first, second = (before & before.T).triu_(1).nonzero().T
    lesser = first.where(scale[first] < scale[second], second)
    greater, shares = first + second - lesser, []
    for at in chunks(len(first), 2**12, masks.device):
        relative = composed(inverted(poses[greater[at]]), poses[lesser[at]]).nan_to_num_()
        under = warped(small[greater[at], None], relative[:, None], CELLS)[:, 0, 0]
        shares.append(under.minimum(small[lesser[at]]).mean((1, 2)))
    return (
        first,
        second,
        torch.cat(shares) * scale[lesser].square(),
        small.mean((1, 2)) * scale.square(),
    )


def survivors(first: Tensor, second: Tensor, count: int) -> Tensor:
    """(count,) what greedy suppression keeps, where each kept (M,) `first` removes its `second`."""
    kept = torch.ones(count, device=first.device)
    for _ in range(ROUNDS):
        kept = (torch.zeros_like(kept).index_add_(0, second, kept[first]) == 0).float()
    return kept > 0
