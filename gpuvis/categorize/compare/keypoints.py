"""`KeypointCue`: local features that agree on a pose, for objects with print or a pattern."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gpuvis.categorize.compare.cue import WeightedStage
from gpuvis.categorize.locate.masking import eroded
from gpuvis.categorize.locate.regions import Regions
from gpuvis.core.ragged import Ragged, segment_rank
from gpuvis.features.geometry import inverted, mapped
from gpuvis.features.keypoints import Features
from gpuvis.features.recognition import KnownFeatures, Recognized, recognize
from gpuvis.features.sift import SIFT
from gpuvis.io.decode import Picture
from gpuvis.io.pixels import shrunk

LEAST_SIDE = 128  # pixels; with a shorter longer side, a picture has too few keypoints
KEPT = 256  # keypoints of a prototype, the strongest; matching takes time in proportion
FEW = 30  # keypoints; a prototype with fewer is not looked for
STRONG = 0.025  # response of a keypoint that print gives, and shading or grain does not
BY_CHANCE = 3  # matches that agree on a pose in unrelated pictures
RATIO = 0.9  # looser than Lowe's, since the pose weeds out false matches
POSES = 16  # that are fitted in a picture


class KeypointCue(WeightedStage):
    """Counts the SIFT keypoints of a picture that agree on a pose of each prototype.

    Args:
        textured: strong keypoints inside its outline, from which a prototype counts as textured.
            Lower it to use this cue on plainer objects, at about twice the time for each picture.
        sift: the features.
        weight: see `WeightedStage`.
    """

    def __init__(
        self, textured: int = 30, sift: SIFT | None = None, weight: float | None = None
    ) -> None:
        super().__init__(weight)
        self.textured = textured
        self.sift = sift or SIFT(640, contrast=0.02, max_side=320)

    def describe(
        self, pictures: Sequence[Picture], objects: Regions
    ) -> tuple[KnownFeatures, Tensor]:
        """The keypoints on the objects of P pictures, and (P,) whether each is textured."""
        features, boxes = self._features(pictures), objects.boxes()
        found, owner = features.rows, features.owner
        boxed = ((found.xy >= boxes[owner, :2]) & (found.xy <= boxes[owner, 2:])).all(1)
        # Any outline has keypoints, so only those inside it tell of print or a pattern.
        interior, cells = eroded(objects.subject[:, None], 1)[:, 0], objects.subject.shape[-1]
        place = (mapped(inverted(objects.to_original)[owner], found.xy) + 1) * (cells / 2)
        x, y = place.clamp_(0, cells - 1).long().T
        printed = (interior[owner, y, x] > 0.5) & (found.response > STRONG)
        counts = owner.new_zeros(len(pictures), 2).index_add_(
            0, owner, torch.stack([boxed, printed], 1).long()
        )
        known = KnownFeatures(found.xy, found.axes, found.descriptors.half(), owner)
        rows = (boxed & (counts[owner, 0] >= FEW)).nonzero()[:, 0]
        return known.take(rows[segment_rank(owner[rows]) < KEPT]), counts[:, 1] >= self.textured

    def forward(
        self, pictures: Sequence[Picture], known: KnownFeatures, sizes: Tensor
    ) -> Recognized | None:
        """The copies in B pictures, of prototypes of these (P, 2) sizes; None for none."""
        rounds = recognize(self._features(pictures), known, sizes, BY_CHANCE, RATIO, POSES)
        found = [copies for copies, _ in rounds]
        return Recognized.cat(found) if found else None

    def _features(self, pictures: Sequence[Picture]) -> Ragged[Features]:
        large = [n for n, p in enumerate(pictures) if max(p.pixels.shape[1:]) >= LEAST_SIDE]
        found = self.sift([_reduced(pictures[n], self.sift.max_side) for n in large])
        rows = torch.tensor(large, dtype=torch.long, device=self.device)
        return replace(found, owner=rows[found.owner], count=len(pictures))


def support_of(found: Recognized, pictures: int, prototypes: int) -> Tensor:
    """(B, P) the logarithm of the evidence beyond chance, or 0."""
    support = found.evidence.new_zeros(pictures * prototypes)
    beyond = (found.evidence - BY_CHANCE).log1p()
    support.scatter_reduce_(0, found.scene * prototypes + found.picture, beyond, "amax")
    return support.view(pictures, prototypes)


def _reduced(picture: Picture, side: int) -> Picture:
    return replace(picture, pixels=shrunk(picture.pixels[None], side)[0])
