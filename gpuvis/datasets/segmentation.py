"""COCO's two ways to write a mask: polygons, and run lengths."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

type Polygons = list[np.ndarray]  # each (N, 2), as x and y from the picture's top left corner
type Segmentation = Polygons | dict[str, Any]

SUPERSAMPLING = 4  # drawn pixels per pixel of a polygon's mask, along each axis


def parsed(given: Any) -> Segmentation | None:
    """A file's "segmentation", or None if it outlines nothing."""
    if not given or isinstance(given, dict):
        return given or None
    rings = given if isinstance(given[0], list) else [given]
    polygons = [np.array(ring, float).reshape(-1, 2) for ring in rings]
    return [polygon for polygon in polygons if len(polygon) > 2] or None


def extent(segmentation: Segmentation) -> np.ndarray:
    """(4,) x0, y0, x1, y1 around it."""
    if isinstance(segmentation, dict):
        return np.array(_decoded(segmentation).getbbox() or (0, 0, 0, 0), float)
    points = np.concatenate(segmentation)
    return np.concatenate([points.min(0), points.max(0)])


def is_rectangle(segmentation: Segmentation) -> bool:
    """Whether it only repeats its box, as tools write it for an object that has no outline."""
    if isinstance(segmentation, dict) or len(segmentation) > 1:
        return False
    points, (low, high) = segmentation[0], extent(segmentation).reshape(2, 2)
    return len(np.unique(points, axis=0)) == 4 and bool(((points == low) | (points == high)).all())


def drawn(segmentation: Segmentation, window: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(height, width) uint8: the mask within the (4,) `window`, at a `size` of (width, height)."""
    if isinstance(segmentation, dict):
        part = _decoded(segmentation).crop(tuple(window.tolist()))
        return np.array(part.resize(size, Image.Resampling.BILINEAR))
    canvas = Image.new("L", (SUPERSAMPLING * size[0], SUPERSAMPLING * size[1]))
    start, end = window.reshape(2, 2)
    scale = np.array(canvas.size) / (end - start)
    for polygon in segmentation:
        ImageDraw.Draw(canvas).polygon(((polygon - start) * scale).ravel().tolist(), 255)
    return np.array(canvas.reduce(SUPERSAMPLING))


def _decoded(runs: dict[str, Any]) -> Image.Image:
    """Runs of background and object alternate down the columns."""
    height, width = runs["size"]
    counts = _unpacked(runs["counts"]) if isinstance(runs["counts"], str) else runs["counts"]
    if sum(counts) != height * width:
        raise ValueError("the run lengths do not fill the mask")
    values = (np.arange(len(counts)) % 2 * 255).astype(np.uint8)
    return Image.fromarray(values.repeat(counts).reshape(width, height).T)


def _unpacked(text: str) -> list[int]:
    """Signed numbers in groups of 5 bits; from the fourth on, relative to the last but one."""
    counts: list[int] = []
    value = bits = 0
    for code in (ord(letter) - 48 for letter in text):
        value, bits = value | (code & 31) << bits, bits + 5
        if not code & 32:
            value -= (1 << bits) if code & 16 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = bits = 0
    return counts
