"""Finding the images that an evaluation must leave out, before any trial begins."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from itertools import compress
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from gpuvis.categorize import Categorizer
from gpuvis.datasets.labelled import ETH80_NAME, Sample
from gpuvis.errors import GpuvisError, ImageError
from gpuvis.evaluation.reading import Reader, in_chunks, in_threads
from gpuvis.io.decode import ImageLike, Picture
from gpuvis.io.pixels import premultiplied

SIGNATURE_SIDE = 16  # cells
SAME_PICTURE = 2 / 255  # the most by which a cell differs between a prototype and its own image
KNOWN_OBJECT = "its object is a prototype of the model"
UNUSABLE = "shows nothing that could be a prototype"


@dataclass(frozen=True)
class Skipped:
    """An image that took no part, and why."""

    name: str
    reason: str
    unreadable: bool = False


def screen(
    samples: Sequence[Sample], reader: Reader, advance: Callable[[int], None]
) -> tuple[list[Sample], list[Skipped]]:
    """Sets aside unreadable files and copies; also the objects that a fitted model already knows
    or, where the images become prototypes, those that show nothing."""
    model, as_it_is = reader.model, reader.settings.protocol == "model"
    unsuited = _prototype_test(model) if as_it_is else lambda some: ~model.has_evidence(some)
    originals: dict[bytes, Sample] = {}
    skipped: list[Skipped] = []
    flagged: set[Sample] = set()
    for chunk in in_chunks(samples):
        pictures = {}
        for sample, read in zip(chunk, in_threads(partial(_attempt, reader), chunk), strict=True):
            if isinstance(read, Skipped):
                skipped.append(read)
            elif (first := originals.setdefault(_digest(read.pixels), sample)) is not sample:
                skipped.append(Skipped(sample.name, f"a copy of {first.name}"))
            else:
                pictures[sample] = read
        if pictures:
            flagged.update(compress(pictures, unsuited(list(pictures.values())).tolist()))
        advance(len(chunk))
    if not originals:
        raise GpuvisError(f"no image can be read; {skipped[0].name}: {skipped[0].reason}")
    reason = UNUSABLE
    if as_it_is:
        known = _objects_by_name(model.names) | {sample.object for sample in flagged}
        flagged = {sample for sample in samples if sample.object in known}
        reason = KNOWN_OBJECT
    skipped += [Skipped(sample.name, reason) for sample in originals.values() if sample in flagged]
    return [sample for sample in originals.values() if sample not in flagged], skipped


def usable_prototypes(model: Categorizer, pictures: Sequence[ImageLike]) -> list[bool]:
    """Whether each picture can be a prototype, found by fitting `model` on ever smaller halves."""
    try:
        model.fit(pictures, ["any"] * len(pictures))
    except GpuvisError:
        if len(pictures) < 2:
            return [False] * len(pictures)
        half = len(pictures) // 2
        return usable_prototypes(model, pictures[:half]) + usable_prototypes(model, pictures[half:])
    return [True] * len(pictures)


def _attempt(reader: Reader, sample: Sample) -> Picture | Skipped:
    try:
        return reader.read(sample)
    except ImageError as error:
        return Skipped(sample.name, str(error).removeprefix(f"{sample.source}: "), unreadable=True)


def _prototype_test(model: Categorizer) -> Callable[[list[Picture]], Tensor]:
    """A function that says, as (B,) flags, which pictures the model was fitted on."""
    canvases = (model.prototype_picture(index)[None] for index in range(len(model.labels)))
    known = torch.cat([_signatures(canvas) for canvas in canvases])

    def test(pictures: list[Picture]) -> Tensor:
        gaps = torch.cdist(_signatures(model.framed(pictures)), known, torch.inf)
        return gaps.amin(1) < SAME_PICTURE

    return test


def _digest(pixels: Tensor) -> bytes:
    return blake2b(pixels.permute(1, 2, 0).numpy(force=True).tobytes(), digest_size=16).digest()


def _signatures(canvases: Tensor) -> Tensor:
    """(B, D) coarse versions of (B, 4, S, S) canvases, which rounding does not change."""
    return adaptive_avg_pool2d(premultiplied(canvases), SIGNATURE_SIDE).flatten(1)


def _objects_by_name(names: Iterable[str]) -> set[str]:
    """ETH-80's file names tell the object, even of a view that is not among the samples."""
    return {parts["object"] for name in names if (parts := ETH80_NAME.fullmatch(Path(name).stem))}
