"""`ObjectFinder`: known objects, and their affine poses, in cluttered scenes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from gpuvis.core.detections import BatchDetections, bounding_box
from gpuvis.core.device import chunks
from gpuvis.core.images import Images, ImagesLike, MasksLike
from gpuvis.core.ragged import Ragged, segment_rank, segment_topk
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError
from gpuvis.features.consensus import MAX_POSES, Pairs, distinct_poses, fit_poses, seed_votes
from gpuvis.features.evidence import pose_evidence
from gpuvis.features.geometry import mapped, turn
from gpuvis.features.instances import Instances
from gpuvis.features.keypoints import Features, Keypoints
from gpuvis.features.matching import RATIO, distinct_nearest
from gpuvis.features.sift import SIFT, gathered
from gpuvis.learn.points import checked_count

SCENE_FEATURES = 10_000  # enough for a small object among much else
PICTURE_FEATURES = 2_000  # the strongest, which are those that a smaller copy still shows
FIT_BYTES = 32  # of working memory per pose and match


class ObjectFinder(Stage):
    """Finds every copy of some textured, roughly flat or rigid objects, from a picture of each.

    Args:
        min_matches: how many keypoints must agree on a pose; those of repeated texture count
            less. Fewer finds more hidden objects, and more that are not there.
        sift: the features. `SIFT(10_000, affine=True)` reaches views from further aside.

    Attributes:
        labels: of the fitted pictures.
    """

    xy: Tensor
    axes: Tensor
    descriptors: Tensor
    picture: Tensor
    sizes: Tensor

    def __init__(self, min_matches: int = 6, sift: SIFT | None = None) -> None:
        super().__init__()
        self.min_matches = checked_count("min_matches", min_matches, 3)
        self.sift = sift or SIFT(SCENE_FEATURES)
        self.labels: tuple[str, ...] = ()
        self.register_fitted("xy", "axes", "descriptors", "picture", "sizes")

    def get_extra_state(self) -> dict[str, list[str]]:
        return {"labels": list(self.labels)}

    def set_extra_state(self, state: dict[str, list[str]]) -> None:
        self.labels = tuple(state["labels"])

    def fit(
        self, pictures: ImagesLike, labels: Sequence[str] | None = None, masks: MasksLike = None
    ) -> Self:
        """Learns pictures that each show one object, closely cropped or masked.

        Pictures may share a label. Without labels, a file's label is its name, or its subfolder's.
        """
        images = Images(pictures, masks)
        labels = tuple(images.labelled(labels))
        sizes, parts = self._anchor.new_empty(len(images), 2), []
        for batch, found in self.sift.stream(images):
            sizes[batch.index] = batch.original_size
            kept = segment_rank(found.owner) < PICTURE_FEATURES
            parts.append(
                (batch.index, Ragged(found.rows.take(kept), found.owner[kept], len(found)))
            )
        features = gathered(parts, self.sift.no_features())
        for name, label, own in zip(images.names, labels, features, strict=True):
            if len(own) < self.min_matches:
                raise GpuvisError(
                    f"{name or label}: has {len(own)} keypoints, and finding it takes "
                    f"{self.min_matches}; use a larger or sharper picture, with some texture"
                )
        self.xy, self.axes = features.rows.xy, features.rows.axes
        self.descriptors, self.picture = features.rows.descriptors, features.owner
        self.sizes, self.labels = sizes, labels
        return self

    def forward(
        self, scenes: ImagesLike, masks: MasksLike = None, batch_size: int | None = None
    ) -> BatchDetections[Instances]:
        """The objects in each scene; none is an answer."""
        self.require_fitted()
        images, empty = Images(scenes, masks), self._no_instances()
        tables, owners, used = [empty], [empty.picture], 0
        for batch, features in self.sift.stream(images, batch_size=batch_size):
            for found, scene in self._find(features):
                tables.append(replace(found, first_keypoint=found.first_keypoint + used))
                owners.append(batch.index[scene])
                used += len(found.keypoints)
        keypoints = Keypoints.cat([table.keypoints for table in tables])
        found = replace(Instances.cat(tables), keypoints=keypoints)
        order = found.score.argsort(descending=True, stable=True)
        return BatchDetections.grouped(found.take(order), torch.cat(owners)[order], len(images))

    def _find(self, features: Ragged[Features]) -> Iterator[tuple[Instances, Tensor]]:
        """Yields detections with their (N,) scenes, for some scenes at a time."""
        pairs, points, known, scene = self._match(features)
        if len(pairs) < self.min_matches:
            return
        votes = seed_votes(pairs, scene)
        best = segment_topk(votes, scene, MAX_POSES)
        best = best[votes[best] > 0]
        seed_rows = _padded(best, scene[best], len(features))
        rows = _padded(torch.arange(len(scene), device=self.device), scene, len(features))
        each = FIT_BYTES * seed_rows.shape[1] * rows.shape[1]
        for part in chunks(len(features), each, self.device):
            seeds, own = _take_padded(pairs, seed_rows[part]), _take_padded(pairs, rows[part])
            poses, agree = fit_poses(seeds, own)
            distinct = distinct_poses(poses, seeds.size, agree, own, self.min_matches)
            # Few poses are distinct, and only those are weighed.
            scenes, slots = distinct.nonzero().T
            if not len(slots):
                continue
            slots = _padded(slots, scenes, len(distinct))
            taken = torch.arange(len(slots), device=self.device)[:, None], slots
            seeds, poses = _take_padded(pairs, seed_rows[part][taken]), poses[taken]
            agree = agree[taken] & (slots >= 0)[..., None]
            evidence = pose_evidence(poses, seeds, agree, own, known[rows[part]])
            hit = (evidence >= self.min_matches).nonzero(as_tuple=True)
            detection, member = agree[hit].nonzero().T
            used = points.take(rows[part][hit[0][detection], member])
            found = self._instances(
                seeds.picture[hit], poses[hit], agree[hit].sum(1), evidence[hit], used
            )
            yield found, hit[0] + part.start

    def _match(self, features: Ragged[Features]) -> tuple[Pairs, Keypoints, Tensor, Tensor]:
        """The matches, their scene keypoints, (N,) fitted keypoints and (N,) ascending scenes.

        The scene's keypoints choose, so that each copy of an object gets matches of its own.
        """
        found = features.rows
        matches = distinct_nearest(found.descriptors, self.descriptors, RATIO, self.picture)
        scene = features.owner[matches.first]
        # A point with two orientations is in two rows that follow each other, but is one witness.
        places = torch.cat([found.xy[matches.first], self.xy[matches.second], scene[:, None]], 1)
        fresh = (places.diff(dim=0, prepend=places[:1] - 1) != 0).any(1).nonzero()[:, 0]
        points = Keypoints(found.xy, found.axes, found.response).take(matches.first[fresh])
        known = matches.second[fresh]
        picture = self.picture[known]
        pairs = Pairs(
            picture, self.sizes[picture], self.xy[known], points.xy, self.axes[known], points.axes
        )
        return pairs, points, known, scene[fresh]

    def _instances(
        self, picture: Tensor, pose: Tensor, matches: Tensor, score: Tensor, used: Keypoints
    ) -> Instances:
        width, height = self.sizes[picture].T
        zero = torch.zeros_like(width)
        outline = torch.stack([zero, zero, width, zero, width, height, zero, height], 1) - 0.5
        corners = mapped(pose[:, None], outline.view(-1, 4, 2))
        return Instances(
            names=self.labels,
            label_index=picture,
            score=score,
            box=bounding_box(corners),
            angle=turn(pose),
            picture=picture,
            matches=matches,
            pose=pose,
            corners=corners,
            first_keypoint=matches.cumsum(0) - matches,
            keypoints=used,
        )

    def _no_instances(self) -> Instances:
        none, used = self.picture[:0], Keypoints(self.xy[:0], self.axes[:0], self.xy[:0, 0])
        return self._instances(none, self.xy.new_empty(0, 2, 3), none, used.response, used)


def _padded(rows: Tensor, owner: Tensor, count: int) -> Tensor:
    """(count, M) the (N,) row numbers of each of the (N,) ascending owners, and then -1."""
    rank = segment_rank(owner)
    table = rows.new_full((count, int(rank.max()) + 1), -1)
    table[owner, rank] = rows
    return table


def _take_padded(pairs: Pairs, rows: Tensor) -> Pairs:
    taken = pairs.map(lambda column: column[rows])
    return replace(taken, picture=taken.picture.masked_fill(rows < 0, -1))
