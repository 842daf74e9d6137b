"""Found objects on their images."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import islice

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from gpuvis.categorize.detect.objects import Objects
from gpuvis.core.detections import Detections
from gpuvis.core.images import Images, ImagesLike
from gpuvis.io.decode import Picture
from gpuvis.plot.figure import MAX_SIDE, NotebookFigure, new_figure, show_image
from gpuvis.plot.outlines import mask_outlines
from gpuvis.plot.text import as_text, shortened

MAX_IMAGES = 6
MOST_CAPTIONS = 30  # with more objects, a legend names the colours
MOST_NUMBERS = 500  # with more, the objects have outlines alone
LEAST_SIDE = 800  # pixels of a drawing, so that its text can be read
DPI = 130
COLOURS = [to_hex(c) for at, c in enumerate(colormaps["tab10"](range(10))) if at != 7]  # no grey
NO_LABEL, NO_LABEL_COLOUR = "no label", "#666666"


def plot_detections(tables: Iterable[Detections], images: ImagesLike) -> Figure:
    """Each object's outline, label and score on the first images."""
    images, shown = Images(images), list(islice(tables, MAX_IMAGES))
    columns = max(1, min(len(shown), 3))
    rows = max(1, math.ceil(len(shown) / columns))
    side = 6 if columns == 1 else 4
    figure = new_figure(side * columns, 0.8 * side * rows)
    for number, found in zip(range(len(images)), shown, strict=False):
        axes = figure.add_subplot(rows, columns, number + 1)
        show_image(axes, images.read(number, MAX_SIDE), "" if len(found) else "not found")
        _draw_objects(axes, found)
    return figure


def plot_scene(found: Detections, picture: Picture) -> Figure:
    """As `plot_detections` for one picture, which fills the figure. A legend lies outside it."""
    size = np.array(picture.box[2:])
    pixels = (size * min(max(size.max(), LEAST_SIDE), MAX_SIDE) / size.max()).clip(min=DPI)
    figure = NotebookFigure(figsize=tuple(pixels / DPI), dpi=DPI)
    axes = figure.add_axes((0, 0, 1, 1))
    show_image(axes, picture)
    _draw_objects(axes, found)
    return figure


def _draw_objects(axes: Axes, found: Detections) -> None:
    """Objects with masks are numbered as in a table. On the others a dot marks the top left."""
    axes.set_autoscale_on(False)
    palette = {
        name: COLOURS[at % len(COLOURS)] for at, name in enumerate(dict.fromkeys(found.names))
    }
    colours = [palette.get(label, NO_LABEL_COLOUR) for label in found.labels]
    names = [NO_LABEL if label is None else shortened(label) for label in found.labels]
    boxes = found.box.tolist()
    if isinstance(found, Objects):
        _draw_masks(axes, found, colours)
        shares = enumerate(zip(names, found.confidence.tolist(), strict=True), 1)
        captions = [f"{number}: {name} {share:.0%}" for number, (name, share) in shares]
    else:
        for corners, colour in zip(found.outlines().numpy(force=True), colours, strict=True):
            axes.plot(*corners[[0, 1, 2, 3, 0]].T, "o-", color=colour, markevery=[0], markersize=4)
        scores = zip(names, found.score.tolist(), strict=True)
        captions = [f"{name} {score:.2f}" for name, score in scores]
    crowded = len(found) > MOST_CAPTIONS
    if crowded:
        _draw_legend(axes, names, colours)
        captions = [str(at + 1) for at in range(len(found)) if len(found) <= MOST_NUMBERS]
    for caption, box, colour in zip(captions, boxes, colours, strict=False):
        _draw_caption(axes, caption, box, colour, 6 if crowded else 8)


def _draw_masks(axes: Axes, found: Objects, colours: list[str]) -> None:
    outlines = list(map(mask_outlines, found.box_mask.cpu(), found.box.tolist()))
    lines = [line for own in outlines for line in own]
    edges = [colour for own, colour in zip(outlines, colours, strict=True) for _ in own]
    for edge, width in ((["white"], 2.4), (edges, 1.4)):  # the white shows it on any ground
        axes.add_collection(PolyCollection(lines, facecolors="none", edgecolors=edge, lw=width))


def _draw_caption(axes: Axes, text: str, box: list[float], colour: str, size: int) -> None:
    """Writes above a box, or so that the text stays in the picture where the box is at its edge."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    across = ((box[0] + box[2]) / 2 - left) / (right - left)
    x, side = (box[0], "left") if across < 0.5 else (box[2], "right")
    above = box[1] - top > 0.04 * (bottom - top)
    axes.annotate(
        text,
        (min(max(x, left), right), max(box[1], top)),
        xytext=(0, 2 if above else -2),
        textcoords="offset points",
        ha=side,
        va="bottom" if above else "top",
        color="white",
        fontsize=size,
        annotation_clip=False,
        **as_text(text),
        bbox={"facecolor": colour, "linewidth": 0, "pad": 1},
    )


def _draw_legend(axes: Axes, names: list[str], colours: list[str]) -> None:
    counts = Counter(zip(names, colours, strict=True)).most_common(2 * len(COLOURS))
    patches = [Patch(color=colour) for (_, colour), _ in counts]
    texts = [f"{count} {name}" for (name, _), count in counts]
    legend = axes.legend(patches, texts, loc="upper left", bbox_to_anchor=(1, 1), fontsize=7)
    for text in legend.get_texts():
        text.set(**as_text(text.get_text()))
