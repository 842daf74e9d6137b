"""`TemplateMatcher`: the places where templates occur, turned and scaled."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from numbers import Real
from typing import Any, Self

import torch
from torch import Tensor

from gpuvis.blocks.hits import Hits, suppress
from gpuvis.blocks.scores import template_pixels
from gpuvis.blocks.search import Search
from gpuvis.blocks.views import Patterns, patterns_of
from gpuvis.core.detections import BatchDetections
from gpuvis.core.device import chunks
from gpuvis.core.images import Images, ImagesLike, MasksLike
from gpuvis.core.ragged import segment_topk
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError
from gpuvis.learn.distances import Metric, checked_metric
from gpuvis.learn.points import checked_count

CANDIDATES_PER_HIT = 1024  # peaks that an image keeps until the overlaps are suppressed
IMAGE_BYTES = 48  # per pixel: an image as floats, with its reduced copies
VIEW_BYTES = 16  # per value of a template, at one angle


def _numbers(name: str, values: Iterable[float] | float, above: float) -> tuple[float, ...]:
    listed = [values] if isinstance(values, Real) else values
    numbers = tuple(float(value) for value in listed)  # type: ignore[union-attr]
    if not numbers or not all(above < number < math.inf for number in numbers):
        kind = "positive" if above == 0 else "finite"
        raise GpuvisError(f"{name} is {numbers}; give one or more {kind} numbers")
    return numbers


class TemplateMatcher(Stage):
    """Finds templates in images of any sizes. An image without a good match gets no hit.

    A score of 1 is a perfect match. For "zncc" it is the correlation coefficient. For "ssd" and
    "zssd" it is 1 - distance / (2 E), with E the template's summed squared deviation from its
    mean, which is the same number where window and template have equal brightness and contrast.
    In colour, the score is lowered where the window shows the pattern in another colour.

    Args:
        metric: the block distance.
        threshold: the least score of a hit.
        angles: radians to try, from x towards y, so clockwise on the screen.
        scales: sizes to try, relative to the template's.
        max_hits: for each image.
        max_overlap: a hit is dropped if its intersection over union with a better one is larger.
    """

    pixels: Tensor  # of all templates, flattened: premultiplied colours, then the mask
    shapes: Tensor  # (T, 3) their channels, height and width

    def __init__(
        self,
        metric: Metric = "zncc",
        threshold: float = 0.8,
        angles: Iterable[float] = (0.0,),
        scales: Iterable[float] = (1.0,),
        max_hits: int = 100,
        max_overlap: float = 0.3,
    ) -> None:
        super().__init__()
        self.metric = checked_metric(metric)
        self.threshold = threshold
        self.angles = _numbers("angles", angles, -math.inf)
        self.scales = _numbers("scales", scales, 0)
        self.max_hits = checked_count("max_hits", max_hits)
        self.max_overlap = max_overlap
        if max(map(abs, self.angles)) > 2 * math.pi + 1e-3:
            raise GpuvisError("angles exceed a full turn; give radians, as from math.radians")
        if not (threshold <= 1 and 0 <= max_overlap <= 1):
            raise GpuvisError("threshold must be at most 1, and max_overlap within 0..1")
        self.labels: tuple[str, ...] = ()
        self.register_fitted("pixels", "shapes")

    def fit(
        self, templates: ImagesLike, labels: Sequence[str] | None = None, masks: MasksLike = None
    ) -> Self:
        """Keeps templates of any sizes. Only the pixels under their alpha or `masks` count.

        A cut-out of one colour is found by its outline, on a background of any other colour.
        """
        templates = Images(templates, masks)
        if labels is None:
            labels = [name or str(number) for number, name in enumerate(templates.names)]
        labels = templates.labelled(labels)
        layers: dict[int, Tensor] = {}
        for batch in templates.batches(self.device):
            colours, weights = template_pixels(batch)
            weights = torch.ones_like(colours[:, :1]) if weights is None else weights
            stacked = torch.cat([colours * weights, weights], 1)
            layers.update(zip(batch.index.tolist(), stacked, strict=True))
        ordered = [layers[number] for number in range(len(layers))]
        self.pixels = torch.cat([template.flatten() for template in ordered])
        self.shapes = torch.tensor([template.shape for template in ordered], device=self.device)
        self.labels = tuple(labels)
        return self

    def get_extra_state(self) -> dict[str, Any]:
        return {"labels": list(self.labels)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.labels = tuple(state["labels"])

    def forward(self, images: ImagesLike, batch_size: int | None = None) -> BatchDetections[Hits]:
        """The hits in each image, best first. A template must lie wholly inside the image."""
        self.require_fitted()
        images, none = Images(images), self.shapes[:0, 0]
        found, owners = [self._no_hits()], [none]
        for batch in images.batches(
            self.device, bytes_per_pixel=IMAGE_BYTES, batch_size=batch_size
        ):
            hits, owner = self._candidates(batch.colours(), batch_size)
            kept = suppress(hits, owner, self.max_overlap, self.max_hits)
            found.append(hits.take(kept))
            owners.append(batch.index[owner[kept]])
        return BatchDetections.grouped(Hits.cat(found), torch.cat(owners), len(images))

    def _candidates(self, images: Tensor, batch_size: int | None) -> tuple[Hits, Tensor]:
        """The best peaks in (B, C, H, W) images and their (N,) images, by image and best first."""
        none, most = self.shapes[:0, 0], CANDIDATES_PER_HIT * self.max_hits
        found, owners, waiting = [self._no_hits()], [none], 0

        def best() -> tuple[Hits, Tensor]:
            hits, owner = Hits.cat(found), torch.cat(owners)
            kept = segment_topk(hits.score, owner, most)
            return hits.take(kept), owner[kept]

        for patterns, scale in product(self._patterns(images.shape[1] == 1), self.scales):
            search = Search(patterns, self.angles, scale, self.metric, self.threshold)
            for peaks in search(images, batch_size):
                size = self.shapes[peaks.template, 1:].flip(1) * scale
                scales = torch.full_like(peaks.angle, scale)
                hits = Hits.at(
                    self.labels, peaks.template, peaks.score, peaks.xy, peaks.angle, scales, size
                )
                owner = peaks.image
                found.append(hits)
                owners.append(owner)
                waiting += len(owner)
                if waiting > most * len(images):
                    hits, owner = best()
                    found, owners, waiting = [hits], [owner], 0
        return best()

    def _patterns(self, grey: bool) -> Iterator[Patterns]:
        """The templates, in groups of one size."""
        shapes = [tuple(shape) for shape in self.shapes.tolist()]
        templates = self.pixels.split([math.prod(shape) for shape in shapes])
        alike = defaultdict(list)
        for number, shape in enumerate(shapes):
            alike[shape].append(number)
        for shape, numbers in alike.items():
            each = int(VIEW_BYTES * math.prod(shape) * max(self.scales) ** 2 * len(self.angles))
            for some in chunks(len(numbers), each, self.device):
                layers = torch.stack([templates[n] for n in numbers[some]]).view(-1, *shape)
                yield from patterns_of(
                    layers, torch.tensor(numbers[some], device=self.device), grey
                )

    def _no_hits(self) -> Hits:
        none, pairs = self.pixels[:0], self.pixels.new_empty(0, 2)
        return Hits.at(self.labels, self.shapes[:0, 0], none, pairs, none, none, pairs)
