"""Borders around a picture: bars, frames, the edge of a scan, transparent padding."""

import torch
from torch import Tensor

from gpuvis.categorize.locate.views import Views
from gpuvis.core.device import numbers

DIFFERENT = 0.02  # of the range of values; what is nearer to a border's colour may belong to it
STRAY = 0.15  # nothing in a border differs this much; JPEG's ringing stays below
STRAIGHT = 0.8  # share of each inner edge of a border along which the picture differs from it
STEP = 0.035  # the least mean step there, which uneven light does not reach
LEAST_SIDE = 8  # pixels that a border must leave
LEAST_SHARE = 0.15  # of the area, which a border must leave


def inside_borders(views: Views) -> tuple[Tensor, Tensor]:
    """(B,) whether a one-coloured border surrounds or flanks a rectangle, and its (B, 4) box."""
    values = views.pixels.sum(1).div_(3)
    last = (views.size - 1).long()
    corners = values[:, 0, 0], values[numbers(len(views), last.device), last[:, 1], last[:, 0]]
    y, x = (numbers(count, last.device) for count in values.shape[1:])
    shown = (y <= last[:, 1:]).float()[:, :, None] * (x <= last[:, :1]).float()[:, None]
    (first, box), (second, other) = (
        _rectangle((values - colour[:, None, None]).abs_().mul_(shown), last) for colour in corners
    )
    box = box.where(first[:, None], other)
    return first | second, (2 * box - views.size.repeat(1, 2)) / views.size.amax(1, keepdim=True)


def _rectangle(apart: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    """Whether (B, H, W) differences from a colour end at a rectangle, and its (B, 4) pixels."""
    rows, differs = numbers(len(apart), apart.device)[:, None], (apart - DIFFERENT).relu_().sign_()
    ends, shares, steps, strays = [], [], [], []
    for across in (1, 2):
        count, places = differs.sum(across), numbers(apart.shape[3 - across], apart.device)
        full = 2 * count >= count.amax(1, keepdim=True)
        end = torch.stack([places.where(full, len(places)).amin(1), (places * full).amax(1)], 1)
        beyond = (places < end[:, :1] - 1) | (places > end[:, 1:] + 1)
        # A line that was reduced is blurred, so its neighbour may be the one that shows the step.
        inner = (end + places.new_tensor([1, -1])).clamp(0, len(places) - 1)
        total = apart.sum(across)
        ends.append(end)
        shares.append(count[rows, end].maximum(count[rows, inner]))
        steps.append(total[rows, end].maximum(total[rows, inner]))
        strays.append((apart.amax(across) * beyond).amax(1))
    end, share, step = (torch.stack(parts, 1) for parts in (ends, shares, steps))  # (B, xy, 2)
    length = end[..., 1] - end[..., 0] + 1
    trimmed = torch.stack([end[..., 0] > 0, end[..., 1] < last], 2)
    span = length.flip(1)[..., None]
    sharp = (share >= STRAIGHT * span) & (step >= STEP * span)
    found = trimmed.any(2).any(1) & (sharp | ~trimmed).all(2).all(1)
    found &= (strays[0].maximum(strays[1]) < STRAY) & (length.amin(1) >= LEAST_SIDE)
    found &= length.prod(1) >= LEAST_SHARE * (last + 1).prod(1)
    box = torch.cat([end[..., 0] + trimmed[..., 0], end[..., 1] + 1 - trimmed[..., 1].long()], 1)
    return found, box.float()
