"""From keypoint matches to the affine poses that many of them agree on.

One match already proposes a pose, since its keypoints have a size and an angle. The proposals vote
in coarse bins (Lowe's Hough transform). The fullest bins each start a fit, which takes in the
matches that agree with it, under a tolerance that shrinks. Nothing is random.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gpuvis.core.products import matmul
from gpuvis.core.table import Table
from gpuvis.features.geometry import (
    determinant,
    inverse,
    inverted,
    map_through,
    mapped,
    product,
    stretch,
    turn,
)

MAX_POSES = 256  # fitted per scene
PLACE_BIN = 0.25  # of the object's size
ANGLE_BIN = math.radians(30)
TOLERANCES = (0.12, 0.06, 0.04, 0.03, 0.025)  # of the object's size, in each round of fitting
MIN_TOLERANCE = 2.5  # pixels
MAX_TURN = math.radians(35)  # between a pose and a match that agrees with it
MAX_LOG_SCALE = 0.5  # likewise
MAX_STRETCH = 5.0  # of a pose; a plane seen from 78 degrees aside
SHARED_MATCHES = 0.3  # of a pose's matches; see `distinct_poses` for this and the next three
FEW_MATCHES = 0.15  # of the better pose's
SAME_CENTRE = 0.25  # of the better pose's sides
SAME_AREA = 2.5  # a factor


@dataclass(frozen=True, eq=False, repr=False)
class Pairs(Table):
    """Matches between pictures of objects and scenes, as (N, ...) rows or as (B, M, ...).

    Attributes:
        picture: the number of the picture, or -1 for padding.
        size: (..., 2) its width and height.
        source, target: (..., 2) the keypoint in the picture, and that in the scene.
        source_axes, target_axes: (..., 2, 2) their axes.
    """

    picture: Tensor
    size: Tensor
    source: Tensor
    target: Tensor
    source_axes: Tensor
    target_axes: Tensor

    def proposals(self) -> Tensor:
        """(..., 2, 3) the pose that each match alone implies."""
        linear = product(self.target_axes, inverse(self.source_axes))
        return map_through(linear, self.source, self.target)

    @cached_property
    def turn_and_scale(self) -> tuple[Tensor, Tensor]:
        """(...) the angles and log scales of the `proposals`."""
        return _turn_and_scale(self.proposals())


def seed_votes(pairs: Pairs, scene: Tensor) -> Tensor:
    """(N,) for one match in each bin of poses, the bin's votes, and 0 for the bin's others."""
    poses = pairs.proposals()
    angle, log_scale = _turn_and_scale(poses)
    octave = (log_scale / math.log(2)).round()
    cell = PLACE_BIN * pairs.size.prod(1).sqrt() * 2**octave
    x, y = (mapped(poses, pairs.size / 2) / cell[:, None]).T
    key = scene * (1 + pairs.picture.max()) + pairs.picture
    # Far bins may share a number. That only adds a vote to a seed, which is then verified.
    for place, count in ((octave, 16), (angle / ANGLE_BIN, 12), (x, 1024), (y, 1024)):
        key = key * count + place.round().long() % count
    key, order = key.sort(stable=True)
    first, stop = (torch.searchsorted(key, key, side=side) for side in ("left", "right"))
    votes = (stop - first) * (first == torch.arange(len(key), device=key.device))
    return torch.empty_like(votes).scatter_(0, order, votes)


def fit_poses(seeds: Pairs, pairs: Pairs) -> tuple[Tensor, Tensor]:
    """Grows a pose from each of (B, H) seed matches, among (B, M) matches.

    Returns:
        (B, H, 2, 3) poses, and (B, H, M) whether each match agrees. Nothing agrees with a pose
        that is mirrored, singular or too stretched.
    """
    own = (seeds.picture[..., None] == pairs.picture[:, None]) & (pairs.picture >= 0)[:, None]
    poses, terms = seeds.proposals(), _least_squares_terms(pairs)
    for tolerance in TOLERANCES:
        reach = tolerance * seeds.size.prod(-1).sqrt()
        agree = own & near(poses, reach, pairs) & similar(poses, pairs)
        poses = _solved(matmul(agree.double(), terms))
    sound = (determinant(poses) > 0) & (stretch(poses[..., :2]) <= MAX_STRETCH)
    return poses, agree & sound[..., None]


def distinct_poses(
    poses: Tensor, size: Tensor, agree: Tensor, pairs: Pairs, min_matches: int
) -> Tensor:
    """(B, H): which poses, of pictures of (B, H, 2) size, have enough matches and repeat none.

    A pose repeats a better one if it shares many matches with it. So does one of a like area that
    has the same centre, or only a few matches, inside the other's outline: such are left over by
    perspective, or come from another picture of the same thing.
    """
    members = agree.float()
    support = members.sum(2)
    rank = support - torch.arange(support.shape[1], device=poses.device) / support.shape[1]
    area = determinant(poses) * size.prod(-1)

    # From here on, dimension 1 is the better pose, and dimension 2 the one that may repeat it.
    shared = matmul(members, members.mT) > SHARED_MATCHES * support[:, None]
    alike = (area[..., None] / area[:, None]).log().abs() < math.log(SAME_AREA)
    few = support[:, None] < FEW_MATCHES * support[..., None]
    middle = matmul(members, pairs.target) / support[..., None]
    left_over = few & within_outline(poses, size, middle)
    centred = within_outline(poses, size, mapped(poses, size / 2), SAME_CENTRE)
    repeats = shared | (alike & (left_over | centred))
    return (support >= min_matches) & ~(repeats & (rank[..., None] > rank[:, None])).any(1)


def within_outline(poses: Tensor, size: Tensor, xy: Tensor, reach: float = 0.5) -> Tensor:
    """(B, H, N): which of (B, N, 2) scene points lie on (B, H) posed pictures of (B, H, 2) size.

    `reach` counts from a picture's centre, as a share of its sides.
    """
    place = mapped(inverted(poses)[:, :, None], xy[:, None]) / size[:, :, None] - 0.5
    return torch.maximum(*place.abs_().unbind(-1)) < reach


def _turn_and_scale(poses: Tensor) -> tuple[Tensor, Tensor]:
    """(...) the angles and log scales of (..., 2, 3) poses."""
    return turn(poses), determinant(poses).log() / 2


def near(poses: Tensor, reach: Tensor, pairs: Pairs) -> Tensor:
    """(B, H, M): the matches within (B, H) `reach`, in the picture's pixels, of each pose."""
    x, y = pairs.source[:, None].unbind(-1)
    dx, dy = (
        (row[..., 2:] - target[:, None]).addcmul_(row[..., :1], x).addcmul_(row[..., 1:2], y)
        for row, target in zip(poses.unbind(2), pairs.target.unbind(2), strict=True)
    )
    tolerance = (reach * determinant(poses).sqrt()).clamp_(min=MIN_TOLERANCE)
    return dx.square_().addcmul_(dy, dy) <= tolerance.square()[..., None]


def similar(poses: Tensor, pairs: Pairs) -> Tensor:
    """(B, H, M): the matches whose keypoints turn and grow as under each of (B, H) poses."""
    angle, log_scale = _turn_and_scale(poses)
    angles, log_scales = pairs.turn_and_scale
    turned = (angle[..., None] - angles[:, None]).cos_() >= math.cos(MAX_TURN)
    return turned & ((log_scale[..., None] - log_scales[:, None]).abs_() <= MAX_LOG_SCALE)


def _least_squares_terms(pairs: Pairs) -> Tensor:
    """(B, M, 13) what each match adds to the sums from which `_solved` gets a pose."""
    # The ends of the axes count as points too, so that matches on one line still fix a pose.
    source = torch.cat([pairs.source[..., None], pairs.source_axes], -1).double()
    target = torch.cat([pairs.target[..., None], pairs.target_axes], -1).double()
    both = torch.cat([source, target], -2)
    products = (both[..., None, :] * source[..., None, :, :]).sum(-1).flatten(-2)
    return torch.cat([torch.ones_like(products[..., :1]), both[..., 0], products], -1)


def _solved(sums: Tensor) -> Tensor:
    """The (..., 2, 3) least-squares poses of (..., 13) sums; NaN where no match is in them."""
    means, products = (sums[..., 1:] / sums[..., :1]).split([4, 8], -1)
    covariance = products.unflatten(-1, (4, 2)) - means[..., None] * means[..., None, :2]
    linear = product(covariance[..., 2:, :], inverse(covariance[..., :2, :]))
    return map_through(linear, means[..., :2], means[..., 2:]).float()
