"""Recognizing known pictures among a scene's keypoints: matching, then consensus on poses."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gpuvis.core.device import chunks
from gpuvis.core.ragged import Ragged, segment_rank, segment_topk
from gpuvis.core.table import Table
from gpuvis.features.consensus import MAX_POSES, Pairs, distinct_poses, fit_poses, seed_votes
from gpuvis.features.evidence import pose_evidence
from gpuvis.features.keypoints import Features, Keypoints
from gpuvis.features.matching import RATIO, distinct_nearest

FIT_BYTES = 32  # of working memory per pose and match


@dataclass(frozen=True, eq=False, repr=False)
class KnownFeatures(Table):
    """K keypoints of known pictures: as `Features`, with the (K,) `picture` that each lies in."""

    xy: Tensor
    axes: Tensor
    descriptors: Tensor
    picture: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Recognized(Table):
    """N copies of known pictures.

    Attributes:
        scene, picture: (N,) where each was found, and what it is a copy of.
        pose: (N, 2, 3) from the picture to the scene.
        matches: (N,) keypoints that agree on the pose.
        evidence: (N,) what they are worth; see `pose_evidence`.
    """

    scene: Tensor
    picture: Tensor
    pose: Tensor
    matches: Tensor
    evidence: Tensor


def recognize(
    features: Ragged[Features],
    known: KnownFeatures,
    sizes: Tensor,
    min_matches: int,
    ratio: float = RATIO,
    max_poses: int = MAX_POSES,
) -> Iterator[tuple[Recognized, Keypoints]]:
    """Yields the copies in some scenes at a time, and the scenes' keypoints that they used.

    Args:
        features: of the scenes.
        known, sizes: the pictures' keypoints, and their (P, 2) widths and heights.
        min_matches: the least evidence of a copy.
        ratio: see `match_descriptors`.
        max_poses: that are fitted in a scene.
    """
    pairs, points, keypoint, scene = _match(features, known, sizes, ratio)
    if len(pairs) < min_matches:
        return
    votes = seed_votes(pairs, scene)
    best = segment_topk(votes, scene, max_poses)
    best = best[votes[best] > 0]
    seed_rows = _padded(best, scene[best], len(features))
    rows = _padded(torch.arange(len(scene), device=scene.device), scene, len(features))
    each = FIT_BYTES * seed_rows.shape[1] * rows.shape[1]
    for part in chunks(len(features), each, scene.device):
        seeds, own = _take_padded(pairs, seed_rows[part]), _take_padded(pairs, rows[part])
        poses, agree = fit_poses(seeds, own)
        distinct = distinct_poses(poses, seeds.size, agree, own, min_matches)
        # Few poses are distinct, and only those are weighed.
        scenes, slots = distinct.nonzero().T
        if not len(slots):
            continue
        slots = _padded(slots, scenes, len(distinct))
        taken = torch.arange(len(slots), device=scene.device)[:, None], slots
        seeds, poses = _take_padded(pairs, seed_rows[part][taken]), poses[taken]
        agree = agree[taken] & (slots >= 0)[..., None]
        evidence = pose_evidence(poses, seeds, agree, own, keypoint[rows[part]])
        hit = (evidence >= min_matches).nonzero(as_tuple=True)
        copy, member = agree[hit].nonzero().T
        found = Recognized(
            hit[0] + part.start, seeds.picture[hit], poses[hit], agree[hit].sum(1), evidence[hit]
        )
        yield found, points.take(rows[part][hit[0][copy], member])


def _match(
    features: Ragged[Features], known: KnownFeatures, sizes: Tensor, ratio: float
) -> tuple[Pairs, Keypoints, Tensor, Tensor]:
    """The matches, their scene keypoints, (N,) known keypoints and (N,) ascending scenes.

    The scene's keypoints choose, so that each copy of an object gets matches of its own.
    """
    found = features.rows
    matches = distinct_nearest(found.descriptors, known.descriptors.float(), ratio, known.picture)
    scene = features.owner[matches.first]
    # A point with two orientations is in two consecutive rows, but must vote only once.
    places = torch.cat([found.xy[matches.first], known.xy[matches.second], scene[:, None]], 1)
    fresh = (places.diff(dim=0, prepend=places[:1] - 1) != 0).any(1).nonzero()[:, 0]
    points = Keypoints(found.xy, found.axes, found.response).take(matches.first[fresh])
    rows = matches.second[fresh]
    picture = known.picture[rows]
    pairs = Pairs(picture, sizes[picture], known.xy[rows], points.xy, known.axes[rows], points.axes)
    return pairs, points, rows, scene[fresh]


def _padded(rows: Tensor, owner: Tensor, count: int) -> Tensor:
    """(count, M) the (N,) row numbers of each of the (N,) ascending owners, and then -1."""
    rank = segment_rank(owner)
    table = rows.new_full((count, int(rank.max()) + 1), -1)
    table[owner, rank] = rows
    return table


def _take_padded(pairs: Pairs, rows: Tensor) -> Pairs:
    taken = pairs.map(lambda column: column[rows])
    return replace(taken, picture=taken.picture.masked_fill(rows < 0, -1))
