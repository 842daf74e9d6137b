"""Displacement fields."""

import math

import numpy as np
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from torch import Tensor

from gpuvis.plot.figure import new_figure

ARROWS = 24  # along the longer side of a motion field
INVALID = "0.6"  # grey


def plot_displacement(displacement: Tensor, valid: Tensor) -> Figure:
    """A (2, H, W) field: a colour scale if it has one direction, else hue and arrows."""
    (dx, dy), hidden = displacement.numpy(force=True), ~valid.numpy(force=True)
    figure = new_figure(6.5, min(max(5.5 * dx.shape[0] / dx.shape[1], 2), 9))
    axes = figure.add_subplot(xticks=[], yticks=[], facecolor=INVALID)
    if not np.ptp(dx) or not np.ptp(dy):
        name, values = ("dy", dy) if np.ptp(dy) else ("dx", dx)
        drawn = axes.imshow(np.ma.masked_array(values, hidden), interpolation="nearest")
        figure.colorbar(drawn, label=f"{name}, pixels")
        return figure
    length = np.hypot(dx, dy) * ~hidden
    longest = max(np.percentile(length, 99), 1)
    hue = np.arctan2(dy, dx) / (2 * math.pi) % 1
    colours = hsv_to_rgb(np.dstack([hue, (length / longest).clip(max=1), np.ones_like(hue)]))
    axes.imshow(np.dstack([colours, ~hidden]), interpolation="nearest")
    step = math.ceil(max(dx.shape) / ARROWS)
    y, x = np.mgrid[step // 2 : dx.shape[0] : step, step // 2 : dx.shape[1] : step]
    arrows = (np.ma.masked_array(part[y, x], hidden[y, x]) for part in (dx, dy))
    axes.quiver(x, y, *arrows, angles="xy", scale_units="xy", scale=longest / step)
    axes.set_title(f"full colour at {longest:.1f} pixels", fontsize=10)
    return figure
