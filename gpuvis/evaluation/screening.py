"""Finding the images that an evaluation must leave out, before any trial begins."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import compress
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from gpuvis.datasets.labelled import ETH80_NAME, Sample
from gpuvis.errors import GpuvisError, ImageError
from gpuvis.evaluation.reading import Reader, in_chunks, in_threads
from gpuvis.io.decode import Picture
from gpuvis.io.pixels import premultiplied

SIGNATURE_SIDE = 16  # cells
SAME_PICTURE = 2 / 255  # the most by which a cell differs between a prototype and its own image


@dataclass(frozen=True)
class Skipped:
    """An image that took no part, and why."""

    name: str
    reason: str
    unreadable: bool = False


def screen(
    samples: Sequence[Sample], reader: Reader, advance: Callable[[int], None]
) -> tuple[list[Sample], list[Skipped]]:
    """Sets aside unreadable files, copies, and the objects that a fitted model already knows."""

    def attempt(sample: Sample) -> Picture | Skipped:
        try:
            return reader.read(sample)
        except ImageError as error:
            cause = str(error).removeprefix(f"{sample.source}: ")
            return Skipped(sample.name, cause, unreadable=True)

    model, prototypes, known_objects = reader.model, None, set()
    if reader.settings.protocol == "model":
        canvases = (model.prototype_picture(index)[None] for index in range(len(model.labels)))
        prototypes = torch.cat([_signatures(canvas) for canvas in canvases])
        known_objects = _objects_by_name(model.names)
    originals: dict[bytes, Sample] = {}
    skipped = []
    for chunk in in_chunks(samples):
        pictures = {}
        for sample, picture in zip(chunk, in_threads(attempt, chunk), strict=True):
            if isinstance(picture, Skipped):
                skipped.append(picture)
                continue
            pictures[sample] = picture
            original = originals.setdefault(_digest(picture.pixels), sample)
            if original is not sample:
                skipped.append(Skipped(sample.name, f"a copy of {original.name}"))
        if prototypes is not None and pictures:
            gaps = torch.cdist(_signatures(model.framed(pictures.values())), prototypes, torch.inf)
            same = (gaps.amin(1) < SAME_PICTURE).tolist()
            known_objects |= {sample.object for sample in compress(pictures, same)}
        advance(len(chunk))
    if not originals:
        raise GpuvisError(f"no image can be read; {skipped[0].name}: {skipped[0].reason}")
    known = [sample for sample in originals.values() if sample.object in known_objects]
    skipped += [Skipped(sample.name, "its object is a prototype of the model") for sample in known]
    return [sample for sample in originals.values() if sample.object not in known_objects], skipped


def _digest(pixels: Tensor) -> bytes:
    return blake2b(pixels.permute(1, 2, 0).numpy(force=True).tobytes(), digest_size=16).digest()


def _signatures(canvases: Tensor) -> Tensor:
    """(B, D) coarse versions of (B, 4, S, S) canvases, which rounding does not change."""
    return adaptive_avg_pool2d(premultiplied(canvases), SIGNATURE_SIDE).flatten(1)


def _objects_by_name(names: Iterable[str]) -> set[str]:
    """ETH-80's file names tell the object, even of a view that is not among the samples."""
    return {parts["object"] for name in names if (parts := ETH80_NAME.fullmatch(Path(name).stem))}
