"""Decoding one image, in any accepted form, to the picture that a viewer would show."""

import math
from dataclasses import dataclass, field
from os import PathLike, fspath

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gpuvis.errors import ImageError
from gpuvis.io import viewing
from gpuvis.io.image_file import opened
from gpuvis.io.masks import as_alpha, object_box
from gpuvis.io.pixels import as_float, capped_size, check_shape, checked_pixels, resized, shrunk

type Box = tuple[int, int, int, int]

LARGE_PIXELS = 1_000_000  # a smaller file gives exactly the pixels that its array would


@dataclass(frozen=True)
class Picture:
    """A decoded image.

    Attributes:
        pixels: (C, H, W), uint8 or float32 in 0..1. C is 2 or 4 only where there is a mask.
        box: (left, top, width, height) of the part of the upright original that `pixels` shows.
        name: the file's path, or "" for an image from memory.
        source: the image and mask that were read, if they hold more detail than `pixels`.
    """

    pixels: Tensor
    box: Box
    name: str = ""
    source: "tuple[ImageLike, ImageLike | None] | None" = field(default=None, repr=False)


type ImageLike = str | PathLike[str] | Image.Image | np.ndarray | Tensor | Picture


def read_picture(
    image: ImageLike,
    mask: ImageLike | None = None,
    max_side: int | None = None,
    crop: bool | Box = False,
) -> Picture:
    """Decodes an image, or raises `ImageError` with the cause.

    Args:
        image: a `Picture` is returned as it is, unless it gets a mask.
        mask: an image of the same size, bright on the object. It replaces alpha.
        max_side: larger pictures are reduced to this many pixels.
        crop: cut a large picture down to its mask first, so that a small object keeps its detail;
            or the part of the original to cut out.
    """
    if isinstance(image, Picture):
        if mask is not None:
            raise ImageError("a Picture is decoded already; give the mask where it is read")
        return image
    name = fspath(image) if isinstance(image, str | PathLike) else ""
    try:
        alpha = None if mask is None else _read_mask(mask)
        if isinstance(image, str | PathLike):
            with opened(image) as file:
                pixels, box = _from_file(file, alpha, max_side, crop)
        else:
            pixels, box = _from_memory(image, alpha, max_side, crop)
    except ImageError as error:
        raise ImageError(f"{name}: {error}" if name else str(error)) from error.__cause__
    if alpha is not None:
        pixels = _with_alpha(pixels, _part(alpha, box))
    if len(pixels) % 2 == 0 and _is_opaque(pixels[-1]):
        pixels = pixels[:-1]
    size = capped_size(box[3], box[2], max_side)
    source = None if size == (box[3], box[2]) else (image, mask)
    return Picture(resized(pixels[None], size)[0], box, name, source)


def read_part(picture: Picture, box: Box, max_side: int) -> Picture:
    """A part of a picture, in the original's pixels, with all the detail that its source has."""
    if picture.source is not None:
        return read_picture(*picture.source, max_side, box)
    left, top, width, height = picture.box
    across, down = picture.pixels.shape[2] / width, picture.pixels.shape[1] / height
    x, y = int((box[0] - left) * across), int((box[1] - top) * down)
    pixels = picture.pixels[:, y : y + math.ceil(box[3] * down), x : x + math.ceil(box[2] * across)]
    return Picture(shrunk(pixels[None], max_side)[0], box, picture.name)


def detached(image: ImageLike) -> ImageLike:
    """The image as it is now, for one whose memory is about to be used for the next."""
    if isinstance(image, Image.Image):
        return _as_tensor(image)
    if isinstance(image, np.ndarray):
        return image.copy()
    return image.clone() if isinstance(image, Tensor) else image


def _from_memory(
    image: object, alpha: Tensor | None, max_side: int | None, crop: bool | Box
) -> tuple[Tensor, Box]:
    """The checked (C, H, W) pixels of the box that is kept, and that box."""
    pixels = checked_pixels(_as_tensor(image))
    if alpha is None and len(pixels) % 2 == 0:
        alpha = pixels[-1]
    box = _kept_box((pixels.shape[2], pixels.shape[1]), alpha, max_side, crop)
    return _part(pixels, box), box


def _from_file(
    file: Image.Image, alpha: Tensor | None, max_side: int | None, crop: bool | Box
) -> tuple[Tensor, Box]:
    """As `_from_memory`, but a large file is reduced as early as its format allows."""
    small = file.width * file.height <= LARGE_PIXELS
    if max_side is None or small or max(file.size) <= max_side or viewing.is_deep(file):
        return _from_memory(file, alpha, max_side, crop)
    width, height = size = viewing.upright_size(file)
    if alpha is None and file.has_transparency_data:
        image = viewing.upright(file)
        own_alpha = torch.from_numpy(np.array(image.getchannel("A")))
        box = _kept_box(size, own_alpha, max_side, crop)
    else:
        box = _kept_box(size, alpha, max_side, crop)
        image = viewing.upright(file, max_side / max(box[2:]))
        if image.has_transparency_data:  # the mask replaces it, so it must not weigh the colours
            image = image.convert(image.mode[:-1])
    left, right = (x * image.width / width for x in (box[0], box[0] + box[2]))
    top, bottom = (y * image.height / height for y in (box[1], box[1] + box[3]))
    image = viewing.coarse(image, (left, top, right, bottom), max_side)
    return _as_tensor(viewing.to_array(viewing.in_srgb(image))), box


def _as_tensor(image: object) -> Tensor:
    """An image in memory as (C, H, W), with its values unchecked."""
    if isinstance(image, Image.Image):
        image = viewing.to_array(viewing.in_srgb(viewing.upright(image)))
    if isinstance(image, np.ndarray) and image.ndim in (2, 3) and image.dtype.kind in "buif":
        native = np.require(image, image.dtype.newbyteorder("="), ["C", "W"])
        if min(native.strides) < 0:  # a reversed axis of length 1 still counts as contiguous
            native = native.copy()
        image = torch.from_numpy(np.atleast_3d(native)).permute(2, 0, 1)
    if not isinstance(image, Tensor) or image.ndim not in (2, 3):
        raise ImageError(
            "an image is a path, a PIL image, an (H, W) or (H, W, C) array of numbers or a "
            f"(C, H, W) tensor, not {type(image).__name__} {tuple(getattr(image, 'shape', ()))}"
        )
    pixels = image if image.ndim == 3 else image[None]
    check_shape(pixels)
    return pixels


def _read_mask(mask: ImageLike) -> Tensor:
    """(H, W) alpha at full size."""
    if isinstance(mask, Image.Image):  # its values are numbers, so no colour profile applies
        mask = viewing.to_array(viewing.upright(mask))
    if not isinstance(mask, str | PathLike):
        return as_alpha(_as_tensor(mask.pixels if isinstance(mask, Picture) else mask))
    try:
        with opened(mask) as file:
            values = viewing.to_array(viewing.upright(file))
        return as_alpha(_as_tensor(values), file.format)
    except ImageError as error:
        raise ImageError(f"its mask {fspath(mask)}: {error}") from error.__cause__


def _kept_box(
    size: tuple[int, int], alpha: Tensor | None, max_side: int | None, crop: bool | Box
) -> Box:
    if alpha is not None and alpha.shape != size[::-1]:
        sideways = ", turned as a viewer shows it" if alpha.shape == size else ""
        raise ImageError(
            f"the mask is {alpha.shape[1]} x {alpha.shape[0]} pixels but the image is "
            f"{size[0]} x {size[1]}; give a mask of the image's size{sideways}"
        )
    if isinstance(crop, tuple):
        return crop
    if alpha is None or not crop or max_side is None or max(size) <= max_side:
        return 0, 0, *size
    return object_box(alpha)


def _part(pixels: Tensor, box: Box) -> Tensor:
    left, top, width, height = box
    part = pixels[..., top : top + height, left : left + width]
    return part if part.shape == pixels.shape else part.clone()  # a view would keep the whole


def _with_alpha(pixels: Tensor, alpha: Tensor) -> Tensor:
    colours = pixels[: 3 if len(pixels) > 2 else 1]
    alpha = resized(alpha[None, None].to(pixels.device), (pixels.shape[1], pixels.shape[2]))[0]
    if colours.dtype != alpha.dtype:
        colours, alpha = as_float(colours), as_float(alpha)
    return torch.cat([colours, alpha])


def _is_opaque(alpha: Tensor) -> bool:
    full = 255 if alpha.dtype == torch.uint8 else 1
    # A mask's corner is nearly always transparent, which saves reading the rest.
    return alpha[0, 0].item() == full and alpha.contiguous().amin().item() == full
