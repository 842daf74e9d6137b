"""`Parts`: a categorizer's stages, and the steps that every kind of comparison shares."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor, nn

from gpuvis.categorize.candidates import Candidates
from gpuvis.categorize.colour import ColourHistogram
from gpuvis.categorize.feature_map import orders_of
from gpuvis.categorize.gallery import Described
from gpuvis.categorize.geometry import composed, from_pixels, turn_of
from gpuvis.categorize.invariance import Invariance
from gpuvis.categorize.occlusion import Occlusion
from gpuvis.categorize.rotation_search import RotationSearch
from gpuvis.categorize.scene_search import SceneSearch
from gpuvis.categorize.verification import BlockVerifier
from gpuvis.core.device import chunks
from gpuvis.features.geometry import determinant, inverted
from gpuvis.hierarchy import Hierarchy, Poses

FEW = 8  # prototypes for which `verified` is the number verified


@dataclass(frozen=True)
class Parts:
    """The stages and settings of one call; `Categorizer` describes them."""

    features: nn.Module
    colour: ColourHistogram
    occlusion: Occlusion
    rotation_search: RotationSearch
    scene_search: SceneSearch
    hierarchy: Hierarchy | None
    poses: Poses
    verifier: BlockVerifier
    invariance: Invariance
    verified: int
    traced: int
    searched: bool
    batch_size: int | None

    @property
    def levels(self) -> int:
        """How many levels the hierarchy has above H0."""
        return 0 if self.hierarchy is None else self.hierarchy.matcher.levels

    def chunks(self, count: int, bytes_each: int) -> Iterator[slice]:
        """Slices of `count` images that each need this much working memory."""
        return chunks(count, bytes_each, self.verifier.device, self.batch_size)

    def orders(self, described: Described) -> Tensor:
        """(C,) how the channels of these features turn."""
        return orders_of(self.features, described.features)

    def verified_among(self, prototypes: int) -> int:
        """How many of these prototypes are verified for an image: it grows with the cube root."""
        return min(prototypes, math.ceil(self.verified * max(1, prototypes / FEW) ** (1 / 3)))

    def weights(self, candidates: Candidates, size: Tensor, gallery: Described) -> Tensor:
        """(B, N) the candidates' weights, lowered where size counts; (B,) is `Described.size`."""
        if self.invariance.size:
            return candidates.weight
        found = size[:, None] * determinant(candidates.pose).abs().sqrt()
        ratio = found / gallery.size[candidates.prototype]
        return candidates.weight * self.invariance.size_factor(ratio)

    def proposed(
        self, grey: Tensor, prototype: Tensor, mirrored: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Runs the hierarchy on (B, 1, S, S) canvases and (B, K) prototypes.

        Returns:
            (B, K, levels) match counts, (B, K * M, 2, 3) poses, and (B, K * M) which are real.
        """
        assert self.hierarchy is not None
        matches = self.hierarchy(grey, prototype, mirrored)
        maps, votes = (found.flatten(1, 2) for found in self.poses(matches))
        to_unit = from_pixels(grey.shape[-1], grey.device)
        poses = composed(to_unit, composed(maps, inverted(to_unit)))
        area = determinant(poses).abs()
        real = (votes > 0) & (area > 1 / 16) & (area < 16) & self.invariance.allows(*turn_of(poses))
        return matches.counts, poses.where(real[..., None, None], to_unit), real
