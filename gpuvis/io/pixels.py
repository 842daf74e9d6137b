"""Pixel values: every supported type as uint8 or as float32 in 0..1."""

import torch
from torch import Tensor

from gpuvis.errors import ImageError

OVERSHOOT = 0.5  # how far floats may leave 0..1, as they do after bicubic resampling
CUDA_REDUCTION = 64  # times; CUDA's antialiasing runs out of shared memory at about 95


def check_shape(pixels: Tensor) -> None:
    """Refuses (..., C, H, W) `pixels` that are empty or have their axes in another order."""
    if not 1 <= pixels.shape[-3] <= 4 or 0 in pixels.shape[-2:]:
        raise ImageError(
            f"an image has {pixels.shape[-3]} channels of {pixels.shape[-1]} x {pixels.shape[-2]} "
            "pixels; pass arrays as (H, W, C) and tensors as (C, H, W), with 1 to 4 channels"
        )


def checked_pixels(pixels: Tensor) -> Tensor:
    """Returns (..., C, H, W) `pixels` as uint8 if they are, otherwise as float32 in 0..1."""
    check_shape(pixels)
    if pixels.dtype == torch.uint8:
        return pixels
    values = pixels.detach().float()
    if pixels.dtype == torch.bool or not values.numel():
        return values
    low, high = torch.stack(values.aminmax()).tolist()
    if not pixels.is_floating_point():
        span = torch.iinfo(pixels.dtype)
        blank_below = 2**16 if span.bits > 16 else 2**8 if pixels.dtype == torch.int16 else 0
        if high - low < blank_below:
            raise ImageError(
                f"{span.bits}-bit integer pixels in {low:g}..{high:g} would look blank; "
                "convert them to uint8, uint16 or floats in 0..1"
            )
        return (values - float(span.min)) / float(span.max - span.min)
    if not abs(high - low) < float("inf"):
        raise ImageError("an image has NaN or infinite pixels; replace them, say with nan_to_num")
    if low < -OVERSHOOT or high > 1 + OVERSHOOT:
        raise ImageError(f"float pixels span {low:g}..{high:g}; scale them to 0..1")
    return values if low >= 0 and high <= 1 else values.clamp(0, 1)


def as_float(pixels: Tensor) -> Tensor:
    """Checked pixels of any shape as float32 in 0..1."""
    return pixels.float().div_(255) if pixels.dtype == torch.uint8 else pixels


def premultiplied(pixels: Tensor) -> Tensor:
    """Checked (..., C, H, W) pixels as floats, with the colours multiplied by alpha, if any."""
    if pixels.shape[-3] % 2:
        return as_float(pixels)
    values = as_float(pixels) if pixels.dtype == torch.uint8 else pixels.clone()
    values[..., :-1, :, :] *= values[..., -1:, :, :]
    return values


def shrunk(pixels: Tensor, max_side: int | None) -> Tensor:
    """Checked (B, C, H, W) pixels, reduced with antialiasing if a side exceeds `max_side`."""
    return resized(pixels, capped_size(pixels.shape[-2], pixels.shape[-1], max_side))


def capped_size(height: int, width: int, max_side: int | None) -> tuple[int, int]:
    """The (height, width) of the same shape with no side above `max_side`."""
    scale = 1 if max_side is None else min(1, max_side / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def resized(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """Checked (B, C, H, W) pixels at another (height, width). Hidden colours stay hidden."""
    if pixels.shape[-2:] == size:
        return pixels
    has_alpha = pixels.shape[1] % 2 == 0
    if has_alpha or pixels.device.type != "cpu":  # only the CPU resizes uint8
        pixels = premultiplied(pixels)
    most = tuple(min(a, CUDA_REDUCTION * b) for a, b in zip(pixels.shape[-2:], size, strict=True))
    if pixels.is_cuda and most != pixels.shape[-2:]:
        pixels = torch.nn.functional.interpolate(pixels, most, mode="area")
    small = torch.nn.functional.interpolate(pixels, size, mode="bilinear", antialias=True)
    if has_alpha:
        small[:, :-1] /= small[:, -1:].clamp(min=1e-6)
    return small.clamp_(0, 1) if small.is_floating_point() else small
