"""`detect` on trays of objects, beside a template search with OpenCV."""

import csv
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import gpuvis as gv
from benchmarks.commands import gpuvis
from benchmarks.harness import Row, Setup, Side, case, threaded
from gpuvis.datasets import demo_pictures, demo_tray

TRAY = (1024, 768)  # pixels
LARGE_TRAY = (3240, 2430)  # ten times as many
OVERLAP = 0.5  # intersection over union from which a box is that of an object

# The peer's search.
SEARCH_SIDE = 320  # pixels to which it reduces a tray
SIZES = (36, 44, 54, 66)  # pixels there of an object's longer side; the trays' lie among these
TURNS = 24
LEAST_CORRELATION = 0.75
SAME_OBJECT = 0.2  # intersection over union from which the weaker of two finds is dropped

type Found = tuple[Sequence[str | None], np.ndarray]  # labels, and (N, 4) boxes


def judged(labels: Sequence[str], boxes: np.ndarray) -> Callable[[Found], str]:
    """Describes finds by how many of these objects they have, with the right label, and else."""
    from torchvision.ops import box_iou

    def quality(found: Found) -> str:
        overlap = box_iou(torch.tensor(boxes), torch.tensor(found[1]).float().view(-1, 4))
        hits = (overlap > OVERLAP).nonzero().tolist()
        located = len({true for true, _ in hits})
        named = len({true for true, find in hits if labels[true] == found[0][find]})
        return f"{located} of {len(labels)} found, {named} named, {len(found[0]) - located} false"

    return quality


def template_search(
    prototypes: Sequence[np.ndarray], labels: Sequence[str]
) -> Callable[[np.ndarray], Found]:
    """A peer that correlates the edges of RGBA prototypes with a tray's, at each size and turn.

    Edge strength, unlike grey values, is the same for a dark and a light object.
    """
    import cv2

    def edges(pixels: np.ndarray) -> np.ndarray:
        smooth = cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), 1)
        steps = (cv2.Sobel(smooth, cv2.CV_32F, *axis) for axis in ((1, 0), (0, 1)))
        return cv2.GaussianBlur(np.sqrt(np.hypot(*steps).max(2)), (0, 0), 1)

    def template(pixels: np.ndarray, size: int, turn: int) -> np.ndarray:
        picture = Image.fromarray(pixels)
        picture = picture.crop(picture.getbbox())
        scale = size / max(picture.size)
        picture = picture.rotate(turn * 360 / TURNS, Image.Resampling.BILINEAR, expand=True)
        picture = picture.crop(picture.getbbox())
        picture = picture.resize([math.ceil(side * scale) for side in picture.size])
        return edges(np.pad(np.array(picture.convert("RGBa")), ((3, 3), (3, 3), (0, 0))))

    views = list(product(range(len(labels)), SIZES, range(TURNS)))
    templates = [template(prototypes[number], size, turn) for number, size, turn in views]

    def search(tray: np.ndarray) -> Found:
        scale = SEARCH_SIDE / max(tray.shape[:2])
        scene = edges(cv2.resize(tray, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))

        def peaks(view: int) -> list[tuple[float, ...]]:
            scores = cv2.matchTemplate(scene, templates[view], cv2.TM_CCOEFF_NORMED)
            high = (scores > LEAST_CORRELATION) & (scores == cv2.dilate(scores, None))
            height, width = templates[view].shape
            places = zip(*high.nonzero(), strict=True)
            return [(x + 3, y + 3, width - 6, height - 6, scores[y, x], view) for y, x in places]

        finds = np.array([p for some in threaded(peaks, range(len(views))) for p in some])
        finds = finds.reshape(-1, 6)
        kept = finds[list(cv2.dnn.NMSBoxes(finds[:, :4], finds[:, 4], 0, SAME_OBJECT))]
        boxes = np.hstack([kept[:, :2], kept[:, :2] + kept[:, 2:4]]) / scale
        return [labels[views[int(view)][0]] for view in kept[:, 5]], boxes

    return search


def trays(setup: Setup) -> Iterator[tuple[str, np.ndarray, Callable[[Found], str]]]:
    """Yields a tray of twelve, then ten times its objects and its pixels, with their judges."""
    for count, size in [(12, TRAY), (120, TRAY), (12, LARGE_TRAY)][: setup.size(3, trial=1)]:
        tray, labels, boxes = demo_tray(count, size=size)
        yield f"{count} objects in {size[0]} x {size[1]}", tray, judged(labels, boxes)


def found_in(table: Path) -> Found:
    """The objects in a CSV file of `gpuvis detect`."""
    with table.open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["x0"]]
    boxes = [[float(row[name]) for name in ("x0", "y0", "x1", "y1")] for row in rows]
    return [row["label"] for row in rows], np.array(boxes)


@case
def detect_trays(setup: Setup) -> Iterator[Row]:
    known = demo_pictures()
    model = gv.Categorizer().to(setup.device).fit(*known)
    search = cache(partial(template_search, *known))  # made in its first run, which warms it up

    def detected(tray: np.ndarray) -> Found:
        objects = model.detect(tray)[0]
        return objects.labels, objects.box.numpy(force=True)

    for number, (title, tray, quality) in enumerate(trays(setup)):
        name = f"OpenCV, {len(SIZES)} sizes x {TURNS} turns"
        peer = Side(lambda tray=tray: search()(tray), name, quality)
        ours = Side(partial(detected, tray), quality=quality)
        yield Row(f"`detect`, {title}", ours, None if number else peer)


@case
def detect_command(setup: Setup) -> Iterator[Row]:
    model, image, table = (setup.scratch / name for name in ("model", "tray.png", "objects.csv"))
    gv.Categorizer().fit(*demo_pictures()).save(model)
    for title, tray, quality in trays(setup):
        Image.fromarray(tray).save(image, compress_level=1)
        run = gpuvis("detect", model, image, "-o", table, "--device", setup.device)
        side = Side(run, quality=lambda _, quality=quality: quality(found_in(table)))
        yield Row(f"`gpuvis detect`, {title}, with start-up", side)
