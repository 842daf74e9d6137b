"""`detect_files`: the job of `gpuvis detect`, for Python callers too."""

import os
from collections.abc import Iterable
from pathlib import Path

from gpuvis.batch.coco import is_coco
from gpuvis.batch.journal import Journal
from gpuvis.batch.object_rows import ObjectRows
from gpuvis.batch.pictures import PictureFolder
from gpuvis.batch.rows import starts_image
from gpuvis.batch.run import PathLike, Progress, Run, Summary, find_files
from gpuvis.categorize import Categorizer
from gpuvis.errors import GpuvisError
from gpuvis.io.atomic import check_writable, is_stream
from gpuvis.io.label_folders import folder_name
from gpuvis.io.tables import Row


def detect_files(
    model: Categorizer,
    images: PathLike | Iterable[PathLike],
    output: PathLike | None,
    *,
    draw: PathLike | None = None,
    crops: PathLike | None = None,
    resume: bool = False,
    min_score: float | None = None,
    min_confidence: float | None = None,
    ray: bool = False,
    ray_device: str | None = None,
    progress: Progress = lambda done, total: None,
) -> Summary:
    """Writes a table with a row for each object, and one for each image without any.

    Args:
        output: a .csv or .jsonl table, or a COCO .json file; None prints CSV.
        draw: a folder that gets each image with its objects' outlines.
        crops: a folder that gets each object's picture, in a subfolder for its label.

    The other arguments are those of `categorize_files`.
    """
    # This refuses an unfitted model and bad settings before a table is touched.
    model.detect([], min_score=min_score, min_confidence=min_confidence)
    if draw and crops and os.path.realpath(draw) == os.path.realpath(crops):
        raise GpuvisError(f"{draw}: cannot hold both drawings and crops; name two folders")
    folders = [Path(folder) if folder else None for folder in (draw, crops)]
    maker = ObjectRows(model, min_score, min_confidence, _holds_outlines(output), *folders)
    run = Run(maker, Journal(output, maker), find_files(images, None), resume, ray, ray_device)
    drawings, cutouts = (folder and PictureFolder(folder, run.inputs()) for folder in folders)
    stores = [store for store in (drawings, cutouts) if store]
    for store in stores:
        store.start()
    drawing = None

    def use(row: Row, new: bool) -> None:
        nonlocal drawing
        if not new:
            return
        if starts_image(row):
            for store in stores:
                store.clear(row)
            drawing = drawings and drawings.store(row, row["drawing"], ".jpg")
        row["drawing"] = drawing
        if cutouts and row.get("crop"):
            ending, subfolder = f".{row['object']}.png", folder_name(row["label"])
            row["crop"] = cutouts.store(row, row["crop"], ending, subfolder)

    run.write(use, progress)
    return run.summary


def _holds_outlines(output: PathLike | None) -> bool:
    """Whether the output is JSON of either kind. It refuses an ending that is not known."""
    if output is None:
        return False
    check_writable(output)
    ending = Path(output).suffix.lower()
    if ending not in (".csv", ".jsonl", ".json") and not is_stream(output):
        raise GpuvisError(f"{output}: name a file that ends in .csv, .jsonl or, for COCO, .json")
    return ending == ".jsonl" or is_coco(output)
