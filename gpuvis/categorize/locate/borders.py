"""Borders around a picture: bars, frames, the edge of a scan, transparent padding."""

import torch
from torch import Tensor

from gpuvis.categorize.locate.views import Views
from gpuvis.core.device import listed, numbers

DIFFERENT = 0.02  # of the range of values; what is nearer to a border's colour may belong to it
STRAY = 0.15  # nothing in a border differs this much; JPEG's ringing stays below
STRAIGHT = 0.8  # share of each inner edge of a border along which the picture differs from it
STEP = 0.035  # the least mean step there, which uneven light does not reach
SAMPLE = 4  # pixels between those that are looked at first
LEAST_SIDE = 8  # pixels that a border must leave
LEAST_SHARE = 0.15  # of the area, which a border must leave


def inside_borders(views: Views) -> tuple[Tensor, Tensor]:
    """The (N,) pictures in which a one-coloured border surrounds or flanks a rectangle.

    Also the rectangles' (N, 4) boxes. Most pictures are ruled out on a sample of their pixels.
    """
    last = (views.size - 1).long()
    values = views.pixels.sum(1).div_(3)
    sample = _sample(values, last)
    corners = torch.stack([sample[:, 0, 0], sample[:, -1, -1]], 1)
    rows = _rectangles(sample, corners, (last - 2) // SAMPLE + 2)[0].any(1).nonzero()[:, 0]
    if not len(rows):
        return rows, views.size.new_zeros(0, 4)
    _, found, box = _rectangles(values[rows], corners[rows], last[rows])
    size, box = views.size[rows], box[:, 0].where(found[:, :1], box[:, 1])
    kept = found.any(1).nonzero()[:, 0]
    return rows[kept], ((2 * box - size.repeat(1, 2)) / size.amax(1, keepdim=True))[kept]


def _sample(values: Tensor, last: Tensor) -> Tensor:
    """(B, H, W) values reduced to means along short diagonals, which every hairline crosses.

    The first and the (B, 2) last rows and columns stay as they are.
    """
    (batch, height, width), device = values.shape, values.device
    y, x = (
        (SAMPLE * numbers(count // SAMPLE + 3, device) - numbers(SAMPLE, device)[:, None])
        .clamp_(min=0)
        .minimum(end[:, None, None])
        for count, end in ((height, last[:, 1]), (width, last[:, 0]))
    )
    cells = (y * width)[..., None] + x[:, :, None]
    return values.flatten(1).gather(1, cells.view(batch, -1)).view_as(cells).mean(1)


def _rectangles(values: Tensor, corners: Tensor, last: Tensor) -> tuple[Tensor, ...]:
    """`_rectangle` of (B, H, W) values for each of (B, 2) corners' values, as (B, 2, ...)."""
    y, x = (numbers(count, last.device) for count in values.shape[1:])
    shown = (y <= last[:, 1:]).float()[:, :, None] * (x <= last[:, :1]).float()[:, None]
    apart = (values[:, None] - corners[..., None, None]).abs_().mul_(shown[:, None])
    found = _rectangle(apart.flatten(0, 1), last.repeat_interleave(2, 0, output_size=2 * len(last)))
    return tuple(part.unflatten(0, (-1, 2)) for part in found)


def _rectangle(apart: Tensor, last: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where (B, H, W) differences from a colour end.

    Returns:
        (B,) whether they end along straight lines, (B,) whether those are a border's inner edge,
        and the (B, 4) pixels inside.
    """
    rows, differs = numbers(len(apart), apart.device)[:, None], (apart - DIFFERENT).relu_().sign_()
    ends, shares, steps, strays = [], [], [], []
    for across in (1, 2):
        count, places = differs.sum(across), numbers(apart.shape[3 - across], apart.device)
        full = 2 * count >= count.amax(1, keepdim=True)
        end = torch.stack([places.where(full, len(places)).amin(1), (places * full).amax(1)], 1)
        beyond = (places < end[:, :1] - 1) | (places > end[:, 1:] + 1)
        # A line that was reduced is blurred, so its neighbour may be the one that shows the step.
        inner = (end + listed((1, -1), places.device)).clamp(0, len(places) - 1)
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
    # Where a picture is dark along one of two equal bars, the other one shows the edge.
    sharp |= sharp.flip(2) & ((end.sum(2) - last).abs() <= 1)[..., None]
    straight = (sharp | ~trimmed).all(2).all(1) & trimmed.any(2).any(1)
    found = straight & (strays[0].maximum(strays[1]) < STRAY) & (length.amin(1) >= LEAST_SIDE)
    found &= length.prod(1) >= LEAST_SHARE * (last + 1).prod(1)
    box = torch.cat([end[..., 0] + trimmed[..., 0], end[..., 1] + 1 - trimmed[..., 1].long()], 1)
    return straight, found, box.float()
