"""The borders of a mask as polygons."""

from collections.abc import Sequence

import numpy as np
from contourpy import contour_generator
from torch import Tensor

HALF = 127.5  # of a uint8 mask's range
LEAST_CORNERS = 3


def mask_outlines(mask: Tensor, box: Sequence[float], holes: bool = True) -> list[np.ndarray]:
    """The (N, 2) corners of each border of an (h, w) uint8 mask that is stretched over a box.

    Args:
        box: x0, y0, x1, y1. It is itself the outline of an empty mask.
        holes: False gives the outer borders only.
    """
    # Repeating the edge before the zeros lets a border run along the box, not inside it.
    values = np.pad(np.pad(mask.numpy(force=True), 1, mode="edge"), 1).astype(float)
    parts = contour_generator(z=values, fill_type="OuterOffset").filled(HALF, 2 * HALF + 1)
    low, high = np.array(box[:2]), np.array(box[2:])
    outlines = []
    for points, starts in zip(*parts, strict=True):
        for border in np.split(points, starts[1:-1])[: None if holes else 1]:
            unit = ((_without_straight_points(border[:-1]) - 1.5) / mask.shape[::-1]).clip(0, 1)
            if len(unit) >= LEAST_CORNERS:
                outlines.append(low + unit * (high - low))
    return outlines or [np.array(box)[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)]


def _without_straight_points(border: np.ndarray) -> np.ndarray:
    before, after = border - np.roll(border, 1, 0), np.roll(border, -1, 0) - border
    return border[abs(before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]) > 1e-9]
