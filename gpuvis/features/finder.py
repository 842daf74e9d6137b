"""`ObjectFinder`: known objects, and their affine poses, in cluttered scenes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from gpuvis.core.detections import BatchDetections, bounding_box
from gpuvis.core.images import Images, ImagesLike, MasksLike
from gpuvis.core.ragged import Ragged, segment_rank
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError
from gpuvis.features.geometry import mapped, turn
from gpuvis.features.instances import Instances
from gpuvis.features.keypoints import Keypoints
from gpuvis.features.recognition import KnownFeatures, recognize
from gpuvis.features.sift import SIFT, gathered
from gpuvis.learn.points import checked_count

SCENE_FEATURES = 10_000  # enough for a small object among much else
PICTURE_FEATURES = 2_000  # the strongest, which are those that a smaller copy still shows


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
        known = KnownFeatures(self.xy, self.axes, self.descriptors, self.picture)
        tables, owners, used = [empty], [empty.picture], 0
        for batch, features in self.sift.stream(images, batch_size=batch_size):
            for copies, points in recognize(features, known, self.sizes, self.min_matches):
                found = self._instances(
                    copies.picture, copies.pose, copies.matches, copies.evidence, points
                )
                tables.append(replace(found, first_keypoint=found.first_keypoint + used))
                owners.append(batch.index[copies.scene])
                used += len(found.keypoints)
        keypoints = Keypoints.cat([table.keypoints for table in tables])
        found = replace(Instances.cat(tables), keypoints=keypoints)
        order = found.score.argsort(descending=True, stable=True)
        return BatchDetections.grouped(found.take(order), torch.cat(owners)[order], len(images))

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
