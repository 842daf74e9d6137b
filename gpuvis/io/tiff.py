"""What Pillow leaves to its caller in a TIFF file: the pages, and what stored values mean."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import PREFIXES, ImageFileDirectory_v2

BIG_TIFF = 43  # the version in a header of 16 bytes
PREVIEW_OR_MASK = 0b101  # bits of NewSubfileType
WHITE_IS_ZERO = 0
UNSIGNED, SIGNED, FLOAT = 1, 2, 3  # values of SampleFormat
SAMPLE_NAMES = {UNSIGNED: "unsigned integer", SIGNED: "signed integer", FLOAT: "float"}


@dataclass(frozen=True)
class Page(PathLike[str]):
    """One page of a TIFF file, counted from 1. It serves wherever the path of an image does."""

    path: str
    number: int

    def __fspath__(self) -> str:
        return self.path


def page_numbers(file: IO[bytes]) -> list[int]:
    """The pages of an open TIFF file that are not previews or masks of another. At least one."""
    numbers = []
    with suppress(Exception):  # reading the page names the damage
        for number, tags in enumerate(_directories(file), 1):
            if not tags.get(Tag.NewSubfileType, 0) & PREVIEW_OR_MASK:
                numbers.append(number)
    return numbers or [1]


def pages_in(path: str | PathLike[str]) -> list[int]:
    """The `page_numbers` of any file. One that is no readable TIFF has a single page."""
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                if file.read(4) in PREFIXES:
                    return page_numbers(file)
    return [1]


def _directories(file: IO[bytes]) -> Iterator[ImageFileDirectory_v2]:
    file.seek(0)
    header = file.read(16)
    header = header if BIG_TIFF in header[2:4] else header[:8]
    offset, seen = ImageFileDirectory_v2(header).next, set()
    while offset and offset not in seen:
        seen.add(offset)
        tags = ImageFileDirectory_v2(header)
        file.seek(offset)
        tags.load(file)
        yield tags
        offset = tags.next


def describe_samples(file: IO[bytes], page: int) -> str:
    """A page's pixel type in words, such as "3 x 32-bit float"."""
    tags = next(islice(_directories(file), page - 1, None))
    kind = SAMPLE_NAMES.get(_sample_format(tags), "complex or untyped")
    return f"{tags.get(Tag.SamplesPerPixel, 1)} x {_bits(tags)}-bit {kind}"


def is_signed_byte(image: Image.Image) -> bool:
    """Whether the image is a TIFF of int8, which Pillow takes for uint8."""
    return image.mode == "L" and _sample_format(getattr(image, "tag_v2", None)) == SIGNED


def deep_values(image: Image.Image) -> np.ndarray:
    """The (H, W) values of a grey image of more than 8 bits. A TIFF's tags say what they mean."""
    values, tags = np.array(image), getattr(image, "tag_v2", None)
    if tags is None:
        return values
    if values.dtype.kind == "i" and _sample_format(tags) == UNSIGNED:
        values = values.astype(np.uint32)
    if _bits(tags) == 12:
        values = values << 4 | values >> 8
    if tags.get(Tag.PhotometricInterpretation) == WHITE_IS_ZERO:  # Pillow inverts up to 8 bits
        return 1 - values if values.dtype.kind == "f" else ~values
    return values


def _sample_format(tags: ImageFileDirectory_v2 | None) -> int:
    return UNSIGNED if tags is None else int(tags.get(Tag.SampleFormat, (UNSIGNED,))[0])


def _bits(tags: ImageFileDirectory_v2) -> int:
    return int(tags.get(Tag.BitsPerSample, (1,))[0])
