"""Checking that a folder of labelled images loses no category to the rules for masks and junk."""

import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from torch import Tensor

from gpuvis.errors import GpuvisError, ImageError
from gpuvis.io.decode import read_picture
from gpuvis.io.find import files_taken_for_masks, is_junk_folder
from gpuvis.io.label_folders import NOT_LABELS
from gpuvis.io.ledger import has_ledger
from gpuvis.io.mask_files import image_beside
from gpuvis.io.pixels import as_float

COLOUR_TOLERANCE = 0.05  # in 0..1; what compression does to a colour


def check_categories(folder: Path, images: Iterable[str], masks: Iterable[object]) -> None:
    """Refuses a category that would be taken for masks, and warns of a folder without an image.

    Args:
        folder: holds `<label>/<image>` or `<label>.png`.
        images, masks: the files that were found below it, and the masks that they got.
    """
    labelled = set(_entries(folder, map(Path, images)))
    in_use = {mask.absolute() for mask in masks if isinstance(mask, Path)}
    taken = files_taken_for_masks(folder)
    for file, entry in zip(taken, _entries(folder, taken), strict=True):
        if entry not in labelled and _shows_a_picture(file, file.absolute() in in_use):
            raise GpuvisError(
                f"{file}: is named like a mask but looks like a picture; rename {entry} if it is "
                "a category, or else save the mask in black and white"
            )
    used = labelled | set(_entries(folder, [*in_use, *taken]))
    for entry in sorted(set(folder.iterdir()) - used):
        is_ours = entry.name in NOT_LABELS or has_ledger(entry)
        if entry.is_dir() and not is_junk_folder(entry.name) and not is_ours:
            warnings.warn(f"{entry}: has no image of its own, so it is no category", stacklevel=1)


def _entries(folder: Path, files: Iterable[Path]) -> Iterator[Path]:
    """For each file below `folder`, the entry of `folder` that leads to it."""
    base = folder.absolute()
    below = (file.absolute() for file in files)
    return (folder / f.relative_to(base).parts[0] for f in below if f.is_relative_to(base))


def _shows_a_picture(file: Path, in_use: bool) -> bool:
    """Whether a file is no valid mask, or a coloured cut-out of something other than its image."""
    try:
        pixels = as_float(read_picture(file).pixels)
    except ImageError:
        return False
    if len(pixels) == 4:
        return _has_colours_of_its_own(pixels, image_beside(file))
    try:
        read_picture(file, mask=file)
    except ImageError:
        return not in_use  # or reading it with its image will give the exact cause
    return False


def _has_colours_of_its_own(cutout: Tensor, image: Path | None) -> bool:
    """Whether a (4, H, W) cut-out is neither grey nor coloured like the image."""
    visible = cutout[3] > 0.5
    colours = cutout[:3, visible]
    if not visible.any() or (colours.amax(0) - colours.amin(0)).mean() < COLOUR_TOLERANCE:
        return False
    if image is None:
        return True
    own = as_float(read_picture(image).pixels)
    if own.shape[1:] != visible.shape:
        return True
    return bool(
        (own[: 3 if len(own) > 2 else 1, visible] - colours).abs().mean() > COLOUR_TOLERANCE
    )
