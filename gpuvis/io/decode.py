"""Decoding one image, in any accepted form, to the picture that a viewer would show."""

from dataclasses import dataclass
from os import PathLike, fspath
from typing import TypeAlias

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from gpuvis.errors import ImageError
from gpuvis.io.pixels import as_float, checked_pixels, shrunk

MASK_MARGIN = 0.1  # of the object's size, kept around it when a large picture is cropped


@dataclass(frozen=True)
class Picture:
    """A decoded image.

    Attributes:
        pixels: (C, H, W), uint8 or float32 in 0..1. C is 2 or 4 only where there is a mask.
        box: (left, top, width, height) of the part of the upright original that `pixels` shows.
        name: the file's path, or "" for an image from memory.
    """

    pixels: Tensor
    box: tuple[int, int, int, int]
    name: str = ""


ImageLike: TypeAlias = str | PathLike[str] | Image.Image | np.ndarray | Tensor | Picture


def read_picture(
    image: ImageLike, mask: ImageLike | None = None, max_side: int | None = None, crop: bool = False
) -> Picture:
    """Decodes an image, or raises `ImageError` with the cause.

    Args:
        image: a `Picture` is returned as it is.
        mask: an image of the same size, bright on the object. It replaces alpha.
        max_side: larger pictures are reduced to this many pixels.
        crop: cut a large picture down to its mask first, so that a small object keeps its detail.
    """
    if isinstance(image, Picture):
        return image
    name = fspath(image) if isinstance(image, str | PathLike) else ""
    try:
        pixels, size = _decode(image, max_side if mask is None else None)
        if mask is not None:
            pixels = _with_mask(pixels, _decode(mask, None)[0])
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ImageError(f"{name}: {error}" if name else str(error)) from error
    if len(pixels) % 2 == 0 and as_float(pixels[-1].contiguous().amin()) == 1:
        pixels = pixels[:-1]
    box = (0, 0, *size)
    if crop and max_side and max(size) > max_side and len(pixels) % 2 == 0:
        box = left, top, width, height = _object_box(pixels[-1])
        pixels = pixels[:, top : top + height, left : left + width]
    return Picture(shrunk(pixels[None], max_side)[0], box, name)


def _decode(image: ImageLike, max_side: int | None) -> tuple[Tensor, tuple[int, int]]:
    """Returns checked (C, H, W) pixels, perhaps reduced, and the original's (width, height)."""
    if isinstance(image, str | PathLike):
        with Image.open(image) as file:
            size = _upright_size(file)
            if max_side:
                file.draft(None, tuple(max(1, s * max_side // max(size)) for s in file.size))
            return _decode(file, None)[0], size
    if isinstance(image, Image.Image):
        image = _to_array(image)
    if isinstance(image, np.ndarray) and image.ndim in (2, 3):
        native = np.require(image, image.dtype.newbyteorder("="), ["C", "W"])
        image = torch.from_numpy(np.atleast_3d(native)).permute(2, 0, 1)
    if not isinstance(image, Tensor) or image.ndim not in (2, 3):
        raise ImageError(
            "an image is a path, a PIL image, an (H, W) or (H, W, C) array or a (C, H, W) tensor, "
            f"not {type(image).__name__} {tuple(getattr(image, 'shape', ()))}"
        )
    pixels = checked_pixels(image if image.ndim == 3 else image[None])
    return pixels, (pixels.shape[2], pixels.shape[1])


def _upright_size(image: Image.Image) -> tuple[int, int]:
    sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.height, image.width) if sideways else image.size


def _to_array(image: Image.Image) -> np.ndarray:
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):
        return np.array(image, np.uint16 if image.mode == "I" else None)
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    return np.array(image if image.mode == mode else image.convert(mode))


def _with_mask(pixels: Tensor, mask: Tensor) -> Tensor:
    if mask.shape[1:] != pixels.shape[1:]:
        raise ImageError(
            f"the mask is {mask.shape[2]} x {mask.shape[1]} pixels but the image is "
            f"{pixels.shape[2]} x {pixels.shape[1]}; give a mask of the image's size"
        )
    colours, alpha = pixels[: 3 if len(pixels) > 2 else 1], mask[:1].to(pixels.device)
    if colours.dtype != alpha.dtype:
        colours, alpha = as_float(colours), as_float(alpha)
    return torch.cat([colours, alpha])


def _object_box(alpha: Tensor) -> tuple[int, int, int, int]:
    """(left, top, width, height) around the object in (H, W) `alpha`."""
    columns, rows = (alpha.amax(dim).nonzero()[:, 0].tolist() for dim in (0, 1))
    if not rows:
        return 0, 0, alpha.shape[1], alpha.shape[0]
    margin = 1 + int(MASK_MARGIN * max(columns[-1] - columns[0], rows[-1] - rows[0]))
    left, top = max(0, columns[0] - margin), max(0, rows[0] - margin)
    right = min(alpha.shape[1], columns[-1] + 1 + margin)
    return left, top, right - left, min(alpha.shape[0], rows[-1] + 1 + margin) - top
