"""The rows of `gpuvis detect` as a COCO file, and back again for `--resume`."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from gpuvis.batch.rows import BOX, BOX_DECIMALS, starts_image
from gpuvis.errors import GpuvisError
from gpuvis.io.atomic import check_writable, is_stream, replacing
from gpuvis.io.label_folders import NO_LABEL
from gpuvis.io.tables import Row

CORNER = 0.5  # COCO counts from the image's corner, and gpuvis from its first pixel's centre
START = '{"info": {"description": "gpuvis detect"}, "licenses": []'
OF_IMAGE = ("width", "height", "objects", "drawing", "model", "stamp", "error", "page")
OF_OBJECT = ("object", "score", "confidence", "angle", "mirrored", "area", "prototype", "crop")


def is_coco(output: str | os.PathLike[str] | None) -> bool:
    """Whether an output is named like a COCO file."""
    return output is not None and Path(output).suffix.lower() == ".json" and not is_stream(output)


def check_coco_output(path: Path) -> None:
    """Refuses to replace another program's JSON, such as the boxes that a model was fitted on."""
    check_writable(path)
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(START)) not in (b"", START.encode()):
                raise GpuvisError(f"{path}: is not a file as gpuvis wrote it; name another output")


def write_coco(path: Path, rows: Callable[[], Iterable[Row]], labels: Sequence[str]) -> None:
    """Goes through the `rows` twice, and holds none of them.

    Images, annotations and `labels` are numbered from 1. The last category is for no label.
    """
    ids = {label: number for number, label in enumerate([*labels, None], 1)}
    categories = [{"id": number, "name": label or NO_LABEL} for label, number in ids.items()]
    with replacing(path) as scratch, scratch.open("w", encoding="ascii") as file:
        file.write(START)
        _write_list(file, "categories", categories)
        _write_list(file, "images", _images(rows()))
        _write_list(file, "annotations", _annotations(rows(), ids))
        file.write("}\n")


def read_coco(path: Path) -> list[Row]:
    """The rows from which `write_coco` made a file."""
    try:
        content = json.loads(path.read_bytes())
        labels = {category["id"]: category["name"] for category in content["categories"][:-1]}
        objects = defaultdict(list)
        for annotation in content["annotations"]:
            objects[annotation["image_id"]].append(_object_columns(annotation, labels))
        return [
            {"path": image["file_name"], **{name: image[name] for name in OF_IMAGE}, **own}
            for image in content["images"]
            for own in objects[image["id"]] or [dict.fromkeys(OF_OBJECT)]
        ]
    except (ValueError, LookupError, TypeError) as error:
        raise GpuvisError(f"{path}: is not a file as gpuvis wrote it; write a new one") from error


def _write_list(file: TextIO, name: str, items: Iterable[dict[str, Any]]) -> None:
    file.write(f',\n"{name}": [')
    for at, item in enumerate(items):
        file.write("," * bool(at) + "\n" + json.dumps(item))
    file.write("\n]")


def _images(rows: Iterable[Row]) -> Iterator[dict[str, Any]]:
    for number, row in enumerate(filter(starts_image, rows), 1):
        size = {name: row[name] or 0 for name in ("width", "height")}
        yield {"id": number, "file_name": row["path"], **{n: row[n] for n in OF_IMAGE}, **size}


def _annotations(rows: Iterable[Row], ids: dict[str | None, int]) -> Iterator[dict[str, Any]]:
    image = number = 0
    for row in rows:
        image += starts_image(row)
        if row["object"]:
            number += 1
            x0, y0, x1, y1 = (row[name] for name in BOX)
            yield {
                "id": number,
                "image_id": image,
                "category_id": ids[row["label"]],
                "bbox": _shifted([x0, y0], CORNER) + _shifted([x1 - x0, y1 - y0], 0),
                "iscrowd": 0,
                **{name: row[name] for name in OF_OBJECT},
                "segmentation": [_shifted(line, CORNER) for line in row["outline"]],
            }


def _object_columns(annotation: dict[str, Any], labels: dict[int, str]) -> Row:
    x, y, width, height = annotation["bbox"]
    return {
        "label": labels.get(annotation["category_id"]),
        **dict(zip(BOX, _shifted([x, y, x + width, y + height], -CORNER), strict=True)),
        **{name: annotation[name] for name in OF_OBJECT},
        "outline": [_shifted(line, -CORNER) for line in annotation["segmentation"]],
    }


def _shifted(values: list[float], by: float) -> list[float]:
    return [round(value + by, BOX_DECIMALS) for value in values]
