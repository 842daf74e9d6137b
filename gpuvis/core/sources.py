"""The ecosystem's containers as sequences of images: torch's data sets, and columns of a table."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils import data

from gpuvis.errors import GpuvisError
from gpuvis.io.decode import ImageLike, detached

IMAGE_KEYS, LABEL_KEYS = ("image", "img", "pixel_values"), ("label", "labels", "target")


class DatasetImages(Sequence[ImageLike]):
    """The images of a `Dataset` or a `DataLoader`. Those of a map-style one are read on demand.

    Attributes:
        names: the file that each came from, where the data set tells it, or "".
        paths: the same, but only where the image is that file as it is.
    """

    def __init__(self, dataset: data.Dataset[Any] | data.DataLoader[Any]) -> None:
        self._collate: Callable[[Any], tuple[Any, Any]] | None = None
        if isinstance(
            dataset.dataset if isinstance(dataset, data.DataLoader) else dataset,
            data.IterableDataset,
        ):
            items = [(detached(image), label) for image, label in _streamed(dataset)]
            self._rows = _rows(items)
        elif isinstance(dataset, data.DataLoader):
            rows = _rows(dataset.dataset)
            self._rows = [rows[index] for index in _sampled(dataset)]
            if dataset.collate_fn not in (data.default_collate, data.default_convert):
                self._collate = _one_item(dataset)
        else:
            self._rows = _rows(dataset)
        self.names = [str(own.samples[at][0]) if _is_folder(own) else "" for own, at in self._rows]
        pairs = zip(self.names, self._rows, strict=True)
        self.paths = [
            name if name and not self._collate and _is_unchanged(own) else ""
            for name, (own, _) in pairs
        ]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        return self.paths[index] or detached(self._item(index)[0])

    def labels(self) -> list[Any]:
        """Each item's label, or None. A number becomes its name among the data set's `classes`."""
        labels = []
        for index, (own, at) in enumerate(self._rows):
            renumbered = getattr(own, "target_transform", None) is not None
            listed = _is_folder(own) and not renumbered
            label = own.samples[at][1] if listed else _plain(self._item(index)[1])
            classes = () if renumbered else getattr(own, "classes", ())
            named = isinstance(label, Integral) and 0 <= int(label) < len(classes)
            labels.append(classes[int(label)] if named else label)
        return labels

    def _item(self, index: int) -> tuple[Any, Any]:
        own, at = self._rows[index]
        return self._collate(own[at]) if self._collate else image_and_label(own[at])


def image_and_label(item: Any) -> tuple[Any, Any]:
    """Splits a data set's item, or a batch of them: a pair, a dict, or an image alone."""
    if isinstance(item, Mapping):
        image, label = (
            next((item[key] for key in keys if key in item), None)
            for keys in (IMAGE_KEYS, LABEL_KEYS)
        )
        if image is None:
            raise GpuvisError(f"the data set's items have the keys {list(item)}; name one 'image'")
        return image, label
    if isinstance(item, tuple | list) and item:
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def as_column(values: Any) -> Any:
    """A table of one column, or an array of paths or objects, as a list. All else as it is."""
    if hasattr(values, "columns"):
        if len(values.columns) != 1:
            raise GpuvisError(f"the table has the columns {list(values.columns)}; pass one of them")
        values = values[values.columns[0]]
    if isinstance(values, np.ndarray) and values.dtype.kind in "OUT":
        if values.size not in (1, *values.shape[:1]):
            raise GpuvisError(f"the array has the shape {values.shape}; pass one of its columns")
        return values.ravel().tolist()
    return values


def is_missing(value: object) -> bool:
    """Whether a value is what a table has in an empty cell."""
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or value is getattr(sys.modules.get("pandas"), "NA", None)


def label_texts(labels: Any, count: int, noun: str) -> list[str]:
    """The labels of `count` images as text. `noun` says in an error what the images are."""
    labels = as_column(labels)
    single = isinstance(labels, str) or getattr(labels, "ndim", None) == 0
    given = list(map(_plain, [labels] if single or not isinstance(labels, Iterable) else labels))
    if len(given) != count:
        raise GpuvisError(f"{len(given)} labels for {count} {noun}s; give one for each")
    for at, label in enumerate(given):
        if isinstance(label, Tensor | np.ndarray | list | Mapping) or hasattr(label, "getbands"):
            raise GpuvisError(f"{noun} {at}'s label is a whole {type(label).__name__}; name it")
        if is_missing(label) or label == "":
            raise GpuvisError(f"{noun} {at}'s label is empty, which means 'none of these'; name it")
    return [str(label) for label in given]


def _plain(label: Any) -> Any:
    """The text of a tensor's element is not its number."""
    single = isinstance(label, Tensor | np.ndarray) and np.prod(label.shape) == 1
    return label.item() if single else label


def _rows(dataset: Any) -> list[tuple[Any, int]]:
    """For each item, the innermost data set that holds it, and its place there."""
    read_by = getattr(type(dataset), "__getitem__", None)
    if read_by is data.Subset.__getitem__:
        rows = _rows(dataset.dataset)
        return [rows[index] for index in dataset.indices]
    if read_by is data.ConcatDataset.__getitem__:
        return [row for part in dataset.datasets for row in _rows(part)]
    if not hasattr(dataset, "__len__"):
        raise GpuvisError(f"the data set {type(dataset).__name__} has no length; give it __len__")
    return [(dataset, index) for index in range(len(dataset))]


def _sampled(loader: data.DataLoader[Any]) -> Iterable[int]:
    """The items that a loader covers. Shuffling is undone, so that results can be traced."""
    batches = loader.batch_sampler
    if batches is not None and type(batches) is not data.BatchSampler:
        return [index for batch in batches for index in batch]
    sampler: Any = getattr(batches, "sampler", loader.sampler)
    if isinstance(sampler, data.RandomSampler | data.WeightedRandomSampler):
        return range(len(loader.dataset))  # type: ignore[arg-type]
    return sampler.indices if isinstance(sampler, data.SubsetRandomSampler) else sampler


def _one_item(loader: data.DataLoader[Any]) -> Callable[[Any], tuple[Any, Any]]:
    """A function that passes one item through a loader's own `collate_fn`."""
    if loader.batch_sampler is None:
        return lambda item: image_and_label(loader.collate_fn(item))
    return lambda item: next(_unbatched(loader.collate_fn([item])))


def _streamed(dataset: Any) -> Iterator[tuple[Any, Any]]:
    for item in dataset:
        batched = getattr(dataset, "batch_sampler", None) is not None
        for image, label in _unbatched(item) if batched else [image_and_label(item)]:
            yield image, _plain(label)


def _unbatched(batch: Any) -> Iterator[tuple[Any, Any]]:
    """A batch is images beside labels, as torch collates them, or a list of items."""
    if isinstance(batch, list | tuple) and _are_items(batch):
        return map(image_and_label, batch)
    images, labels = image_and_label(batch)
    return zip(images, [None] * len(images) if labels is None else labels, strict=True)


def _are_items(batch: Sequence[Any]) -> bool:
    """An item mixes an image with a label, where a collated column holds things of one kind."""
    if isinstance(batch[0], list | tuple):
        return not _are_alike(batch[0])
    return _are_alike(batch) and getattr(batch[0], "ndim", 0) < 4


def _are_alike(values: Sequence[Any]) -> bool:
    kinds = {
        (hasattr(value, "getbands") or type(value), getattr(value, "ndim", 0)) for value in values
    }
    return len(kinds) == 1


def _is_folder(dataset: Any) -> bool:
    """Whether it is torchvision's `ImageFolder`, which is slow to import and so only looked up."""
    module = sys.modules.get("torchvision.datasets.folder")
    return module is not None and type(dataset).__getitem__ is module.DatasetFolder.__getitem__


def _is_unchanged(folder: Any) -> bool:
    """Such a folder's files are read directly, which keeps their alpha and EXIF orientation."""
    return folder.transform is None and folder.loader.__module__.startswith("torchvision.")
