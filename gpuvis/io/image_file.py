"""Opening an image file: its format, its limits, and plain causes for what goes wrong."""

import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import IO

from PIL import Image

from gpuvis.errors import ImageError

MAX_PIXELS = 250_000_000  # the largest phone cameras take 200 million
MAX_SIDE = 100_000  # pixels; Pillow needs memory for every row, however narrow
USUAL_PIXELS = 40_000_000  # Pillow decodes so many in every format, under its default limit
PAST_THE_LIMIT = (
    f"past the limit of {MAX_PIXELS // 10**6} megapixels and {MAX_SIDE:,} pixels a side; "
    "reduce the image"
)

# Pillow's names, the common ones first. Some of its other formats start outside programs.
PLUGINS = ("Png", "Jpeg", "WebP", "Tiff", "Bmp", "Gif", "Ppm", "Jpeg2K", "Avif")
FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
SIGNATURE_BYTES = 32

for plugin in PLUGINS:
    import_module(f"PIL.{plugin}ImagePlugin")

_limit_lock = threading.Lock()
_earlier_limits: list[int | None] = []


@contextmanager
def opened(path: str | PathLike[str]) -> Iterator[Image.Image]:
    """Yields the image with only its header read. Decoding errors become `ImageError`."""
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
            with _raised_limit():
                image = reader(file)
            _check_size(*image.size)
            with _raised_limit() if image.width * image.height > USUAL_PIXELS else nullcontext():
                yield image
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


@contextmanager
def _raised_limit() -> Iterator[None]:
    """Lets Pillow read `MAX_PIXELS` inside the block. Its AVIF reader takes half of its limit.

    That limit guards the whole process, so the last thread to leave puts it back.
    """
    with _limit_lock:
        _earlier_limits.append(limit := Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = None if limit is None else max(limit, 2 * MAX_PIXELS)
    try:
        yield
    finally:
        with _limit_lock:
            Image.MAX_IMAGE_PIXELS = _earlier_limits.pop()


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise ImageError(f"{width} x {height} pixels is {PAST_THE_LIMIT}")


def _cause(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "there is not enough memory to decode it; reduce the image"
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return f"its size is {PAST_THE_LIMIT}"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    detail = " ".join(str(error).split())
    if "truncated" in detail.lower():
        return "the file is cut short; copy it again"
    return f"the file is damaged, or of a kind that cannot be decoded ({detail})"
