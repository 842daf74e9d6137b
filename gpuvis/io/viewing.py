"""A Pillow image as a viewer shows it: upright, in sRGB, and reduced early if it is large."""

import io
import math
import struct
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

from gpuvis.io import tiff

TURNS = {  # by EXIF orientation; from 5 on, width and height swap
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
OVERSAMPLING = 4  # times the wanted size that a quick reduction leaves for the careful one


def orientation(image: Image.Image) -> int:
    """The EXIF orientation that is still to be applied to the decoded pixels, 1 to 8."""
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    if image.format == "PNG":  # its EXIF may follow the pixels, whose errors must not be lost
        image.load()
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, OSError, struct.error):  # viewers ignore damaged metadata
        return 1
    return int(value) if value in TURNS else 1


def upright_size(image: Image.Image) -> tuple[int, int]:
    """The (width, height) that a viewer shows."""
    return (image.height, image.width) if orientation(image) >= 5 else image.size


def upright(image: Image.Image, scale: float = 1) -> Image.Image:
    """The decoded image, turned upright, in the mode L, LA, RGB, RGBA or CMYK, or a deep one.

    Args:
        image: it is changed in place where `scale` is below 1.
        scale: a JPEG or HEIC file may be decoded at a reduced size, no smaller than this.
    """
    turn = TURNS.get(orientation(image))
    if scale < 1:
        drafted = image.draft(
            None, (math.ceil(image.width * scale), math.ceil(image.height * scale))
        )
        if drafted and drafted[1][2:] != image.size:  # the last pixels reach past the picture
            image = image.resize(image.size, Image.Resampling.BICUBIC, drafted[1])
    image.load()
    if tiff.is_signed_byte(image):
        image = image.point(lambda byte: byte ^ 128)
    if not is_deep(image) and image.mode != "CMYK":
        grey = image.mode in ("1", "L", "LA", "La")
        mode = ("L" if grey else "RGB") + "A" * image.has_transparency_data
        image = image if image.mode == mode else image.convert(mode)
    return image if turn is None else image.transpose(turn)


def is_deep(image: Image.Image) -> bool:
    """Whether the image is grey with more than 8 bits, which Pillow's `convert` would clip."""
    return image.mode == "F" or image.mode.startswith("I")


def coarse(image: Image.Image, box: tuple[float, float, float, float], side: int) -> Image.Image:
    """The (left, top, right, bottom) part of an 8-bit image, reduced on its way to `side`."""
    width, height = box[2] - box[0], box[3] - box[1]
    scale = min(1, OVERSAMPLING * side / max(width, height))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return image.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=1)


def in_srgb(image: Image.Image) -> Image.Image:
    """An `upright` image with its colour profile applied, where that changes anything."""
    profile = image.info.get("icc_profile")
    usable = isinstance(profile, bytes) and not is_deep(image)
    convert = _conversion(profile, image.mode) if usable else None
    return convert(image) if convert else image


@lru_cache(maxsize=32)
def _conversion(profile: bytes, mode: str) -> Callable[[Image.Image], Image.Image] | None:
    grey = mode in ("L", "LA")
    try:
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            "L" if grey else mode,
            "RGBA" if mode == "RGBA" else "RGB",
        )
    except (OSError, ImageCms.PyCMSError):  # viewers ignore a damaged or unfitting profile
        return None
    if grey:
        ramp = Image.frombytes("L", (256, 1), bytes(range(256)))
        levels = list(transform.apply(ramp).getchannel("G").tobytes())
        return lambda image: image.point(levels + list(range(256)) * (mode == "LA"))
    if mode != "CMYK":
        cube = np.indices((6, 6, 6), np.uint8).reshape(3, 1, -1).T * np.uint8(51)
        probe = Image.fromarray(cube).convert(mode)
        if np.abs(np.array(transform.apply(probe), int) - np.array(probe)).max() <= 1:
            return None  # one of the many profiles of sRGB itself
    return transform.apply


def to_array(image: Image.Image) -> np.ndarray:
    """The (H, W) or (H, W, C) pixels of an `upright` image."""
    if not is_deep(image):
        return np.array(image.convert("RGB") if image.mode == "CMYK" else image)
    values = tiff.deep_values(image)
    if image.mode == "I":  # Pillow widens several integer types to this one
        low, high = values.min(), values.max()
        types = (np.uint8, np.uint16, np.int16, values.dtype)
        return values.astype(
            next(t for t in types if np.iinfo(t).min <= low <= high <= np.iinfo(t).max)
        )
    if image.mode.startswith("I;16") and "transparency" in image.info:
        return np.dstack([values, (values != image.info["transparency"]) * np.uint16(2**16 - 1)])
    return values
