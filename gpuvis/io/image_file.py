"""Opening an image file: its format, its limits, and plain causes for what goes wrong."""

import stat
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from os import PathLike, fspath
from pathlib import Path
from typing import IO

from PIL import Image

from gpuvis.errors import ImageError
from gpuvis.io import tiff
from gpuvis.io.override import Override

MAX_PIXELS = 250_000_000  # the largest phone cameras take 200 million
MAX_SIDE = 100_000  # pixels; Pillow needs memory for every row, however narrow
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

# Pillow's readers take no limit but the process-wide one, and that for AVIF only half of it.
_raised_limit: Override[int | None] = Override(
    lambda: Image.MAX_IMAGE_PIXELS,
    lambda limit: setattr(Image, "MAX_IMAGE_PIXELS", limit),
    2 * MAX_PIXELS,
    needed=lambda own: own is not None and own < 2 * MAX_PIXELS,
)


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
            with _raised_limit:
                is_tiff = reader is Image.OPEN["TIFF"][0]
                image = _tiff_page(path, file, reader) if is_tiff else reader(file)
            _check_size(*image.size)
            with _raised_limit if _is_large(image) else nullcontext():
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


def _tiff_page(
    path: str | PathLike[str], file: IO[bytes], reader: Callable[[IO[bytes]], Image.Image]
) -> Image.Image:
    """The page that `path` names, or else the first."""
    number, *others = [path.number] if isinstance(path, tiff.Page) else tiff.page_numbers(file)
    if others:
        warnings.warn(
            f"{fspath(path)}: only the first of its {1 + len(others)} pages is read here; "
            "save each page as a file to use them all",
            stacklevel=1,
        )
    file.seek(0)
    page = 1
    try:
        image = reader(file)
        image.seek((page := number) - 1)
    except SyntaxError as error:
        if "unknown pixel mode" not in str(error):
            raise
        raise ImageError(
            f"a TIFF with {tiff.describe_samples(file, page)} pixels cannot be decoded; "
            "save it as grey or RGB, with 8 or 16 bits"
        ) from error
    return image


def _is_large(image: Image.Image) -> bool:
    """Whether Pillow might refuse to decode the image under the program's own limit."""
    limit = _raised_limit.own()
    return limit is not None and 2 * image.width * image.height > limit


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
