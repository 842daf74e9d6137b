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
from gpuvis.categorize.fitting import kept_pictures
from gpuvis.core.images import Images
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
    unsuited = (
        prototype_test(model) if as_it_is else lambda some: (~model.has_evidence(some)).tolist()
    )
    originals: dict[bytes, Sample] = {}
    skipped: list[Skipped] = []
    flagged: set[Sample] = set()
    for chunk in in_chunks(sorted(samples, key=lambda sample: not sample.example)):
        pictures = {}
        for sample, read in zip(chunk, in_threads(partial(_attempt, reader), chunk), strict=True):
            if isinstance(read, Skipped):
                skipped.append(read)
            elif (first := originals.setdefault(_digest(read.pixels), sample)) is not sample:
                skipped.append(Skipped(sample.name, f"a copy of {first.name}"))
            else:
                pictures[sample] = read
        if pictures:
            flagged.update(compress(pictures, unsuited(list(pictures.values()))))
        advance(len(chunk))
    if not originals:
        raise GpuvisError(f"no image can be read; {skipped[0].name}: {skipped[0].reason}")
    reason = UNUSABLE
    if as_it_is:
        files = prototype_files(model)
        flagged |= {
            s
            for s in samples
            if isinstance(s.source, str | Path) and Path(s.source).resolve() in files
        }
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


def prototype_test(model: Categorizer) -> Callable[[list[Picture]], list[bool]]:
    """A function that says which pictures are prototypes, by what the model would keep of them."""
    known, locator = _signatures(model.prototypes.pictures()), model.flow().locator

    def test(pictures: list[Picture]) -> list[bool]:
        kept = [picture for picture, _ in kept_pictures(locator, Images(pictures))]
        if not kept:
            return []
        return (torch.cdist(_signatures(kept), known, torch.inf).amin(1) < SAME_PICTURE).tolist()

    return test


def prototype_files(model: Categorizer) -> set[Path]:
    """The files that its prototypes came from, of which it may have kept only a part."""
    return {Path(name).resolve() for name in model.names if name}


def unreadable(name: str, source: object, error: ImageError) -> Skipped:
    """The entry for an image that cannot be read."""
    return Skipped(name, str(error).removeprefix(f"{source}: "), unreadable=True)


def _attempt(reader: Reader, sample: Sample) -> Picture | Skipped:
    try:
        return reader.read(sample)
    except ImageError as error:
        return unreadable(sample.name, sample.source, error)


def _digest(pixels: Tensor) -> bytes:
    return blake2b(pixels.permute(1, 2, 0).numpy(force=True).tobytes(), digest_size=16).digest()


def _signatures(pictures: Sequence[Picture]) -> Tensor:
    """(B, D) coarse RGBA versions of the pictures, which rounding does not change."""
    rows = []
    for picture in pictures:
        cells = adaptive_avg_pool2d(premultiplied(picture.pixels[None]), SIGNATURE_SIDE)[0].cpu()
        colours = cells[: 3 if len(cells) > 2 else 1].expand(3, -1, -1)
        rows.append(
            torch.cat([colours, torch.ones_like(cells[:1]) if len(cells) % 2 else cells[-1:]])
        )
    return torch.stack(rows).flatten(1)


def _objects_by_name(names: Iterable[str]) -> set[str]:
    """ETH-80's file names tell the object, even of a view that is not among the samples."""
    return {parts["object"] for name in names if (parts := ETH80_NAME.fullmatch(Path(name).stem))}
