"""Finding images, their labels and their masks in folders as people keep them."""

import os
from collections.abc import Iterator
from pathlib import Path

from gpuvis.errors import GpuvisError

IMAGE_SUFFIXES = frozenset(
    [
        ".png",
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".bmp",
        ".gif",
        ".tif",
        ".tiff",
        ".webp",
        ".ppm",
        ".pgm",
        ".pbm",
        ".pnm",
        ".heic",
        ".heif",
        ".avif",
    ]
)


def find_images(folder: str | os.PathLike[str], masks: Path | None = None) -> list[Path]:
    """All images below `folder` in a fixed order, without junk and without mask files."""
    if not Path(folder).is_dir():
        raise GpuvisError(f"{folder}: no such folder")
    return list(_walk(Path(folder), masks.resolve() if masks else None))


def _walk(folder: Path, masks: Path | None) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if path.is_dir():
            if path.resolve() != masks:
                yield from _walk(path, masks)
        elif path.suffix.lower() in IMAGE_SUFFIXES and not _is_map(path):
            yield path


def _is_map(path: Path) -> bool:
    return path.parent.name == "maps" and path.stem.endswith("-map")


def label_of(image: Path, folder: Path) -> str:
    """The label of `folder/<label>/.../image` or of `folder/<label>.png`."""
    parts = image.relative_to(folder).parts
    return parts[0] if len(parts) > 1 else image.stem


def find_mask(image: Path, masks: Path | None = None, root: Path | None = None) -> Path | None:
    """The mask file of an image found below `root`: in the `masks` folder, else in `maps/`."""
    if masks is not None:
        mask = masks / image.relative_to(root or image.parent).with_suffix(".png")
    else:
        mask = image.parent / "maps" / f"{image.stem}-map.png"
    return mask if mask.is_file() else None
