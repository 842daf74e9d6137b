"""A synthetic tray: several of the demo's objects on one surface, with their true boxes."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from gpuvis.datasets.changes import on_surface
from gpuvis.datasets.demo import DEMO_CATEGORIES, demo_picture
from gpuvis.errors import GpuvisError

LEAST_CELL = 32  # pixels of room for each object


def demo_tray(
    count: int = 12,
    seed: int = 0,
    size: tuple[int, int] = (1024, 768),
    *,
    categories: Sequence[str] = DEMO_CATEGORIES,
) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Draws `count` different objects that lie apart, each at any angle.

    Args:
        count: the categories share it as evenly as they can.
        seed: decides the objects and their places. No object is one of `demo_pictures`.
        size: the picture's width and height.
        categories: some of `DEMO_CATEGORIES`.

    Returns:
        The (H, W, 3) uint8 picture, the objects' labels, and their (count, 4) boxes as x0, y0,
        x1, y1 in the coordinates of `Categorizer.detect`.
    """
    width, height = size
    if count < 0 or not categories:
        raise GpuvisError("a tray takes a count of 0 or more, and one category or more")
    side = max(min(width // n, height // math.ceil(max(count, 1) / n)) for n in range(1, count + 2))
    if side < LEAST_CELL:
        raise GpuvisError(f"{count} objects do not fit {width} x {height} pixels; enlarge the tray")
    rng, columns, rows = np.random.default_rng(seed), width // side, height // side
    labels = np.resize(rng.permutation(categories), count).tolist()
    tray, boxes = np.zeros((height, width, 4), np.uint8), np.zeros((count, 4), np.float32)
    for number, cell in enumerate(rng.permutation(columns * rows)[:count].tolist()):
        left, top = cell % columns * width // columns, cell // columns * height // rows
        pixels = demo_picture(labels[number], (seed, number, 1), side=side)
        tray[top : top + side, left : left + side] = pixels
        around = Image.fromarray(pixels[..., 3] > 127).getbbox()
        boxes[number] = np.array(around) + np.tile([left, top], 2) - 0.5
    return on_surface(tray, rng), labels, boxes
