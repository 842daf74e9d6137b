"""A picture of a model: its prototypes with their masks, its lookalikes and its weights."""

import math
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from gpuvis.categorize.decide.weights import FORBIDDEN
from gpuvis.categorize.network import Lookalike
from gpuvis.errors import GpuvisError
from gpuvis.plot.figure import NotebookFigure
from gpuvis.plot.outlines import mask_outlines
from gpuvis.plot.text import as_text, shortened

if TYPE_CHECKING:
    from gpuvis.categorize import Categorizer

PAGE = 120  # prototypes in one figure
COLUMNS = 10
PAIRS = 6  # lookalikes that are drawn
CELL, ROW = 1.2, 1.55  # inches that a prototype takes across, and down with its caption
MARGIN, HEADING = 0.2, 0.45  # inches
TILE = 0.92  # of a cell's width
CAPTION = 19  # characters of a line
CHEQUERS, SHADES = 12, (0.62, 0.72)  # squares per side, and greys on which black and white show
OUTLINE, WARNING, BAR = "#e6007e", "#b3261e", "#3b6ea5"
TERMS = {"shape": "shape", "mismatch": "mismatch"}
POSES = {"turned": "a turn", "mirrored": "a mirror image"}


def pages_of(model: "Categorizer", label: str | None = None) -> list[list[int]]:
    """The numbers of all prototypes or of one category's, sorted by label, `PAGE` at a time."""
    model.require_fitted()
    if label is not None and label not in model.categories:
        nearest = get_close_matches(label, model.categories, n=8, cutoff=0)
        raise GpuvisError(f"no prototype has the label {label!r}; try one such as {nearest}")
    ordered = sorted((own, row) for row, own in enumerate(model.labels) if label in (None, own))
    return [[row for _, row in ordered[at : at + PAGE]] for at in range(0, len(ordered), PAGE)]


def cue_weights(model: "Categorizer") -> list[tuple[str, float, str]]:
    """The name and the weight of each cue that is in use, and that weight as text."""
    if model.decision != "verified":
        return []
    optional = {"keypoints": model.keypoints.weight != 0, "embedding": model.embedding is not None}
    cues = [*model.cues(), *(name for name, used in optional.items() if used)]
    names, weights = TERMS | {name: name for name in cues} | POSES, model.weights
    return [
        (
            words,
            weights[name],
            "ruled out" if weights[name] >= FORBIDDEN else f"{weights[name]:.2f}",
        )
        for name, words in names.items()
        if name in weights and (weights[name] > 0 or name not in TERMS)
    ]


def plot_model(
    model: "Categorizer",
    label: str | None = None,
    page: int = 1,
    lookalikes: Sequence[Lookalike] | None = None,
) -> NotebookFigure:
    """One page of prototypes with their masks, what each cue weighs, and the closest lookalikes.

    Args:
        label: draw this category's prototypes only.
        page: from 1; see `pages_of`.
        lookalikes: the model's, if they are known already.
    """
    pages = pages_of(model, label)
    if not 1 <= page <= len(pages):
        raise GpuvisError(f"there is no page {page}; the prototypes fill {len(pages)}")
    rows, pairs = pages[page - 1], model.lookalikes() if lookalikes is None else lookalikes
    pairs = [p for p in pairs if label in (None, model.labels[p.first], model.labels[p.second])]
    upper, lower = math.ceil(len(rows) / COLUMNS) * ROW, (2 if len(pairs) > 3 else 1.3) * ROW
    width, height = COLUMNS * CELL + 2 * MARGIN, upper + lower + 2 * HEADING + MARGIN
    figure = NotebookFigure(figsize=(width, height), dpi=110)

    def panel(left: float, down: float, across: float, high: float, title: str) -> Axes:
        """Axes by their inches from the top left."""
        place = (left / width, 1 - (down + high) / height, across / width, high / height)
        figure.text(place[0], place[1] + place[3] + 0.1 / height, title, size=11, **as_text(title))
        return figure.add_axes(place)

    total, first = sum(map(len, pages)), (page - 1) * PAGE + 1
    which = f" {first:,} to {first + len(rows) - 1:,} of {total:,}" * (len(pages) > 1)
    title = f"Prototypes{which}, each with the outline of its mask"
    grid, below = panel(MARGIN, HEADING, COLUMNS * CELL, upper, title), upper + 2 * HEADING
    _draw_prototypes(grid, model, rows, [divmod(at, COLUMNS) for at in range(len(rows))])
    grid.set(xlim=(0, COLUMNS * CELL), ylim=(upper, 0))
    if weights := cue_weights(model):
        bars = panel(MARGIN + CELL, below, 1.6 * CELL, lower, "Weights, in nats")
        _draw_weights(bars, weights)
    closest = f": the closest {PAIRS} of {len(pairs):,} pairs" * (len(pairs) > PAIRS)
    title = f"Lookalikes{closest}" if pairs else "No prototypes of two labels look alike"
    alike = panel(MARGIN + 3.2 * CELL, below, 6.8 * CELL, lower, title)
    _draw_pairs(alike, model, pairs[:PAIRS])
    alike.set(xlim=(0, 6.8 * CELL), ylim=(lower, 0))
    return figure


def _draw_pairs(axes: Axes, model: "Categorizer", pairs: Sequence[Lookalike]) -> None:
    places = [(at // 3, 2.3 * (at % 3)) for at in range(len(pairs))]
    rows = [row for pair in pairs for row in (pair.first, pair.second)]
    _draw_prototypes(axes, model, rows, [(y, x + side) for y, x in places for side in (0, 1)])
    box = {"boxstyle": "round", "facecolor": "white", "edgecolor": WARNING}
    for pair, (line, column) in zip(pairs, places, strict=True):
        x, y = (column + (1 + TILE) / 2) * CELL, line * ROW + 0.15
        axes.text(x, y, f"{pair.score:.2f}", size=8, ha="center", va="center", bbox=box)


def _draw_prototypes(
    axes: Axes, model: "Categorizer", rows: list[int], places: Sequence[tuple[int, float]]
) -> None:
    """Draws each prototype at a line and column, on axes that count inches downwards."""
    axes.set_axis_off()
    if not rows:
        return
    pictures, labels, names = model.prototypes.pictures(), model.labels, model.names
    canvases, masked = model.framed([pictures[row] for row in rows]).cpu(), model.masked
    outlines, side = [], TILE * CELL
    for row, canvas, (line, column) in zip(rows, canvases, places, strict=True):
        x, y = column * CELL, line * ROW
        extent = (x, x + side, y + side, y)
        axes.imshow(
            _on_chequers(canvas.numpy()), extent=extent, aspect="auto", interpolation="bicubic"
        )
        if masked[row]:
            outlines += mask_outlines(canvas[3].mul(255).byte(), (x, y, x + side, y + side))
        else:
            box = {"facecolor": WARNING, "linewidth": 0, "pad": 1.5}
            axes.text(x + 0.04, y + side - 0.05, "no mask", size=7, color="white", bbox=box)
        number = f"#{row} "
        caption = number + shortened(labels[row], CAPTION - 2 - len(number))
        file = shortened(PurePath(names[row]).name, CAPTION)
        axes.text(x, y + side + 0.15, caption, size=8, **as_text(caption))
        axes.text(x, y + side + 0.29, file, size=7, color="0.4", **as_text(file))
    axes.add_collection(PolyCollection(outlines, facecolors="none", edgecolors=OUTLINE, lw=0.6))


def _on_chequers(canvas: np.ndarray) -> np.ndarray:
    """A (4, S, S) canvas as (S, S, 3) colours."""
    squares = np.arange(canvas.shape[1]) * CHEQUERS // canvas.shape[1]
    ground = np.array(SHADES)[(squares[:, None] + squares) % 2]
    return (canvas[:3] * canvas[3] + ground * (1 - canvas[3])).clip(0, 1).transpose(1, 2, 0)


def _draw_weights(axes: Axes, weights: list[tuple[str, float, str]]) -> None:
    names, values, texts = zip(*weights, strict=True)
    longest = max((value for value in values if value < FORBIDDEN), default=0) or 1
    colours = [BAR if value < FORBIDDEN else WARNING for value in values]
    axes.bar_label(
        axes.barh(names, np.minimum(values, longest), color=colours), texts, padding=3, size=8
    )
    axes.set(xticks=[], xlim=(0, 1.35 * longest))
    axes.invert_yaxis()
    axes.tick_params(length=0, labelsize=9)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
