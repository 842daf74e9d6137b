"""`Views`: pictures of any size in one batch, from which squares are cut."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.pose import box_under, composed, scaling
from gpuvis.categorize.sampling import inside, resampled
from gpuvis.core.device import numbers, upload
from gpuvis.core.images import Images
from gpuvis.io.decode import Picture, read_part
from gpuvis.io.masks import INVISIBLE
from gpuvis.io.pixels import as_float, checked_pixels, shrunk

DETAIL_SIDE = 480  # pixels at which a picture is decoded; smaller parts are read again
OPAQUE = 0.97  # alpha that covers more of a picture, as with rounded corners, is no object's mask
TRANSLUCENT = 0.13  # mean of alpha * (1 - alpha) from which it veils a picture, and masks nothing
DARK = 0.5  # a darker picture, such as 12 bits kept in 16, is brightened to reach this


@dataclass(frozen=True, eq=False, repr=False)
class Views:
    """B pictures. In unit coordinates each is centred, and its longer side spans -1..1.

    Attributes:
        pixels: (B, 4, H, W) colours times alpha, and alpha, each picture in the top left corner.
        size: (B, 2) each picture's width and height there.
        box: (B, 4) left, top, width and height of what it shows, in the original's pixels.
        masked: (B,) whether it came with a mask. The alpha of the others is 1.
        pictures: as they were decoded, to read parts again.
    """

    pixels: Tensor
    size: Tensor
    box: Tensor
    masked: Tensor
    pictures: Sequence[Picture]

    @classmethod
    def of(cls, pictures: Sequence[Picture], side: int, device: torch.device) -> Self:
        """Decoded pictures, each reduced to at most `side` pixels."""
        small = [shrunk(picture.pixels[None], side)[0] for picture in pictures]
        sizes = [(pixels.shape[2], pixels.shape[1]) for pixels in small]
        width, height = map(max, zip(*sizes, strict=True))
        deep = any(pixels.dtype != torch.uint8 for pixels in small)
        dtype, home = torch.float32 if deep else torch.uint8, small[0].device
        batch = torch.zeros(len(small), 4, height, width, dtype=dtype, device=home)
        for slot, pixels in zip(batch, small, strict=True):
            _paste(slot, as_float(pixels) if deep else pixels)
        rows = [(*size, *picture.box) for size, picture in zip(sizes, pictures, strict=True)]
        facts = upload(torch.tensor(rows, dtype=torch.float32, device="cpu"), device)
        return cls._developed(upload(batch, device), facts[:, :2], facts[:, 2:], pictures)

    @classmethod
    def of_tensor(cls, images: Tensor, side: int, device: torch.device) -> Self:
        """A (B, C, H, W) batch, with no work on each image alone."""
        pixels = checked_pixels(upload(images, device))
        small = shrunk(pixels, side)
        batch = small.new_empty(len(small), 4, *small.shape[2:])
        _paste(batch, small)
        box = (0, 0, pixels.shape[3], pixels.shape[2])
        facts = torch.tensor([small.shape[3], small.shape[2], *box], device="cpu").float()
        facts = upload(facts, device).expand(len(small), -1)
        return cls._developed(batch, facts[:, :2], facts[:, 2:], [Picture(p, box) for p in pixels])

    @classmethod
    def _developed(
        cls, batch: Tensor, size: Tensor, box: Tensor, pictures: Sequence[Picture]
    ) -> Self:
        """Stretches faint alpha and dark colours, and multiplies the colours by alpha."""
        peaks = batch.amax((2, 3)).float()
        white = 255 if batch.dtype == torch.uint8 else 1
        pixels = batch.float()
        colours, alpha = pixels.split(3, 1)
        alpha.div_(peaks[:, 3, None, None, None].clamp(min=1e-6))
        F.threshold(alpha, INVISIBLE, 0, inplace=True)
        masked = alpha.sum((1, 2, 3)) <= OPAQUE * size.prod(1)
        sample = alpha[:, 0, ::4, ::4]
        masked &= (sample * (1 - sample)).sum((1, 2)) < TRANSLUCENT * (size / 4).ceil().prod(1)
        brightest = (peaks[:, :3].amax(1) / DARK).clamp(1e-6, white).where(~masked, white)
        colours.mul_(alpha / brightest[:, None, None, None])
        return cls(pixels, size, box, masked, pictures)

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def bounds(self) -> Tensor:
        """(B, 4) x0, y0, x1, y1 of each picture in unit coordinates."""
        extent = self.size / self.size.amax(1, keepdim=True)
        return torch.cat([-extent, extent], 1)

    @property
    def to_original(self) -> Tensor:
        """(B, 2, 3) from unit coordinates to the original's pixels."""
        half = self.box[:, 2:] / 2
        return scaling(half / self.bounds[:, 2:], self.box[:, :2] + half - 0.5)

    def cut(self, rows: Tensor, centre: Tensor, half: Tensor, side: int) -> Tensor:
        """(N, 4, side, side) squares of (N,) pictures. Alpha is 1 on a picture, else 0."""
        squares = resampled(self.pixels, self.size[rows], rows, centre, half, side)
        # However thin a picture is, it keeps a row of cells.
        extent = self.bounds[rows, 2:].maximum(1.01 * half[:, None] / side)
        bounds = torch.cat([-extent - centre, extent - centre], 1) / half[:, None]
        squares[:, 3:] = inside(bounds, side)
        return squares

    def placed(self, rows: Tensor, centre: Tensor, half: Tensor) -> Tensor:
        """(N, 2, 3) from the unit coordinates of such squares to the original's pixels."""
        return composed(self.to_original[rows], scaling(half[:, None], centre))

    def whole(self, side: int, rows: Tensor | None = None) -> Tensor:
        """(N, 4, side, side) the squares around whole pictures; by default around all."""
        rows = numbers(len(self), self.size.device) if rows is None else rows
        return self.cut(
            rows, self.size.new_zeros(len(rows), 2), self.size.new_ones(len(rows)), side
        )

    def zoomed(self, rows: Tensor, boxes: Tensor, side: int) -> "Views":
        """These views, with the (N,) `rows` replaced by (N, 4) parts of their originals."""
        limits = self.bounds[rows]
        boxes = boxes.clamp(limits[:, :2].repeat(1, 2), limits[:, 2:].repeat(1, 2))
        corners = box_under(self.to_original[rows], boxes) + 0.5
        pictures, changed = list(self.pictures), []
        for row, x0, y0, x1, y1 in torch.cat([rows[:, None], corners], 1).tolist():
            left, top = round(x0), round(y0)
            box = left, top, max(round(x1) - left, 1), max(round(y1) - top, 1)
            pictures[int(row)] = read_part(pictures[int(row)], box, max(side, DETAIL_SIDE))
            changed.append(pictures[int(row)])
        new = Views.of(changed, side, self.size.device)
        height, width = map(max, self.pixels.shape[2:], new.pixels.shape[2:])
        pixels = [
            F.pad(p, (0, width - p.shape[3], 0, height - p.shape[2]))
            for p in (self.pixels, new.pixels)
        ]
        pairs = (self.size, new.size), (self.box, new.box), (self.masked, new.masked)
        size, boxes, masked = (old.index_copy(0, rows, part) for old, part in pairs)
        return Views(pixels[0].index_copy_(0, rows, pixels[1]), size, boxes, masked, pictures)


def view_chunks(images: Images, side: int, count: int, device: torch.device) -> Iterator[Views]:
    """Yields the images in order, `count` at a time and at most `side` pixels each."""
    detail = max(side, DETAIL_SIDE)
    if images.is_one_tensor(detail):
        assert isinstance(images.sources, Tensor)
        for start in range(0, len(images), count):
            yield Views.of_tensor(images.sources[start : start + count], side, device)
        return
    pictures = images.decoded(detail, crop=True)
    while some := list(islice(pictures, count)):
        yield Views.of(some, side, device)


def _paste(slot: Tensor, pixels: Tensor) -> None:
    """Copies (..., 1 to 4, h, w) pixels into the corner of a (..., 4, H, W) slot, as RGBA."""
    channels, height, width = pixels.shape[-3:]
    colours, alpha = slot[..., :height, :width].split(3, -3)
    colours.copy_(pixels[..., : 3 if channels > 2 else 1, :, :])
    if channels % 2:
        alpha.fill_(255 if slot.dtype == torch.uint8 else 1)
    else:
        alpha.copy_(pixels[..., -1:, :, :])
