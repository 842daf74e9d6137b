"""Which file is the mask of which image."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuvis.errors import ImageError

IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".heic", ".heif", ".hif", ".avif", ".webp"}
    | {".tif", ".tiff", ".bmp", ".gif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"}
)
ENDINGS = [case(ending) for case in (str.lower, str.upper) for ending in sorted(IMAGE_SUFFIXES)]
AFFIX = re.compile(
    r"^(mask|seg)[-_. ]|[-_. ](masks?|map|seg|segmentation|alpha|matte|label|gt)$", re.IGNORECASE
)
BESIDE = ("_mask", "-mask", ".mask")  # what marks a mask that lies among the images


def mask_beside(image: Path) -> Path | None:
    """The mask that lies with an image: in `maps/` or `masks/`, or as `<name>_mask.png`."""
    folder, stem = os.path.split(os.path.splitext(image)[0])  # noqa: PTH122
    places = (
        f"maps/{stem}-map",
        f"masks/{stem}",
        f"masks/{stem}_mask",
        *(stem + e for e in BESIDE),
    )
    for ending in dict.fromkeys((".png", image.suffix)):
        for place in places:  # as strings, since this runs for every file of a large batch
            if os.path.lexists(mask := f"{folder or '.'}/{place}{ending}"):
                return Path(mask)
    return None


def image_beside(mask: Path) -> Path | None:
    """The image nearby whose mask a file is, by its name and place."""
    stem, folder = mask.stem, mask.parent
    places = [(folder, stem[: -len("_mask")])] if stem.endswith(BESIDE) else []
    if folder.name == "maps" and stem.endswith("-map"):
        places.append((folder.parent, stem.removesuffix("-map")))
    if folder.name == "masks":
        places.append((folder.parent, stem.removesuffix("_mask")))
    for parent, name in places:
        for ending in ENDINGS:
            if os.path.lexists(image := f"{parent}/{name}{ending}"):
                return Path(image)
    return None


class MaskFolder:
    """The files of a folder of masks, flat or with the images' subfolders, by image name."""

    def __init__(self, folder: Path, files: Iterable[Path]) -> None:
        self.folder = folder
        self._named: dict[tuple[str, ...], list[tuple[int, Path]]] = defaultdict(list)
        for file in files:
            below = file.relative_to(folder).parts[:-1]
            if below and below[-1] in ("maps", "masks"):
                below = below[:-1]
            # A lower rank wins: a_mask.png is more surely a mask than a.png.
            for name, rank in {AFFIX.sub("", file.stem): 0, file.stem: 1, file.name: 1}.items():
                self._named[_key(*below, name)].append((rank, file))

    def masks_of(self, images: Sequence[Path]) -> list[Path | ImageError]:
        """Each image's mask, or why it has none. No mask serves two images."""
        images = [Path(os.path.abspath(image)) for image in images]  # noqa: PTH100
        distinct = set(images)
        masks = {image: self._best(image, distinct) for image in distinct}
        claims = Counter(masks.values())
        return [
            ImageError(
                f"the mask {mask} fits {claims[mask]} images by name; give each its own, "
                "in subfolders like those of the images"
            )
            if claims[mask := masks[image]] > 1
            else mask
            for image in images
        ]

    def _best(self, image: Path, images: set[Path]) -> Path | ImageError:
        """The mask whose subfolders repeat most of the image's."""
        folders = image.parts[1:-1]
        for start in range(len(folders) + 1):
            for name in (image.name, image.stem):
                named = self._named.get(_key(*folders[start:], name), [])
                ranked = sorted(m for m in named if Path(os.path.abspath(m[1])) not in images)  # noqa: PTH100
                if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
                    return ImageError(
                        f"both {ranked[0][1]} and {ranked[1][1]} may be its mask; keep one"
                    )
                if ranked:
                    return ranked[0][1]
        return ImageError(
            f"no mask in {self.folder}; add one named {image.stem}.png or {image.stem}_mask.png"
        )


def _key(*names: str) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", name).casefold() for name in names)
