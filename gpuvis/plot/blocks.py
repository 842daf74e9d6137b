"""Hits of templates, and displacement fields."""

import math
from collections.abc import Iterable
from itertools import islice

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from torch import Tensor

from gpuvis.blocks.hits import Hits
from gpuvis.core.images import Images, ImagesLike
from gpuvis.plot.figure import MAX_SIDE, new_figure, show_image
from gpuvis.plot.text import as_text

MAX_IMAGES = 6
ARROWS = 24  # along the longer side of a motion field
INVALID = "0.6"  # grey


def plot_hits(hits: Iterable[Hits], images: ImagesLike) -> Figure:
    """Each hit's outline, label and score on the first images. A dot marks its top left corner."""
    images, shown = Images(images), list(islice(hits, MAX_IMAGES))
    columns = max(1, min(len(shown), 3))
    rows = max(1, math.ceil(len(shown) / columns))
    side = 6 if columns == 1 else 4
    figure = new_figure(side * columns, 0.8 * side * rows)
    for number, found in zip(range(len(images)), shown, strict=False):
        axes = figure.add_subplot(rows, columns, number + 1)
        show_image(axes, images.read(number, MAX_SIDE), "" if len(found) else "no hit")
        for corners, hit in zip(found.corners.numpy(force=True), found.records(), strict=True):
            colour = colormaps["tab10"](hit["template"] % 10)
            axes.plot(*corners[[0, 1, 2, 3, 0]].T, "o-", color=colour, markevery=[0], markersize=4)
            axes.annotate(
                f"{hit['label']} {hit['score']:.2f}",
                (hit["xy"][0], corners[:, 1].min()),
                xytext=(0, 4),
                textcoords="offset points",
                ha="center",
                color="white",
                fontsize=8,
                **as_text(str(hit["label"])),
                bbox={"facecolor": colour, "linewidth": 0, "pad": 1},
            )
    return figure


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
