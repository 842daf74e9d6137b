"""Labelled images: which category and which object each image shows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuvis.core.images import Images, ImagesLike, MasksLike
from gpuvis.core.sources import label_texts
from gpuvis.errors import GpuvisError
from gpuvis.io.categories import check_categories
from gpuvis.io.decode import ImageLike
from gpuvis.io.find import label_of

CANONICAL_VIEW = "090-000"  # ETH-80's side view
ETH80_NAME = re.compile(r"(?P<object>(?P<label>[a-z]+)(?P<number>\d+))-(?P<view>\d{3}-\d{3})")
SPLIT_NAMES = frozenset({"train", "training", "test", "testing", "val", "valid", "validation"})


@dataclass(frozen=True, eq=False)
class Sample:
    """One labelled image, not yet decoded.

    Attributes:
        object: names what the image shows. Several images of one object share it.
        name: the path within the data's folder, or the position among images from memory.
        view: ETH-80's name of the camera position, or "".
        example: it lies beside the categories' folders, and so is always a prototype.
    """

    source: ImageLike = field(repr=False)
    mask: ImageLike | None = field(repr=False)
    label: str
    object: str
    name: str
    view: str = ""
    example: bool = False


def labelled_samples(
    data: ImagesLike, labels: Sequence[str] | None = None, masks: MasksLike = None
) -> list[Sample]:
    """Lists images with their labels, or a folder in one of these layouts.

    - `<label>/<image>`: every image is an object of its own.
    - `<label>/<object>/<image>`: the images in a subfolder show one object.
    - `<label>.png` beside such folders: that category's example.
    - ETH-80's `<label><number>/<label><number>-<view>.png`.
    """
    if isinstance(data, str | Path) and Path(data).is_file():
        raise GpuvisError(f"{data}: is a file; give a folder per label, or see evaluate_detection")
    if isinstance(data, str | Path) and not Path(data).is_dir():
        raise GpuvisError(f"{data}: no such folder")
    images = Images(data, masks)
    if not len(images):
        raise GpuvisError(f"{images.folder or 'the data'}: has no images")
    labels = images.own_labels() if labels is None else labels
    if labels is not None:
        return _with_labels(images, labels)
    if images.folder is None:
        raise GpuvisError("these images have no labels; pass labels, or a folder per label")
    return _eth80_layout(images, images.folder) or _folder_layout(images, images.folder)


def select_views(samples: Sequence[Sample], views: Sequence[str]) -> list[Sample]:
    """The samples in these of ETH-80's views, or all of them for the view "all"."""
    present = sorted({sample.view for sample in samples})
    for view in views:
        if view != "all" and view not in present:
            choice = f"use all or {', '.join(present)}" if any(present) else "only ETH-80 has views"
            raise GpuvisError(f"the data has no view {view!r}; {choice}")
    return [sample for sample in samples if "all" in views or sample.view in views]


def _with_labels(images: Images, labels: Sequence[str]) -> list[Sample]:
    texts = label_texts(labels, len(images), "image")
    names = [name or f"image {index}" for index, name in enumerate(images.names)]
    rows = zip(images.sources, images.masks, texts, names, strict=True)
    return [Sample(source, mask, label, name, name) for source, mask, label, name in rows]


def _eth80_layout(images: Images, folder: Path) -> list[Sample]:
    """The images in folders named like them, by label, number and view. Other files are left."""
    found = []
    for source, mask in zip(images.paths, images.masks, strict=True):
        path = Path(source)
        parts = ETH80_NAME.fullmatch(path.stem)
        if parts and path.parent.name == parts["object"]:
            name = path.relative_to(folder).as_posix()
            sample = Sample(path, mask, parts["label"], parts["object"], name, parts["view"])
            found.append(((sample.label, int(parts["number"]), sample.view), sample))
    if 2 * len(found) <= len(images):
        return []
    return [sample for _, sample in sorted(found, key=lambda pair: pair[0])]


def _folder_layout(images: Images, folder: Path) -> list[Sample]:
    check_categories(folder, images.paths, images.masks)
    samples, has_folders = [], any(Path(source).parent != folder for source in images.paths)
    for source, mask in zip(images.paths, images.masks, strict=True):
        name = Path(source).relative_to(folder)
        label = label_of(Path(source), folder)
        shown, example = "/".join(name.parts[:2]), has_folders and len(name.parts) == 1
        samples.append(Sample(Path(source), mask, label, shown, name.as_posix(), example=example))
    labels = [sample.label for sample in samples if not sample.example]
    if {label.lower() for label in labels} <= SPLIT_NAMES:
        raise GpuvisError(
            f"{folder}: holds splits, not a folder per label; try {folder / labels[0]}"
        )
    return samples
