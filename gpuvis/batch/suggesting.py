"""`suggest_files`: the job of `gpuvis suggest`, for Python callers too."""

import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from gpuvis.batch.decoding import picture_or_cause, read_ahead
from gpuvis.batch.label_rows import CPU_BATCH
from gpuvis.batch.pictures import as_png
from gpuvis.batch.run import PathLike, Progress, find_files
from gpuvis.batch.sorting import copy_file
from gpuvis.categorize import Categorizer, network
from gpuvis.core.images import Images
from gpuvis.errors import GpuvisError
from gpuvis.io.atomic import check_writable, replacing
from gpuvis.io.decode import read_picture
from gpuvis.io.find import Found
from gpuvis.io.label_folders import UNNAMED
from gpuvis.io.ledger import LEDGER, LONGEST_STEM, Ledger
from gpuvis.io.mask_files import IMAGE_SUFFIXES


@dataclass(frozen=True)
class Suggestions:
    """What `suggest_files` did.

    Attributes:
        copies: the files that it made, the most useful first.
        images: how many images it chose from.
        errors: "path: cause" for each file that could not be read.
    """

    copies: list[Path]
    images: int
    errors: list[str]


def suggest_files(
    model: Categorizer,
    images: PathLike | Iterable[PathLike],
    count: int,
    output: PathLike,
    *,
    masks: PathLike | None = None,
    progress: Progress = lambda done, total: None,
) -> Suggestions:
    """Copies the `count` images that are most worth labelling to `output/_unnamed/`.

    Args:
        model: if it is fitted, the picks are those that its prototypes do not cover.
        images: files and folders. Those that were copied to `output` before are not picked again.
        masks: a folder with a mask for every image.
        progress: is called with the number of files read and their total, before they are compared.
    """
    if count < 1:
        raise GpuvisError(f"count is {count}; ask for 1 or more images")
    folder = Path(output)
    check_writable(folder / LEDGER)
    files = find_files(images, masks, folder).found
    if len(files) > network.MAX_IMAGES:
        raise GpuvisError(
            f"suggest takes at most {network.MAX_IMAGES:,} images, not {len(files):,}; "
            "give a sample of them with --list"
        )
    good, errors = _readable(model, files, progress)
    if not good:
        raise GpuvisError(f"no image can be read; {errors[0]}")
    earlier = Ledger(folder).sources()
    known = earlier | {(os.path.realpath(name), None) for name in model.names if name}
    fresh = [(os.path.realpath(file.path), file.page) not in known for file in good]
    pictures = Images([file.source for file in good], [file.mask_source for file in good])
    order = model.suggest(pictures, count + fresh.count(False))
    picks = [good[at] for at in order if fresh[at]][:count]
    if not picks:
        raise GpuvisError(
            "no image is left to suggest: each is blank, a prototype or picked before"
        )
    ledger = Ledger.started(folder)
    copies = [_lay_out(file, rank, ledger) for rank, file in enumerate(picks, len(earlier) + 1)]
    return Suggestions(copies, len(good), errors)


def _readable(
    model: Categorizer, files: list[Found], progress: Progress
) -> tuple[list[Found], list[str]]:
    """The files that can be read, and the errors of the others. No picture is kept."""

    def cause(file: Found) -> str | None:
        picture = picture_or_cause(model, file)
        return f"{file.path}: {picture}" if isinstance(picture, str) else None

    causes: list[str | None] = []
    with closing(read_ahead(cause, files, lambda: CPU_BATCH)) as batches:
        for batch in batches:
            causes += batch
            progress(len(causes), len(files))
    good = [file for file, error in zip(files, causes, strict=True) if error is None]
    return good, [error for error in causes if error]


def _lay_out(file: Found, rank: int, ledger: Ledger) -> Path:
    """Makes one file that can be moved about: a page is taken out, and a mask becomes alpha."""
    path, source = Path(file.path), os.path.realpath(file.path)
    as_it_is = not file.mask and not file.page and path.suffix.lower() in IMAGE_SUFFIXES
    name = f"{rank:03}-{path.stem[:LONGEST_STEM]}{path.suffix if as_it_is else '.png'}"
    copy = ledger.free_name(ledger.folder / UNNAMED / name, source)
    if as_it_is:
        copy_file(source, copy)
    else:
        with replacing(copy) as scratch:
            scratch.write_bytes(as_png(read_picture(file.source, file.mask_source).pixels))
    ledger.note(copy, source, file.page)
    return copy
