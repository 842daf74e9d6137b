"""Masks as people save them, read as alpha."""

import torch
from torch import Tensor

from gpuvis.errors import ImageError
from gpuvis.io.pixels import as_float, checked_pixels

MAX_LABELS = 16  # values in a mask that gives each object a colour; one with more is soft
MAX_GREY_SHARE = 0.5  # of a mask file's pixels that may be neither object nor background
EDGE_EXCESS = 0.02  # how much brighter than the whole a mask's edge is when it looks inverted
INVISIBLE = 0.04  # of the highest alpha; an eraser or a lossy format leaves this much behind
MARGIN = 0.1  # of the object's size, kept around it when a large picture is cropped


def as_alpha(mask: Tensor, file_format: str | None = None) -> Tensor:
    """The (H, W) alpha, uint8 or float32 in 0..1, that a (C, H, W) mask of any type means.

    Args:
        mask: its own alpha counts if that varies, and otherwise its brightest channel.
        file_format: Pillow's name, if the mask is a file. A file is also checked for mistakes.
    """
    if mask.dtype in (torch.uint16, torch.uint32, torch.uint64):  # torch cannot compare these
        mask = mask.long()
    has_alpha = len(mask) % 2 == 0 and bool((mask[-1] != mask[-1, 0, 0]).any())
    colours = mask[: 3 if len(mask) > 2 else 1]
    values = mask[-1] if has_alpha else colours[0] if len(colours) == 1 else colours.amax(0)
    if values.is_floating_point():
        return checked_pixels(values[None])[0]
    alpha = _stretched(values.to(torch.uint8) if values.dtype == torch.bool else values)
    if file_format is not None and not has_alpha:
        _check_plausible(alpha)
    return _binary(alpha > 127) if file_format in ("JPEG", "MPO") else alpha  # JPEG edges ring


def _binary(is_object: Tensor) -> Tensor:
    return is_object.to(torch.uint8).mul_(255)


def _stretched(values: Tensor) -> Tensor:
    """(H, W) integers as uint8: 0 on the background, which is darkest, and 255 on the object."""
    low, high = torch.stack(values.aminmax()).tolist()
    if low == high:
        return _binary(values > 0)
    soft = values
    if values.dtype != torch.uint8 or (low, high) != (0, 255):
        soft = values.float().sub_(low).mul_(255 / (high - low)).round_().to(torch.uint8)
    return _binary(values > low) if high < 128 or _is_numbered(soft) else soft


def _is_numbered(mask: Tensor) -> bool:
    """Whether the greys of a uint8 mask are a few flat areas, and not a soft edge."""
    if not 2 < mask.flatten().bincount().count_nonzero() <= MAX_LABELS:
        return False
    inner = mask[:-1, :-1]
    grey = (inner > 0) & (inner < 255)
    flat = grey & (inner == mask[1:, :-1]) & (inner == mask[:-1, 1:])
    return bool(2 * flat.sum() > grey.sum())


def _check_plausible(alpha: Tensor) -> None:
    """Refuses the two files that would give wrong results silently: photographs and negatives."""
    step = max(1, min(alpha.shape) // 64)
    sample = as_float(alpha[::step, ::step])
    if ((sample - 0.5).abs() < 0.4).float().mean() > MAX_GREY_SHARE:
        raise ImageError("looks like a photograph; a mask is white on the object and else black")
    if alpha[:: max(1, len(alpha) - 1), :: max(1, alpha.shape[1] - 1)].min() > 127:  # the corners
        edge = as_float(torch.cat([alpha[0], alpha[-1], alpha[:, 0], alpha[:, -1]]))
        if edge.mean() > sample.mean() + EDGE_EXCESS:
            raise ImageError(
                "is bright around a dark object; invert it, or save it as alpha if that is meant"
            )


def object_box(alpha: Tensor) -> tuple[int, int, int, int]:
    """(left, top, width, height) around the object in (H, W) `alpha`."""
    profiles = [alpha.amax(dim).float() for dim in (0, 1)]
    columns, rows = ((p > INVISIBLE * p.max()).nonzero()[:, 0].tolist() for p in profiles)
    if not rows:
        return 0, 0, alpha.shape[1], alpha.shape[0]
    margin = 1 + int(MARGIN * max(columns[-1] - columns[0], rows[-1] - rows[0]))
    left, top = max(0, columns[0] - margin), max(0, rows[0] - margin)
    right = min(alpha.shape[1], columns[-1] + 1 + margin)
    return left, top, right - left, min(alpha.shape[0], rows[-1] + 1 + margin) - top
