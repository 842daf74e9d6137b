"""Opening an image file: its format, its limits, and plain causes for what goes wrong."""

import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import IO

from PIL import ExifTags, Image, TiffImagePlugin

from gpuvis.errors import ImageError

MAX_PIXELS = 250_000_000  # the largest phone cameras take 200 million
MAX_SIDE = 100_000  # pixels; Pillow needs memory for every row, however narrow

# Pillow's names, the common ones first. Some of its other formats start outside programs.
PLUGINS = ("Png", "Jpeg", "WebP", "Tiff", "Bmp", "Gif", "Ppm", "Jpeg2K", "Avif")
FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
SIGNATURE_BYTES = 32

for plugin in PLUGINS:
    import_module(f"PIL.{plugin}ImagePlugin")


@contextmanager
def opened(path: str | PathLike[str]) -> Iterator[Image.Image]:
    """Yields the image with only its header read. Decoding errors become `ImageError`.

    `Image.open` is passed by because it warns from 89 megapixels on, and only a setting for the
    whole process would stop that.
    """
    try:
        if not stat.S_ISREG(Path(path).stat().st_mode):  # reading a pipe could wait for ever
            raise ImageError("not an image file, but a folder, a pipe or a device")
        with Path(path).open("rb") as file:
            signature = file.read(SIGNATURE_BYTES)
            reader = _reader(signature)
            if reader is None:
                raise ImageError(
                    "not an image in a format that gpuvis reads; convert it to PNG or JPEG"
                    if signature
                    else "the file is empty; copy it again"
                )
            file.seek(0)
            yield _within_limits(reader(file))
    except ImageError:
        raise
    except Exception as error:  # given damaged bytes, decoders raise errors of every kind
        raise ImageError(_cause(error)) from error


def is_image(path: str | PathLike[str]) -> bool:
    """Whether a regular file starts like an image, whatever its name."""
    try:
        if not Path(path).is_file():
            return False
        with Path(path).open("rb") as file:
            return _reader(file.read(SIGNATURE_BYTES)) is not None
    except OSError:
        return False


def _reader(signature: bytes) -> Callable[[IO[bytes]], Image.Image] | None:
    if signature[4:8] == b"ftyp" and signature[8:12] in HEIF_BRANDS and b"avif" not in signature:
        from pillow_heif import HeifImageFile

        return HeifImageFile
    for name in FORMATS:
        reader, accepts = Image.OPEN[name]
        if accepts is not None and accepts(signature) is True:
            return reader  # type: ignore[return-value]
    return None


def _within_limits(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
        raise ImageError(
            f"{image.width} x {image.height} pixels is past the limit of {MAX_PIXELS // 10**6} "
            f"megapixels and {MAX_SIDE:,} pixels a side; reduce the image"
        )
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        # This reader checks Pillow's own limit again, unless its memory is there already.
        stored = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
        image.im = Image.new(image.mode, stored).im
    return image


def _cause(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "there is not enough memory to decode it; reduce the image"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    detail = " ".join(str(error).split())
    if "truncated" in detail.lower():
        return "the file is cut short; copy it again"
    return f"the file is damaged, or of a kind that cannot be decoded ({detail})"
