"""`Parts`: a categorizer's stages, and the steps that every kind of comparison shares."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gpuvis.categorize.candidates import Candidates
from gpuvis.categorize.colour import CELLS, ColourHistogram
from gpuvis.categorize.feature_map import orders_of
from gpuvis.categorize.framing import Frames, outlined
from gpuvis.categorize.gallery import Described
from gpuvis.categorize.geometry import cell_points, composed, from_pixels, smoothed, turn_of, warped
from gpuvis.categorize.invariance import Invariance
from gpuvis.categorize.occlusion import Occlusion, nothing_hidden
from gpuvis.categorize.rotation_search import RotationSearch
from gpuvis.categorize.scene_search import SceneSearch
from gpuvis.categorize.verification import BlockVerifier
from gpuvis.core.device import chunks
from gpuvis.features.geometry import determinant, inverted
from gpuvis.hierarchy import Hierarchy, Poses

BYTES_PER_CANVAS_PIXEL = 120  # while its features are computed
SUBJECT = 0.8  # in unit coordinates, how far from a picture's middle its subject tends to lie
TEXTURE = 0.6  # weight in a whole picture of the features without a direction
SURROUNDINGS = 6.0  # pixels around a mask that belong to the picture's subject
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

    def describe_canvases(self, frames: Frames) -> Described:
        """Describes the frames' objects, or their pictures where they have no mask."""
        to_original = composed(frames.to_original, frames.to_scene)
        return self.describe(frames.canvas, frames.masked, to_original)

    def describe_scenes(self, frames: Frames) -> Described:
        """Describes the frames' whole pictures, without the plain surface around an object."""
        side = frames.scene.shape[-1]
        mask = warped(frames.canvas[:, 3:], inverted(frames.to_scene)[:, None], side)[:, :, 0]
        near = smoothed(mask, side, SURROUNDINGS).mul_(8).clamp_(max=1)
        scene = torch.cat([frames.scene[:, :3], frames.scene[:, 3:] * near], 1)
        return self.describe(scene, torch.zeros_like(frames.masked), frames.to_original)

    def describe(self, canvas: Tensor, masked: Tensor, to_original: Tensor) -> Described:
        """Describes (B, 4, S, S) canvases, of which the (B,) `masked` show cut-out objects."""
        size = determinant(to_original).abs().sqrt()
        parts = self.chunks(len(canvas), BYTES_PER_CANVAS_PIXEL * canvas.shape[-1] ** 2)
        return Described.cat([self._describe(canvas[at], masked[at], size[at]) for at in parts])

    def features_of(self, canvas: Tensor, masked: Tensor) -> Tensor:
        """(B, C, s, s) features of canvases; a whole picture has none on its padding."""
        features = self.features(outlined(canvas, masked))
        shown = smoothed(canvas[:, 3:], features.shape[-1], 0.75)
        return features * shown.where(~masked[:, None, None, None], 1)

    def _describe(self, canvas: Tensor, masked: Tensor, size: Tensor) -> Described:
        features, cut_out = self.features_of(canvas, masked), masked[:, None, None, None]
        orders = orders_of(self.features, features)
        features *= _subject_weights(orders, features.shape[-1]).where(~cut_out, 1)
        rings = self.rotation_search(features, orders, nothing_hidden(len(canvas), canvas.device))
        small = smoothed(canvas, CELLS, 0.625)
        colours = small[:, :3] / small[:, 3:].clamp(min=0.05).where(cut_out, 1)
        histogram = self.colour(colours.flatten(2), small[:, 3].flatten(1))
        return Described(features, rings.spectra[:, 0], rings.energy, histogram, size)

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


def _subject_weights(orders: Tensor, side: int) -> Tensor:
    """(C, side, side) weights that play down a picture's background: its rim and its texture."""
    distance = cell_points(side, orders.device)[:2].square().sum(0).view(side, side)
    return (distance / (-2 * SUBJECT**2)).exp() * torch.where(orders == 0, TEXTURE, 1)[
        :, None, None
    ]
