"""Grey images of mixed sizes on canvases of a few sizes, so that they can share batches.

An image's canvas follows from its own size alone, so its result does not depend on its batch.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.device import chunk_size, upload
from gpuvis.core.images import WINDOW_PIXELS, ImageBatch, Images
from gpuvis.core.table import Table

SIDE_STEP = 32  # pixels; a canvas's sides are multiples of this


@dataclass(frozen=True, eq=False, repr=False)
class Canvases(Table):
    """Images at the top left of canvases of one size. Their last row and column fill the rest.

    Attributes:
        grey: (B, 1, H, W) in 0..1.
        mask: (B, H, W) booleans, or None.
        index: (B,) each image's position in its `Images`.
        size: (B, 2) its width and height on the canvas.
        original_size: (B, 2) those of the original.
        to_original: (B, 2, 3) affine maps from the canvas to the original.
    """

    grey: Tensor
    mask: Tensor | None
    index: Tensor
    size: Tensor
    original_size: Tensor
    to_original: Tensor

    def shows(self, xy: Tensor, owner: Tensor) -> Tensor:
        """(N,) whether (N, 2) points lie on their (N,) images, and inside any mask."""
        last = self.size[owner] - 1
        inside = ((xy >= 0) & (xy <= last)).all(1)
        if self.mask is None:
            return inside
        x, y = xy.clamp(min=0).minimum(last).round().long().T
        return inside & self.mask[owner, y, x]


def canvas_batches(
    images: Images,
    device: torch.device,
    bytes_per_pixel: int,
    batch_size: int | None,
    max_side: int,
) -> Iterator[Canvases]:
    """Yields every image once, in no order. The arguments are those of `Images.batches`."""
    waiting: dict[object, list[Canvases]] = defaultdict(list)
    pixels: Counter[object] = Counter()

    def taken(kind: object) -> Canvases:
        del pixels[kind]
        return Canvases.cat(waiting.pop(kind))

    for batch in images.batches(
        device, bytes_per_pixel=bytes_per_pixel, batch_size=batch_size, max_side=max_side
    ):
        new = _on_canvases(batch)
        kind, area = (new.grey.shape[2:], batch.has_alpha), new.grey[0].numel()
        room = area * chunk_size(bytes_per_pixel * area, device, batch_size)
        if kind in waiting and pixels[kind] + new.grey.numel() > room:
            yield taken(kind)
        waiting[kind].append(new)
        pixels[kind] += new.grey.numel()
        if pixels[kind] >= room:
            yield taken(kind)
        while pixels.total() > WINDOW_PIXELS and len(waiting) > 1:
            yield taken(pixels.most_common(1)[0][0])
    yield from map(taken, list(waiting))


def _on_canvases(batch: ImageBatch) -> Canvases:
    grey, mask = batch.grey(), batch.mask()
    height, width = grey.shape[2:]
    margins = (0, -width % SIDE_STEP, 0, -height % SIDE_STEP)
    size = upload(torch.tensor([float(width), height], device="cpu"), grey.device)
    return Canvases(
        F.pad(grey, margins, mode="replicate") if any(margins) else grey,
        None if mask is None else F.pad(mask[:, 0] >= 0.5, margins),
        batch.index,
        size.expand(len(batch), 2),
        batch.box[:, 2:],
        batch.to_original(),
    )
