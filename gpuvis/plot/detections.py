"""Found objects on their images."""

import math
from collections.abc import Iterable
from itertools import islice

from matplotlib import colormaps
from matplotlib.figure import Figure

from gpuvis.core.detections import Detections
from gpuvis.core.images import Images, ImagesLike
from gpuvis.plot.figure import MAX_SIDE, new_figure, show_image
from gpuvis.plot.text import as_text

MAX_IMAGES = 6


def plot_detections(tables: Iterable[Detections], images: ImagesLike) -> Figure:
    """Each object's outline, label and score on the first images. A dot marks its top left."""
    images, shown = Images(images), list(islice(tables, MAX_IMAGES))
    columns = max(1, min(len(shown), 3))
    rows = max(1, math.ceil(len(shown) / columns))
    side = 6 if columns == 1 else 4
    figure = new_figure(side * columns, 0.8 * side * rows)
    for number, found in zip(range(len(images)), shown, strict=False):
        axes = figure.add_subplot(rows, columns, number + 1)
        show_image(axes, images.read(number, MAX_SIDE), "" if len(found) else "not found")
        labels, outlines = list(dict.fromkeys(found.names)), found.outlines().numpy(force=True)
        for corners, label, score in zip(outlines, found.labels, found.score.tolist(), strict=True):
            colour = colormaps["tab10"](labels.index(label) % 10)
            axes.plot(*corners[[0, 1, 2, 3, 0]].T, "o-", color=colour, markevery=[0], markersize=4)
            axes.annotate(
                f"{label} {score:.2f}",
                (corners[:, 0].mean(), corners[:, 1].min()),
                xytext=(0, 4),
                textcoords="offset points",
                ha="center",
                color="white",
                fontsize=8,
                **as_text(label),
                bbox={"facecolor": colour, "linewidth": 0, "pad": 1},
            )
    return figure
