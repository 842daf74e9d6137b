"""The command line from start to exit, and files as cameras write them."""

import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import gpuvis as gv
from benchmarks.harness import Row, Setup, Side, case, command, long_case, threaded
from gpuvis.batch import categorize_files
from gpuvis.batch.label_rows import COLUMNS
from gpuvis.datasets import demo_pictures, save_pictures
from gpuvis.io.tables import TableFormat

PHOTO_SIZE = (4032, 3024)
PHOTO_NOISE = 3  # grey levels, which make a drawn picture as slow to decode as a real one


def gpuvis(*arguments: object) -> Callable[[], str]:
    return command(sys.executable, "-m", "gpuvis", *arguments)


def right_in(table: Path) -> Callable[[object], str]:
    """The share of a table's rows whose label is the name of their folder."""

    def quality(_: object) -> str:
        rows = TableFormat(table, COLUMNS).read(table)
        return f"{np.mean([Path(r['path']).parent.name == r['label'] for r in rows]):.0%} right"

    return quality


def categorizing(setup: Setup, count: int) -> Row:
    """`gpuvis categorize` on a folder of `count` files, in which 200 pictures repeat."""
    model, folder = setup.scratch / "model", setup.scratch / str(count)
    gv.Categorizer().fit(*demo_pictures()).save(model)
    save_pictures(folder, *demo_pictures(25, seed=1))
    for original in list(folder.glob("*/*")):
        for number in range(1, count // 200):
            original.with_stem(f"{original.stem}-{number}").hardlink_to(original)
    table = folder.with_suffix(".csv")
    run = gpuvis("categorize", model, folder, "-o", table, "--device", setup.device)
    title = f"`gpuvis categorize`, {count:,} PNG files of 256 x 256"
    return Row(title, Side(run, quality=right_in(table)))


@case
def command_line(setup: Setup) -> Iterator[Row]:
    known, model, device = setup.scratch / "known", setup.scratch / "fitted", setup.device
    save_pictures(known, *demo_pictures())
    yield Row("`gpuvis --help`", Side(gpuvis("--help")))
    starting = command(sys.executable, "-c", "import torch")
    yield Row("`import torch`, which every other command begins with", Side(starting))
    fit = gpuvis("fit", known, "-o", model, "--device", device)
    yield Row("`gpuvis fit`, 8 prototypes", Side(fit))
    image, figure = min(known.glob("*/*")), setup.scratch / "why.png"
    explain = gpuvis("explain", model, image, "-o", figure, "--device", device)
    yield Row("`gpuvis explain`", Side(explain))
    yield categorizing(setup, setup.size(400, trial=200))


@case
def photographs(setup: Setup) -> Iterator[Row]:
    import cv2

    noise = np.random.default_rng(0).normal(0, PHOTO_NOISE, (*PHOTO_SIZE[::-1], 1)).astype(np.int16)
    for picture, label in zip(*demo_pictures(seed=1, surface=True, side=512), strict=True):
        wide = np.pad(picture, ((0, 0), (85, 85), (0, 0)), "edge")
        pixels = (np.array(Image.fromarray(wide).resize(PHOTO_SIZE)) + noise).clip(0, 255)
        folder = setup.scratch / "photos" / label
        folder.mkdir(parents=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / "0.jpg", quality=92)
        for number in range(1, setup.size(8, trial=1)):
            shutil.copy(folder / "0.jpg", folder / f"{number}.jpg")
    paths = sorted(map(str, setup.scratch.glob("photos/*/*")))
    model, table = gv.Categorizer().to(setup.device).fit(*demo_pictures()), setup.scratch / "t.csv"
    files = f"{len(paths)} JPEG files of 12 megapixels"
    reduced = partial(cv2.imread, flags=cv2.IMREAD_REDUCED_COLOR_8)
    yield Row(
        f"`Categorizer.read`, {files}",
        Side(lambda: threaded(model.read, paths)),
        Side(lambda: threaded(reduced, paths), "OpenCV at 1/8 size"),
    )
    run = partial(categorize_files, model, paths, table)
    yield Row(f"`categorize_files`, {files}", Side(run, quality=right_in(table)))


@long_case
def streaming(setup: Setup) -> Iterator[Row]:
    """Ten times the files must not take much more memory."""
    for count in (2_000, 20_000):
        yield categorizing(setup, count)
