"""`Images`: every accepted form of input, as batches of equal size on a device."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from gpuvis.core.device import chunk_size, upload
from gpuvis.core.sources import DatasetImages, as_column, is_missing, label_texts
from gpuvis.errors import GpuvisError, ImageError
from gpuvis.io.categories import check_categories
from gpuvis.io.decode import ImageLike, Picture, detached, read_picture
from gpuvis.io.find import find_images, find_masks, label_of
from gpuvis.io.pixels import as_float, checked_pixels, premultiplied, shrunk
from gpuvis.io.threads import decoding_pool

type ImagesLike = ImageLike | Iterable[ImageLike] | Dataset[Any] | Images
type MasksLike = str | PathLike[str] | Iterable[ImageLike | None] | None

LUMA = (0.299, 0.587, 0.114)
WINDOW_PIXELS = 2**24  # decoded pixels that may wait for others of their size


@dataclass(frozen=True)
class ImageBatch:
    """Images of one size and kind, on one device.

    Attributes:
        pixels: (B, C, H, W), uint8 or float32 in 0..1. Where C is 2 or 4, the last is alpha.
        index: (B,) each image's position in its `Images`.
        box: (B, 4) left, top, width and height of what the pixels show of the original.
    """

    pixels: Tensor
    index: Tensor
    box: Tensor

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def has_alpha(self) -> bool:
        """Whether the last channel is a mask."""
        return self.pixels.shape[1] % 2 == 0

    def mask(self) -> Tensor | None:
        """(B, 1, H, W) in 0..1, or None without alpha."""
        return as_float(self.pixels[:, -1:]) if self.has_alpha else None

    def colours(self) -> Tensor:
        """(B, 1 or 3, H, W) in 0..1, black where transparent."""
        return premultiplied(self.pixels)[:, : 3 if self.pixels.shape[1] > 2 else 1]

    def grey(self) -> Tensor:
        """(B, 1, H, W) in 0..1, black where transparent."""
        return luma(self.colours())

    def to_original(self) -> Tensor:
        """(B, 2, 3) affine maps from (x, y) in `pixels` to (x, y) in the upright originals."""
        height, width = self.pixels.shape[-2:]
        scale = torch.stack([self.box[:, 2] / width, self.box[:, 3] / height], 1)
        shift = self.box[:, :2] + (scale - 1) / 2
        return torch.cat([scale.diag_embed(), shift[..., None]], 2)


def luma(colours: Tensor) -> Tensor:
    """(B, 1 or 3, H, W) colours as (B, 1, H, W) grey values."""
    if colours.shape[1] == 1:
        return colours
    red, green, blue = colours.split(1, 1)
    return (red * LUMA[0]).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])


class Images:
    """One image, a sequence of any sizes, a (B, C, H, W) tensor or a folder. Decoded on demand.

    Args:
        images: any of these forms, a torch `Dataset` or `DataLoader`, a column of paths, or
            another `Images`.
        masks: a folder of masks named like the image files, or one mask (or None) per image.
            Without it, a file's mask is its alpha or its `maps/<name>-map.png`.
    """

    sources: Sequence[ImageLike] | Tensor
    masks: Sequence[ImageLike | None]
    folder: Path | None

    def __init__(self, images: ImagesLike, masks: MasksLike = None) -> None:
        mask_folder = Path(masks) if isinstance(masks, str | PathLike) else None
        self.folder = None
        if isinstance(images, Mapping):
            raise GpuvisError("images are a dict; pass a list of them, and labels as another list")
        images = as_column(images)
        if isinstance(images, Images):
            self.sources, self.folder = images.sources, images.folder
            masks = images.masks if masks is None else masks
        elif isinstance(images, str | PathLike) and Path(images).is_dir():
            self.sources, self.folder = find_images(images, mask_folder), Path(images)
        elif isinstance(images, Dataset | DataLoader):
            self.sources = DatasetImages(images)
        elif isinstance(images, Tensor) and images.ndim == 4:
            self.sources = images
        elif isinstance(images, np.ndarray) and images.ndim == 4:
            self.sources = list(images)
        elif isinstance(images, str | np.ndarray | Tensor) or not isinstance(images, Iterable):
            self.sources = [images]
        else:
            self.sources = _taken(images)
            if empty := [at for at, source in enumerate(self.sources) if _is_empty_cell(source)]:
                raise ImageError(f"image {empty[0]} is an empty cell; drop the rows without a path")
        if masks is None or isinstance(masks, str | PathLike):
            paths = self.paths
            files = iter(find_masks([Path(path) for path in paths if path], mask_folder))
            masks = [next(files) if path else None for path in paths]
        self.masks = [None if is_missing(mask) else mask for mask in _taken(as_column(masks))]
        if len(self.masks) != len(self):
            raise GpuvisError(f"{len(self.masks)} masks for {len(self)} images; give one for each")

    def __len__(self) -> int:
        return len(self.sources)

    def __repr__(self) -> str:
        return f"Images({len(self)})"

    @property
    def paths(self) -> list[str]:
        """The path of each image that is still a file, and "" for the others."""
        if isinstance(self.sources, Tensor):
            return [""] * len(self)
        if isinstance(self.sources, DatasetImages):
            return self.sources.paths
        return [fspath(s) if isinstance(s, str | PathLike) else "" for s in self.sources]

    @property
    def names(self) -> list[str]:
        """The file that each image came from, or ""."""
        if isinstance(self.sources, Tensor):
            return self.paths
        if isinstance(self.sources, DatasetImages):
            return self.sources.names
        pairs = zip(self.sources, self.paths, strict=True)
        return [source.name if isinstance(source, Picture) else path for source, path in pairs]

    def labelled(self, labels: Iterable[object] | None = None) -> list[str]:
        """One label for each prototype, as text.

        By default a data set's own, or else a file's subfolder or its name.
        """
        if not len(self):
            where = f" in {self.folder}" if self.folder else ""
            raise GpuvisError(f"no prototypes{where}; give one image or more for each label")
        labels = self.own_labels() if labels is None else labels
        if labels is None:
            if not all(self.paths):
                raise GpuvisError("the prototypes have no labels; pass a list with one for each")
            if self.folder:
                check_categories(self.folder, self.paths, self.masks)
            return [label_of(file, self.folder or file.parent) for file in map(Path, self.paths)]
        return label_texts(labels, len(self), "prototype")

    def own_labels(self) -> list[Any] | None:
        """The labels that came with a torch data set, if any did."""
        labels = self.sources.labels() if isinstance(self.sources, DatasetImages) else []
        return labels if any(label is not None for label in labels) else None

    def read(self, index: int, max_side: int | None = None, crop: bool = False) -> Picture:
        """Decodes one image; see `read_picture`."""
        picture = read_picture(self.sources[index], self.masks[index], max_side, crop)
        if isinstance(self.sources, DatasetImages) and not picture.name:
            return replace(picture, name=self.sources.names[index])
        return picture

    def batches(
        self,
        device: torch.device,
        *,
        bytes_per_pixel: int = 16,
        batch_size: int | None = None,
        max_side: int | None = None,
        crop: bool = False,
    ) -> Iterator[ImageBatch]:
        """Yields every image once, grouped by size, so not in order: see `ImageBatch.index`.

        Args:
            device: where the batches go.
            bytes_per_pixel: the caller's working memory, which sizes the batches.
            batch_size: images per batch, in place of that.
            max_side, crop: see `read_picture`.
        """
        if self.is_one_tensor(max_side if crop else None):
            assert isinstance(self.sources, Tensor)
            height, width = self.sources.shape[-2:]
            size = chunk_size(bytes_per_pixel * height * width, device, batch_size)
            box = upload(torch.tensor([0.0, 0.0, width, height], device="cpu"), device)
            for start in range(0, len(self), size):
                pixels = checked_pixels(upload(self.sources[start : start + size], device))
                index = torch.arange(start, start + len(pixels), device=device)
                yield ImageBatch(shrunk(pixels, max_side), index, box.expand(len(pixels), 4))
            return
        groups: dict[tuple[object, ...], dict[int, Picture]] = defaultdict(dict)
        sizes: dict[tuple[object, ...], int] = {}
        waiting = 0
        for position, picture in enumerate(self.decoded(max_side, crop)):
            kind = (*picture.pixels.shape, picture.pixels.dtype, picture.pixels.device)
            area = picture.pixels.shape[1] * picture.pixels.shape[2]
            if kind not in groups:
                sizes[kind] = chunk_size(bytes_per_pixel * area, device, batch_size)
            groups[kind][position] = picture
            waiting += area
            if len(groups[kind]) == sizes[kind]:
                waiting -= area * sizes[kind]
                yield _stacked(groups.pop(kind), device)
            elif waiting > WINDOW_PIXELS and len(groups) > 1:
                while groups:
                    yield _stacked(groups.popitem()[1], device)
                waiting = 0
        yield from (_stacked(group, device) for group in groups.values())

    def is_one_tensor(self, crop_above: int | None) -> bool:
        """Whether the images can be sliced from one tensor, with no work on each alone."""
        if not isinstance(self.sources, Tensor) or any(m is not None for m in self.masks):
            return False
        channels, height, width = self.sources.shape[1:]
        return channels % 2 == 1 or crop_above is None or max(height, width) <= crop_above

    def decoded(self, max_side: int | None, crop: bool) -> Iterator[Picture]:
        """Yields the pictures in order. Threads decode about `WINDOW_PIXELS` at a time."""
        # A data set's own code may not be safe in threads.
        threaded = all if isinstance(self.sources, DatasetImages) else any
        if len(self) <= 1 or not threaded(self.paths):
            yield from (self.read(index, max_side, crop) for index in range(len(self)))
            return
        threads = torch.get_num_threads()
        start, count = 0, threads
        with decoding_pool() as pool:
            while start < len(self):
                window = range(start, min(start + count, len(self)))
                pictures = list(pool.map(lambda index: self.read(index, max_side, crop), window))
                largest = max(p.pixels.shape[1] * p.pixels.shape[2] for p in pictures)
                start, count = window.stop, max(threads, min(8 * count, WINDOW_PIXELS // largest))
                yield from pictures


def _taken(items: Iterable[Any]) -> list[Any]:
    """The items as a list. Anything but a plain container may reuse one buffer for all."""
    if isinstance(items, list | tuple | Tensor | np.ndarray):
        return list(items)
    return [detached(item) for item in items]


def _is_empty_cell(source: object) -> bool:
    return source is not None and is_missing(source)


def _stacked(pictures: dict[int, Picture], device: torch.device) -> ImageBatch:
    # Decoders give channels last, and stacking in that layout is a plain copy.
    pixels = torch.stack([picture.pixels.permute(1, 2, 0) for picture in pictures.values()])
    index = torch.tensor(list(pictures), device="cpu")
    box = torch.tensor([p.box for p in pictures.values()], dtype=torch.float32, device="cpu")
    return ImageBatch(
        upload(pixels, device).permute(0, 3, 1, 2), upload(index, device), upload(box, device)
    )
