"""`Hierarchy`: the paper's stages, from pixels to matches on every level."""

from typing import Self

import torch
from torch import Tensor

from gpuvis.features.regions import RegionDetector, Regions
from gpuvis.core.stage import Stage
from gpuvis.hierarchy.binding import Features, mirror
from gpuvis.hierarchy.codebook import Codebook
from gpuvis.hierarchy.grouping import Gestalt
from gpuvis.hierarchy.matcher import SynchronousMatcher
from gpuvis.hierarchy.matches import Matches
from gpuvis.hierarchy.space import ConceptualSpace


class Hierarchy(Stage):
    def __init__(self, regions=None, codebook=None, grouping=None, space=None, matcher=None):
        super().__init__()
        self.regions = regions or RegionDetector()
        self.codebook = codebook or Codebook()
        self.grouping = grouping
        self.space = space or ConceptualSpace()
        self.matcher = matcher or SynchronousMatcher()
        self.register_fitted("geometry", "words", "region_counts")

    def fit(self, canvases, extra=None):
        for stage in (self, self.codebook, self.space):
            stage.clear()
        return self.add(canvases, extra)

    def add(self, canvases, extra=None):
        regions = self.regions.padded(canvases)
        patches, real = regions.patches, regions.strength > 0
        counts = real.sum(1)
        if extra is not None:
            more, uses = self.regions.padded(extra[0]), extra[1]
            used, which = uses.sort(dim=1, descending=True, stable=True)
            most = int(uses.sum(1).max())
            used, which = used[:, :most], which[:, :most]
            patches = torch.cat([patches, more.patches[which].flatten(1, 2)], 1)
            real = torch.cat([real, ((more.strength[which] > 0) & used[..., None]).flatten(1)], 1)
        self.codebook.add(patches, real)
        own = torch.arange(len(canvases), device=self.device) + len(self.words)
        features = self._features(regions, own[:, None], None)
        self.space.add(*self.matcher.bind_alone(features))
        self.append(
            geometry=features.geometry.transpose(0, 1), words=features.words, region_counts=counts
        )
        return self

    def forward(self, canvases, candidates, mirrored=None):
        if mirrored is None:
            mirrored = torch.zeros_like(candidates, dtype=torch.bool)
        regions = canvases if isinstance(canvases, Regions) else self.regions.padded(canvases)
        image = self._features(regions, candidates, mirrored)
        flat = candidates.flatten()
        prototype = Features(
            mirror(self.geometry[flat].transpose(0, 1), mirrored.flatten()), self.words[flat]
        )
        levels = self.matcher(prototype, image, self.space, flat)
        counts = torch.stack([level.count for level in levels], 1).unflatten(0, candidates.shape)
        return Matches(counts, (regions.strength > 0).sum(1), mirrored, prototype, image, levels)

    def _features(self, regions, candidates, mirrored):
        words = self.codebook(regions.patches, candidates, mirrored).where(
            regions.strength[:, None] > 0, -1
        )
        geometry = torch.stack(
            [*regions.xy.unbind(2), regions.radius, regions.angle.cos(), regions.angle.sin()]
        )
        features = Features(
            geometry[:, :, None].expand(-1, *words.shape).flatten(1, 2), words.flatten(0, 1)
        )
        if self.grouping is not None:
            features, _ = self.grouping(
                features, regions.edge[:, None].expand_as(words).flatten(0, 1)
            )
        return features
