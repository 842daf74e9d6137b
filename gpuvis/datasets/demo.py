"""Synthetic pictures of objects, drawn offline from a seed."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image

from gpuvis.datasets.changes import on_surface
from gpuvis.datasets.objects import OBJECTS
from gpuvis.datasets.sketch import Sketch
from gpuvis.errors import GpuvisError
from gpuvis.io.atomic import replacing

DEMO_CATEGORIES = tuple(OBJECTS)
UPRIGHT_SIZE = 0.8  # the object's longer extent, as a share of the picture's side
SIZES = (0.55, 0.85)  # the range of that share for objects at any angle


def demo_picture(
    category: str,
    seed: int | Sequence[int] = 0,
    *,
    upright: bool = False,
    surface: bool = False,
    side: int = 256,
) -> np.ndarray:
    """Draws one object as (side, side, 4) uint8, with its mask as alpha.

    Args:
        category: one of `DEMO_CATEGORIES`.
        seed: decides proportions, colours and light. The other arguments leave these alone.
        upright: centre the object at a standard size, in place of any position, size and angle.
        surface: lay it on a plain surface and return (side, side, 3), with no mask.
        side: in pixels.
    """
    if category not in OBJECTS:
        raise GpuvisError(f"no demo category {category!r}; use one of {', '.join(OBJECTS)}")
    rng = np.random.default_rng([DEMO_CATEGORIES.index(category), *np.atleast_1d(seed)])
    size, angle = rng.uniform(*SIZES), rng.uniform(0, 2 * np.pi)
    x, y = rng.uniform(0.2, 0.8, 2).tolist()
    if upright:
        size, angle, x, y = UPRIGHT_SIZE, 0, 0.5, 0.5
    sketch = Sketch(rng)
    OBJECTS[category](sketch)
    pixels = sketch.render(side, size, angle, (x, y))
    return on_surface(pixels, rng) if surface else pixels


def demo_pictures(
    per_category: int = 1,
    seed: int = 0,
    *,
    categories: Sequence[str] = DEMO_CATEGORIES,
    upright: bool = False,
    surface: bool = False,
    side: int = 256,
) -> tuple[list[np.ndarray], list[str]]:
    """Returns pictures of different objects and their labels, one category after the other.

    Another seed gives other objects. See `demo_picture` for the remaining arguments.
    """
    wanted = [(category, number) for category in categories for number in range(per_category)]
    pictures = [
        demo_picture(category, (seed, number), upright=upright, surface=surface, side=side)
        for category, number in wanted
    ]
    return pictures, [category for category, _ in wanted]


def save_pictures(
    folder: str | PathLike[str], pictures: Sequence[np.ndarray], labels: Sequence[str]
) -> Path:
    """Writes uint8 pictures as `folder/<label>/<number>.png`, and returns the folder."""
    for number, (pixels, label) in enumerate(zip(pictures, labels, strict=True)):
        with replacing(Path(folder, label, f"{number:03}.png")) as scratch:
            Image.fromarray(pixels).save(scratch, compress_level=1)
    return Path(folder)
