"""`gpuvis find`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from gpuvis.cli.console import SOME_UNREADABLE, counted, progress, say
from gpuvis.cli.loading import chosen_device
from gpuvis.cli.options import Device
from gpuvis.errors import GpuvisError, ImageError

if TYPE_CHECKING:
    from gpuvis.core.detections import Detections
    from gpuvis.features import ObjectFinder
    from gpuvis.io.decode import Picture
    from gpuvis.io.find import Found

CORNERS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
COLUMNS = ("path", "label", "matches", *CORNERS, "drawing", "error", "page")
TABLE = "found.csv"
DRAWING_ENDING = ".found.png"
SCENES_AT_ONCE = 16  # decoded, which is half a gigabyte for the largest


def find(
    objects: Annotated[
        Path,
        Argument(
            metavar="OBJECTS",
            help="A picture of an object, or a folder of <label>.png or <label>/*.",
        ),
    ],
    scenes: Annotated[list[Path], Argument(metavar="SCENES...", help="Images or folders.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help=f"For {TABLE} and the drawings.")
    ] = Path("found"),
    min_matches: Annotated[
        int, Option(min=3, metavar="N", help="Keypoints that must agree on an object's pose.")
    ] = 6,
    affine: Annotated[
        bool, Option("--affine", help="Also find objects seen from far aside. Slower.")
    ] = False,
    draw: Annotated[bool, Option(help="Draw each scene in which something is found.")] = True,
    device: Device = None,
) -> None:
    """Find known, textured objects in cluttered scenes, each copy with its pose."""
    from gpuvis.core import Images
    from gpuvis.features import SIFT, ObjectFinder
    from gpuvis.features.finder import SCENE_FEATURES
    from gpuvis.io.atomic import check_not_input, check_writable
    from gpuvis.io.find import Search
    from gpuvis.io.tables import write_table

    check_writable(output / TABLE)
    if not objects.exists():
        raise GpuvisError(f"{objects}: no such file or folder")
    files = [f for f in Search(scenes).found if not f.path.endswith(DRAWING_ENDING)]
    if not files:
        raise GpuvisError(f"no images in {', '.join(map(str, scenes))}")
    known, drawings = Images(objects), _drawings(files, output) if draw else {}
    masks = [
        mask for mask in (*known.masks, *(f.mask for f in files)) if isinstance(mask, str | Path)
    ]
    inputs = [*known.paths, *(file.path for file in files), *masks]
    check_not_input([output / TABLE, *drawings.values()], inputs)
    finder = ObjectFinder(min_matches, SIFT(SCENE_FEATURES, affine))
    finder.to(chosen_device(device)).fit(known)

    rows = []
    with progress("scenes") as report:
        for start in range(0, len(files), SCENES_AT_ONCE):
            report(start, len(files))
            some = files[start : start + SCENES_AT_ONCE]
            for file, found in zip(some, _search(finder, some), strict=True):
                rows += _rows(file, found, drawings.get(file))
    write_table(output / TABLE, rows, COLUMNS)

    count, failed = (sum(column in row for row in rows) for column in ("label", "error"))
    say(f"Found {counted(count, 'object')} in {counted(len(files), 'scene')}: {output / TABLE}")
    if failed:
        say(f"{counted(failed, 'file')} could not be read; see the column error")
        raise Exit(SOME_UNREADABLE)


def _drawings(files: list["Found"], output: Path) -> dict["Found", Path]:
    """Drawings keep the scenes' folders and pages, so that they do not overwrite each other."""
    root = os.path.commonpath([Path(os.path.abspath(file.path)).parent for file in files])  # noqa: PTH100
    drawings = {}
    for file in files:
        page = f".page-{file.page}" if file.page else ""
        drawings[file] = output / (os.path.relpath(file.path, root) + page + DRAWING_ENDING)
    return drawings


def _search(finder: "ObjectFinder", files: list["Found"]) -> list["Detections | str"]:
    """What is in each scene, or why it cannot be read."""
    from gpuvis.io.decode import read_picture
    from gpuvis.io.threads import decoding_pool

    def read(file: "Found") -> "Picture | str":
        try:
            return file.error or read_picture(file.source, file.mask_source, finder.sift.max_side)
        except ImageError as error:
            return str(error).removeprefix(f"{file.path}: ")

    with decoding_pool() as pool:
        decoded = list(pool.map(read, files))
    found = iter(finder([picture for picture in decoded if not isinstance(picture, str)]))
    return [picture if isinstance(picture, str) else next(found) for picture in decoded]


def _rows(file: "Found", found: "Detections | str", drawing: Path | None) -> list[dict[str, Any]]:
    """A row for each object, or one for the scene alone. Draws the scene if it has any."""
    from gpuvis.io.atomic import replacing

    scene = {"path": file.path, "page": file.page}
    if isinstance(found, str):
        return [{**scene, "error": found}]
    if not len(found):
        if drawing:
            drawing.unlink(missing_ok=True)  # an earlier run's would contradict the table
        return [scene]
    if drawing:
        with replacing(drawing) as scratch:
            found.plot(file.source).savefig(scratch, dpi=130)
    return [
        {
            **scene,
            "label": one.label,
            "matches": one.matches,
            "drawing": drawing and str(drawing),
        }
        | dict(zip(CORNERS, (round(v, 1) for v in one.corners.flatten().tolist()), strict=True))
        for one in found
    ]
