"""COCO files of labelled boxes, and the prototypes that those boxes hold."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from gpuvis.datasets import segmentation
from gpuvis.datasets.segmentation import Segmentation
from gpuvis.errors import GpuvisError, ImageError
from gpuvis.io.decode import Picture, read_picture
from gpuvis.io.masks import MARGIN
from gpuvis.io.pixels import shrunk

CUT_SIDE = 640  # pixels; a larger object is reduced to this
SAME_SHAPE = 0.02  # how far a resized copy's aspect ratio may be from that in the COCO file


@dataclass(frozen=True, eq=False)
class Annotation:
    """One labelled object.

    Attributes:
        box: (4,) x0, y0, x1, y1 from the picture's top left corner, as in the COCO file.
        crowd: the box holds a group of objects that were not marked one by one.
    """

    label: str
    box: np.ndarray
    crowd: bool = False
    outline: Segmentation | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """One picture of a COCO file, not yet decoded.

    Attributes:
        name: as the COCO file has it.
        path: where it was found, or else where it should be.
        size: its width and height by the COCO file, if that gives them.
    """

    name: str
    path: Path
    size: tuple[float, float] | None
    annotations: list[Annotation]

    def scale(self, picture: Picture) -> np.ndarray:
        """(4,) factors from a box to the pixels of the file, which may be a resized copy."""
        width, height = picture.box[2:]
        scale = np.divide((width, height), self.size or (width, height))
        if self.size and abs(scale[0] / scale[1] - 1) > SAME_SHAPE:
            turned = self.size == (height, width)
            raise ImageError(
                f"{self.path}: is {width} x {height} pixels, but its boxes were drawn on "
                f"{self.size[0]:g} x {self.size[1]:g}; "
                + ("save it turned as it was then" if turned else "use the picture of that size")
            )
        return np.tile(scale, 2)

    def cut(self, annotations: Sequence[Annotation]) -> list[Picture]:
        """These of its objects, each with a margin, and with its outline as its mask."""
        whole = read_picture(self.path)
        scale = self.scale(whole)
        return [_cut(whole, annotation, scale) for annotation in annotations]


def coco_prototypes(
    path: str | PathLike[str], images_folder: str | PathLike[str] | None = None
) -> tuple[list[Picture], list[str]]:
    """Every object of a COCO file but the crowds, and its label, for `Categorizer.fit`."""
    pictures, labels = [], []
    for image in read_coco(path, images_folder):
        if objects := [annotation for annotation in image.annotations if not annotation.crowd]:
            pictures += image.cut(objects)
            labels += [annotation.label for annotation in objects]
    return pictures, labels


def read_coco(
    path: str | PathLike[str], images_folder: str | PathLike[str] | None = None
) -> list[AnnotatedImage]:
    """The pictures of a COCO file with their objects. A box without area is no object.

    Args:
        path: the JSON file.
        images_folder: holds the pictures. By default they are looked for where the usual tools
            export them: around the file, and in `images/`.
    """
    path = Path(path)
    data = _loaded(path)
    folders = _usual_folders(path) if images_folder is None else [Path(images_folder)]
    labels: dict[str, str] = {}
    images: dict[str, AnnotatedImage] = {}
    for number, entry in enumerate(data["categories"], 1):
        with _reading(path, f"category {number}"):
            labels[_new_id(entry, labels)] = (
                "" if entry["name"] is None else str(entry["name"]).strip()
            )
    for number, entry in enumerate(data["images"], 1):
        with _reading(path, f"image {number}"):
            images[_new_id(entry, images)] = _image(entry, folders)
    for number, entry in enumerate(data["annotations"], 1):
        with _reading(path, f"annotation {number}"):
            annotation = _annotation(entry, _named_by(entry, "category_id", labels))
            if (annotation.box[2:] > annotation.box[:2]).all():
                _named_by(entry, "image_id", images).annotations.append(annotation)
    _check_files(path, list(images.values()))
    return list(images.values())


def _loaded(path: Path) -> dict[str, list[Any]]:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise GpuvisError(f"{path}: {error.strerror}; name a COCO .json file") from error
    except ValueError as error:
        raise GpuvisError(f"{path}: is not JSON ({error}); export it again as COCO") from error
    for key in ("images", "annotations", "categories"):
        if not isinstance(data, dict) or not isinstance(data.get(key), list):
            raise GpuvisError(f"{path}: has no list of {key!r}; export the data set as COCO")
    return data


@contextmanager
def _reading(path: Path, entry: str) -> Iterator[None]:
    """Names the entry that an error is about."""
    try:
        yield
    except KeyError as error:
        raise GpuvisError(f"{path}: {entry} has no {error}; correct the file") from error
    except (ValueError, TypeError, AttributeError) as error:
        cause = error if isinstance(error, GpuvisError) else f"is not as COCO has it ({error})"
        raise GpuvisError(f"{path}: {entry} {cause}; correct the file") from error


def _id(value: object) -> str:
    """Tools write one id as 1, 1.0 and "1"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _new_id(entry: dict[str, Any], known: dict[str, Any]) -> str:
    if (key := _id(entry["id"])) in known:
        raise GpuvisError(f"has the id {key} of an earlier one")
    return key


def _named_by(entry: dict[str, Any], key: str, known: dict[str, Any]) -> Any:
    if _id(entry[key]) not in known:
        raise GpuvisError(f"has the {key} {entry[key]!r}, which the file does not list")
    return known[_id(entry[key])]


def _image(entry: dict[str, Any], folders: Sequence[Path]) -> AnnotatedImage:
    name = str(entry["file_name"])
    width, height = (float(entry.get(key) or 0) for key in ("width", "height"))
    size = (width, height) if width > 0 and height > 0 else None
    return AnnotatedImage(name, _found(name, folders), size, [])


def _annotation(entry: dict[str, Any], label: str) -> Annotation:
    if not label:
        raise GpuvisError("has a category without a name")
    outline = segmentation.parsed(entry.get("segmentation"))
    box = None if outline is None else segmentation.extent(outline)
    if box is None or entry.get("bbox"):
        given = np.array(entry["bbox"], float)
        if given.shape != (4,) or not np.isfinite(given).all():
            raise GpuvisError(f"has the bbox {entry['bbox']}, not [x, y, width, height]")
        corners = given.reshape(2, 2).cumsum(0)
        box = np.sort(corners, 0).ravel()  # it may be drawn backwards
    if outline is not None and segmentation.is_rectangle(outline):
        outline = None
    return Annotation(label, box, bool(int(entry.get("iscrowd") or 0)), outline)


def _usual_folders(path: Path) -> list[Path]:
    """`annotations/instances_val.json` has its pictures in `val/`, `images/val/` or `images/`."""
    here, split = path.parent, path.stem.partition("_")[2] or path.stem
    above = here.parent if here.name else path.absolute().parent.parent
    places = (f"images/{split}", split, "", "images", "data")
    return [base / place for base in (here, above) for place in places]


def _found(name: str, folders: Sequence[Path]) -> Path:
    """A name may begin with folders of the machine where the boxes were drawn."""
    parts = PureWindowsPath(name).parts  # which knows both kinds of slash
    tails = [Path(name), *(Path(*parts[start:]) for start in range(len(parts)))]
    places = (folder / tail for tail in tails for folder in folders)
    return next((place for place in places if place.is_file()), Path(name))


def _check_files(path: Path, images: Sequence[AnnotatedImage]) -> None:
    if all(annotation.crowd for image in images for annotation in image.annotations):
        raise GpuvisError(f"{path}: has no box around a single object (iscrowd 0); draw some")
    if not any(image.path.is_file() for image in images):
        raise GpuvisError(
            f"{path}: its pictures, such as {images[0].name}, were not found; name their folder"
        )
    firsts: dict[Path, AnnotatedImage] = {}
    for image in images:
        if (first := firsts.setdefault(image.path, image)) is not image:
            raise GpuvisError(
                f"{path}: {first.name} and {image.name} both lead to {image.path}; list each "
                "picture once, and keep its folders"
            )


def _cut(whole: Picture, annotation: Annotation, scale: np.ndarray) -> Picture:
    box, size = annotation.box * scale, np.array(whole.box[2:])
    if (box[:2] >= size).any() or (box[2:] <= 0).any():
        raise ImageError(f"{whole.name}: a box of {annotation.label!r} lies outside it; correct it")
    margin = MARGIN * (box[2:] - box[:2]).max()
    left, top = np.floor(box[:2] - margin).clip(0, size).astype(int).tolist()
    right, bottom = np.ceil(box[2:] + margin).clip(0, size).astype(int).tolist()
    pixels = shrunk(whole.pixels[None, :, top:bottom, left:right], CUT_SIDE)[0].clone()
    mask = None
    if annotation.outline is not None:
        window = np.array([left, top, right, bottom]) / scale
        mask = segmentation.drawn(annotation.outline, window, (pixels.shape[2], pixels.shape[1]))
    part = read_picture(pixels, mask if mask is not None and mask.any() else None)
    return replace(part, box=(left, top, right - left, bottom - top), name=whole.name)
