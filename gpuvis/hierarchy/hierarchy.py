"""`Hierarchy`: the paper's stages, from pixels to matches on every level."""

from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor

from gpuvis.core.device import chunk_size, chunks, upload
from gpuvis.core.images import luma
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError
from gpuvis.features.regions import RegionDetector, Regions
from gpuvis.features.scale_space import ScaleSpace
from gpuvis.hierarchy.binding import H0, mirror
from gpuvis.hierarchy.codebook import Codebook
from gpuvis.hierarchy.grouping import Gestalt
from gpuvis.hierarchy.matcher import SynchronousMatcher
from gpuvis.hierarchy.matches import Level, Matches
from gpuvis.hierarchy.space import ConceptualSpace
from gpuvis.hierarchy.trace import Parts, Trace
from gpuvis.io.pixels import as_float, checked_pixels

# A pass launches over a thousand small operations, so its chunks may outgrow a CPU's cache.
LEAST_CHUNK_BYTES = 128 * 2**20


class Hierarchy(Stage):
    """Matches images with prototypes, level by level. The defaults are fast; see also `paper`.

    Pictures are (B, 1 or 3, H, W) canvases on which an object is about 60 to 90 pixels across.

    Args:
        regions, codebook, space, matcher: the stages; None takes the default.
        grouping: None leaves the regions ungrouped.

    Attributes:
        geometry: (P, 5, N) x, y, radius, cosine and sine of each prototype's regions.
        words: (P, N) their words; -1 for a filler.
        edges: (P, N) their edge flags.
    """

    geometry: Tensor
    words: Tensor
    edges: Tensor

    def __init__(
        self,
        regions: RegionDetector | None = None,
        codebook: Codebook | None = None,
        grouping: Gestalt | None = None,
        space: ConceptualSpace | None = None,
        matcher: SynchronousMatcher | None = None,
    ) -> None:
        super().__init__()
        self.regions = regions or RegionDetector()
        self.codebook = codebook or Codebook()
        self.grouping = grouping
        self.space = space or ConceptualSpace()
        self.matcher = matcher or SynchronousMatcher()
        self.register_fitted("geometry", "words", "edges")

    @classmethod
    def paper(cls, **stages: Any) -> Self:
        """The paper's steps, with beams wide enough to decide by count. `stages` replace some."""
        written: dict[str, Any] = {
            "regions": RegionDetector(
                ScaleSpace(octaves=4, levels=2, sigma=0.9),
                peaks="extrema",
                spacing=1.0,
                contrast=0.01,
                max_regions=320,
                evenness=0.0,
                patch_size=9,
            ),
            "codebook": Codebook(signed=False),
            "grouping": Gestalt(),
            "space": ConceptualSpace(deviations=(4.0, 4.0, 1.5)),
            "matcher": SynchronousMatcher(
                partners=4, image_partners=24, beam=256, matches=4, growth=0.26, crowding=0.05
            ),
        }
        return cls(**(written | stages))

    @property
    def region_counts(self) -> Tensor:
        """(P,) the regions of each prototype. One with none matches nothing."""
        self.require_fitted()
        return (self.words >= 0).sum(1)

    def fit(self, canvases: Tensor, extra: tuple[Tensor, Tensor] | None = None) -> Self:
        """Forgets all prototypes, then does `add`."""
        learned = self._examples(canvases, extra)
        self.clear()
        return self._learn(*learned)

    def add(self, canvases: Tensor, extra: tuple[Tensor, Tensor] | None = None) -> Self:
        """Learns P more prototypes, each on its own.

        Args:
            extra: E more canvases, and (P, E) flags that say whose codebooks learn from them.
        """
        return self._learn(*self._examples(canvases, extra))

    def forward(
        self,
        canvases: Tensor,
        candidates: Tensor | None = None,
        mirrored: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Matches:
        """Matches B images with K prototypes each.

        Args:
            candidates: (B, K) the prototypes to try; without it, all.
            mirrored: (B, K) bool, where to try the prototype's mirror image.
            batch_size: images per chunk, in place of what suits the memory.
        """
        return self._matches(self.matcher, canvases, candidates, mirrored, batch_size)

    def trace(self, canvas: Tensor, prototype: int, mirrored: bool = False) -> Trace:
        """Matches one (1 or 3, H, W) canvas with one prototype, to be looked at.

        The beams are wide, so it finds more, and reaches higher levels, than `forward` does.
        """
        tried, flags = (torch.tensor([[value]], device="cpu") for value in (prototype, mirrored))
        return self._matches(self.matcher.widened(), canvas[None], tried, flags, None).pair(0)

    def features(self, prototype: int = 0) -> Parts:
        """The H0 features of one prototype."""
        self.require_fitted()
        row = range(len(self.words))[prototype]
        rows = slice(row, row + 1)
        padded = self._grouped(self.geometry[rows], self.words[rows], self.edges[rows])
        return Parts.of(padded.to("cpu"), torch.zeros(1, dtype=torch.bool, device="cpu"))[0]

    def _matches(
        self,
        matcher: SynchronousMatcher,
        canvases: Tensor,
        candidates: Tensor | None,
        mirrored: Tensor | None,
        batch_size: int | None,
    ) -> Matches:
        self.require_fitted()
        regions = self._detect(canvases, batch_size)
        candidates, mirrored = self._checked(len(regions), candidates, mirrored)
        blocks = [
            self._match(
                matcher, regions.take(rows), candidates[rows, columns], mirrored[rows, columns]
            )
            for rows, columns in self._blocks(len(regions), candidates.shape[1], batch_size)
        ]
        prototypes, images, levels = zip(*blocks, strict=True)
        return Matches(
            mirrored,
            (regions.strength > 0).sum(1),
            H0.cat(prototypes),
            H0.cat(images),
            tuple(Level.cat(parts) for parts in zip(*levels, strict=True)),
        )

    def _detect(self, canvases: Tensor, batch_size: int | None = None) -> Regions:
        shape = tuple(getattr(canvases, "shape", ()))
        if (
            not isinstance(canvases, Tensor)
            or len(shape) != 4
            or shape[1] not in (1, 3)
            or 0 in shape
        ):
            raise GpuvisError(
                f"canvases are a {type(canvases).__name__} of shape {shape}; "
                "give a (B, 1 or 3, H, W) tensor of at least one picture"
            )
        grey = luma(as_float(checked_pixels(upload(canvases.detach(), self.device))))
        size = self._chunk_size(self.regions.bytes_per_image(shape[2] * shape[3]), batch_size)
        return Regions.cat([self.regions.padded(some) for some in grey.split(size)])

    def _examples(
        self, canvases: Tensor, extra: tuple[Tensor, Tensor] | None
    ) -> tuple[Regions, Regions, Tensor]:
        """The prototypes' regions, those of the extra canvases, and the (P, E) flags."""
        regions = self._detect(canvases)
        if extra is None or not len(extra[0]):
            return regions, regions.take(slice(0)), regions.edge[:, :0]
        more, uses = self._detect(extra[0]), extra[1].to(self.device, torch.bool)
        if uses.shape != (len(regions), len(more)):
            raise GpuvisError(
                f"the extra canvases' flags have the shape {tuple(uses.shape)}; "
                f"give ({len(regions)}, {len(more)}), a row for each prototype"
            )
        return regions, more, uses

    def _learn(self, regions: Regions, more: Regions, uses: Tensor) -> Self:
        most = int(uses.sum(1).max())
        used, which = (part[:, :most] for part in uses.sort(descending=True, stable=True))
        each = (
            self.matcher.bytes_per_pair(regions.edge.shape[1])
            + 4 * most * regions.patches[0].numel()
        )
        for rows in chunks(len(regions), each, self.device, self._chunk_size(each)):
            own, others = regions.take(rows), which[rows]
            lent = (more.strength[others] > 0) & used[rows, :, None]
            self.codebook.add(
                torch.cat([own.patches, more.patches[others].flatten(1, 2)], 1),
                torch.cat([own.strength > 0, lent.flatten(1)], 1),
            )
            new = torch.arange(len(own), device=self.device) + len(self.words)
            geometry, words = _geometry(own), self._words(own, new[:, None], None)
            self.space.add(*self.matcher.bind_alone(self._grouped(geometry, words, own.edge)))
            self.append(geometry=geometry, words=words, edges=own.edge)
        return self

    def _checked(
        self, images: int, candidates: Tensor | None, mirrored: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        known = len(self.words)
        if candidates is None:
            candidates = torch.arange(known, device=self.device).expand(images, known)
        candidates = torch.as_tensor(candidates, device=self.device)
        if mirrored is None:
            mirrored = torch.zeros_like(candidates)
        mirrored = torch.as_tensor(mirrored, device=self.device)
        shape = tuple(candidates.shape)
        if len(shape) != 2 or shape[0] != images or not shape[1] or mirrored.shape != shape:
            raise GpuvisError(
                f"candidates have the shape {shape} and mirrored {tuple(mirrored.shape)}; "
                f"give ({images}, K) for both, a row for each image"
            )
        if candidates.is_floating_point() or ((candidates < 0) | (candidates >= known)).any():
            raise GpuvisError(f"candidates must be prototypes' numbers, from 0 to {known - 1}")
        return candidates.long(), mirrored.bool()

    def _chunk_size(self, bytes_each: int, requested: int | None = None) -> int:
        size = chunk_size(bytes_each, self.device, requested)
        roomy = requested is None and self.device.type == "cpu"
        return max(size, LEAST_CHUNK_BYTES // bytes_each) if roomy else size

    def _blocks(
        self, images: int, each: int, batch_size: int | None
    ) -> Iterator[tuple[slice, slice]]:
        """Slices of the (B, K) pairs, in row order: whole rows, or parts of a long one."""
        pairs = self._chunk_size(self.matcher.bytes_per_pair(self.words.shape[1]))
        rows = (batch_size or pairs // each) if each <= pairs else 1
        for row in range(0, images, rows):
            for column in range(0, each, pairs):
                yield slice(row, row + rows), slice(column, column + pairs)

    def _match(
        self, matcher: SynchronousMatcher, regions: Regions, candidates: Tensor, mirrored: Tensor
    ) -> tuple[H0, H0, list[Level]]:
        each, flat = candidates.shape[1], candidates.flatten()
        image = self._grouped(
            _geometry(regions).repeat_interleave(each, 0),
            self._words(regions, candidates, mirrored),
            regions.edge.repeat_interleave(each, 0),
        )
        geometry = mirror(self.geometry[flat], mirrored.flatten())
        prototype = self._grouped(geometry, self.words[flat], self.edges[flat])
        # Groups depend on the words, and so on the prototype; ungrouped regions do not.
        shared = each if self.grouping is None else 1
        return prototype, image, matcher(prototype, image, self.space, flat, shared)

    def _words(self, regions: Regions, candidates: Tensor, mirrored: Tensor | None) -> Tensor:
        """(B * K, N) words; -1 for a filler."""
        words = self.codebook(regions.patches, candidates, mirrored)
        return words.where(regions.strength[:, None] > 0, -1).flatten(0, 1)

    def _grouped(self, geometry: Tensor, words: Tensor, edges: Tensor) -> H0:
        regions = H0.ungrouped(geometry, words)
        return regions if self.grouping is None else self.grouping(regions, edges)


def _geometry(regions: Regions) -> Tensor:
    """(B, 5, N) of padded regions."""
    x, y = regions.xy.unbind(2)
    return torch.stack([x, y, regions.radius, regions.angle.cos(), regions.angle.sin()], 1)
