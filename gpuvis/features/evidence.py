"""How much of a pose's support is more than repeated texture.

Letters, bricks and keys match wherever they occur, and a few of them agree on a pose by chance.
Such a pose has rivals: matches with the same picture, at the same size and angle, that put it
somewhere else. A real copy has next to none, since what hides it matches at any size and angle.
"""

import torch
from torch import Tensor

from gpuvis.features.consensus import TOLERANCES, Pairs, near, similar, within_outline

MAX_DISCOUNT = 4  # times, of a match's vote; there may be more real copies than poses are fitted


def pose_evidence(
    poses: Tensor, seeds: Pairs, agree: Tensor, pairs: Pairs, keypoint: Tensor
) -> Tensor:
    """The number of matches that each pose is worth: all of its own, where it has no rivals.

    A match shares its vote with the rivals that took the same keypoint of the picture. The sum is
    multiplied by the pose's share among its own matches and the rivals inside its outline.

    Args:
        poses: (B, H, 2, 3), grown from (B, H) `seeds`.
        agree: (B, H, M) the matches of each pose.
        pairs: (B, M) matches, and the (B, M) number of each one's `keypoint` in the pictures.

    Returns:
        (B, H).
    """
    support = agree.sum(2)
    rivals = (seeds.picture[..., None] == pairs.picture[:, None]) & similar(poses, pairs) & ~agree
    # Perspective moves a copy's own matches a little off its affine pose.
    rivals &= ~near(poses, TOLERANCES[0] * seeds.size.prod(-1).sqrt(), pairs)
    inside = within_outline(poses, seeds.size, pairs.target)
    # The matches of another copy, which has the majority in its outline, are not rivals.
    copies = support > (rivals & inside).sum(2)
    rivals &= ~(agree & copies[..., None]).any(1, keepdim=True)

    group = torch.searchsorted(keypoint.sort().values, keypoint)[:, None].expand_as(agree)
    repeats = torch.zeros_like(group).scatter_add_(2, group, rivals.long()).gather(2, group)
    votes = (agree / (1 + repeats).clamp_(max=MAX_DISCOUNT)).sum(2)
    return votes * (support / (support + (rivals & inside).sum(2)).clamp_(min=1))
