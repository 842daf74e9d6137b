"""Decoding an evaluation's images, changed as its settings ask, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from zlib import crc32

import numpy as np

from gpuvis.categorize import Categorizer
from gpuvis.core.images import Images
from gpuvis.datasets.changes import in_scene, occluded, on_surface, read_array, turned
from gpuvis.datasets.labelled import Sample
from gpuvis.errors import GpuvisError
from gpuvis.evaluation.settings import Settings
from gpuvis.io.decode import ImageLike, Picture
from gpuvis.io.find import find_images
from gpuvis.io.threads import decoding_pool

CHUNK_IMAGES = 128  # decoded and categorized at once
KEPT_BYTES = 2**27  # of decoded pictures that later trials need not decode again
CHANGE_SIDE = 400  # pixels; larger pictures are reduced before they are changed
THUMBNAIL_SIDE = 128  # pixels


class Changer:
    """Applies the settings' changes. The seed and a sample's name decide what happens to it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.scenes = find_images(settings.clutter) if settings.clutter else []
        if settings.clutter and not self.scenes:
            raise GpuvisError(f"{settings.clutter}: has no photographs to use as clutter")

    def __call__(self, sample: Sample) -> np.ndarray:
        """(H, W, 3 or 4) uint8."""
        settings = self.settings
        rng = np.random.default_rng([settings.seed, crc32(ascii(sample.name).encode())])
        pixels = read_array(sample.source, sample.mask, CHANGE_SIDE)
        if settings.unmask and pixels.shape[2] == 4:  # reducing it has lost the background
            pixels = read_array(sample.source, sample.mask)
        needs_mask = [name for name in settings.changes if name not in ("turn", "unmask")]
        if needs_mask and pixels.shape[2] == 3:
            raise GpuvisError(
                f"{sample.name}: has no mask, which {needs_mask[0]} needs; "
                "give masks or images with alpha"
            )
        if settings.occlude:
            pixels = occluded(pixels, rng)
        if settings.unmask:
            kept_channels = 4 if settings.tabletop or self.scenes else 3
            pixels = read_array(pixels[..., :kept_channels], None, CHANGE_SIDE)
        if settings.turn or settings.tabletop:
            pixels = turned(pixels, rng)
        if self.scenes:
            scene = read_array(self.scenes[rng.integers(len(self.scenes))], None, CHANGE_SIDE)
            return in_scene(pixels, scene[..., :3], rng)
        return on_surface(pixels, rng) if settings.tabletop else pixels


class Reader:
    """Decodes samples at a model's working size, and keeps the first `KEPT_BYTES` of them."""

    def __init__(self, model: Categorizer, settings: Settings) -> None:
        self.model, self.settings, self.change = model, settings, Changer(settings)
        self.kept: dict[tuple[Sample, bool], Picture] = {}
        self.kept_bytes = 0

    def read(self, sample: Sample, changed: bool = False) -> Picture:
        """Decodes one sample, as it is or with the changes, or raises `ImageError`."""
        changed = changed and bool(self.settings.changes)
        if (sample, changed) in self.kept:
            return self.kept[sample, changed]
        source, mask = (self.change(sample), None) if changed else (sample.source, sample.mask)
        picture = replace(self.model.read(source, mask), name=sample.name)
        if self.kept_bytes < KEPT_BYTES:
            self.kept[sample, changed] = picture
            self.kept_bytes += picture.pixels.untyped_storage().nbytes()
        return picture

    def prototypes(self, samples: Sequence[Sample]) -> list[Picture]:
        """The pictures to fit on."""
        return in_threads(
            lambda sample: self.read(sample, self.settings.change_prototypes), samples
        )

    def queries(self, samples: Sequence[Sample]) -> list[Picture]:
        """The pictures to categorize."""
        return in_threads(lambda sample: self.read(sample, changed=True), samples)

    def collection(self, samples: Sequence[Sample]) -> Images:
        """Any number of queries for one call. Unchanged files are left for the model to stream."""
        if self.settings.changes:
            return Images(self.queries(samples))
        return Images([sample.source for sample in samples], [sample.mask for sample in samples])


def thumbnail(image: ImageLike) -> np.ndarray:
    """(H, W, 3 or 4) uint8, for a report's page."""
    return read_array(image.pixels if isinstance(image, Picture) else image, None, THUMBNAIL_SIDE)


def in_chunks(samples: Sequence[Sample]) -> Iterator[Sequence[Sample]]:
    """The samples, `CHUNK_IMAGES` at a time."""
    return (samples[start : start + CHUNK_IMAGES] for start in range(0, len(samples), CHUNK_IMAGES))


def in_threads[Value](work: Callable[[Sample], Value], samples: Sequence[Sample]) -> list[Value]:
    """The result of `work` for each sample."""
    with decoding_pool() as pool:
        return list(pool.map(work, samples))
