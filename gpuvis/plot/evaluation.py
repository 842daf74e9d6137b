"""Figures of an evaluation: its curves, its errors, and the paper's Figure 7."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from gpuvis.io.decode import ImageLike
from gpuvis.plot.figure import new_figure, show_image
from gpuvis.plot.text import as_text

OWN, RIVAL, OTHERS = "#1f63b5", "#d4590b", "#b9c0c9"
MISSED, INK = "#c2187a", "#566170"
PANEL_COLUMNS = 4
HEADROOM = 1.35  # height of a panel relative to its highest line, to hold the legend
LABEL_LETTERS = 20  # longer labels are cut, so that they leave room for the figure


def plot_accuracy_kept(
    curve: Sequence[tuple[float, float]],
    marks: Mapping[float, tuple[float, float]],
    suggested: float | None,
    chance: float,
) -> Figure:
    """A curve of (share kept, accuracy), with the thresholds of some `marks` on it."""
    figure, axes = _share_axes("images kept", "right among those")
    axes.plot(*np.reshape(curve, (-1, 2)).T, color=OWN)
    axes.axhline(chance, color=INK, linestyle=":", linewidth=1)
    axes.annotate("chance", (0.01, chance), (0, 3), textcoords="offset points", color=INK, size=9)
    for threshold, point in marks.items():
        colour = RIVAL if threshold == suggested else OWN
        axes.plot(*point, "o", color=colour, clip_on=False)
        if threshold == suggested:
            text = f"min-confidence {threshold:g}"
            align = "right" if point[0] > 0.5 else "left"
            axes.annotate(text, point, (0, -18), textcoords="offset points", ha=align, color=colour)
    return figure


def plot_precision_recall(
    curves: Mapping[str, Sequence[np.ndarray]], mark: tuple[float, float]
) -> Figure:
    """Two named curves of precision and recall, and the suggested threshold's `mark`."""
    figure, axes = _share_axes("recall", "precision")
    for (name, (precision, recall)), style in zip(curves.items(), ("-", ":"), strict=True):
        axes.plot(recall, precision, style, color=OWN, label=name)
    axes.plot(mark[1], mark[0], "o", color=RIVAL, label="suggested min-confidence", clip_on=False)
    axes.legend(frameon=False, fontsize=9)
    return figure


def plot_outcomes(image: ImageLike, rows: Sequence[Mapping[str, Any]]) -> Figure:
    """A picture with the boxes of a `DetectionReport`'s records. Only errors are captioned."""
    figure = new_figure(5, 4)
    axes = figure.subplots()
    show_image(axes, image)
    for row in rows:
        outcome, true, given = (
            row["outcome"],
            _short(row["label"] or ""),
            _short(row["predicted"] or "?"),
        )
        colour = {"right": OWN, "ignored": OTHERS, "missed": MISSED}.get(outcome, RIVAL)
        corner, sides = (row["x0"], row["y0"]), (row["x1"] - row["x0"], row["y1"] - row["y0"])
        style = "--" if outcome == "missed" else "-"
        axes.add_artist(Rectangle(corner, *sides, fill=False, color=colour, ls=style, lw=1.5))
        if outcome not in ("right", "ignored"):
            text = {"missed": true, "false": given}.get(outcome, f"{true} → {given}")
            patch = {"facecolor": colour, "linewidth": 0, "pad": 1}
            caption = axes.text(
                *corner, text, color="white", size=8, va="top", bbox=patch, **as_text(text)
            )
            caption.set_in_layout(False)
    return figure


def _share_axes(across: str, up: str) -> tuple[Figure, Axes]:
    figure = new_figure(5.6, 3.5)
    axes = figure.subplots()
    axes.set(xlabel=across, ylabel=up, xlim=(0, 1), ylim=(0, 1.1), yticks=np.linspace(0, 1, 6))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.grid(color="#e8ebef")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plot_confusion(confusion: Mapping[str, Counter[str | None]], most: int) -> Figure:
    """Rows of true categories by the labels they got: the `most` with the most errors."""
    by_errors = sorted(confusion, key=lambda c: confusion[c][c] - confusion[c].total())
    rows = sorted(by_errors[:most])
    given = sum((confusion[row] for row in rows), Counter[str | None]())
    columns = [*rows, *[label for label, _ in given.most_common() if label not in rows][:most]]
    counts = np.array([[confusion[row][column] for column in columns] for row in rows])
    shares = counts / [[confusion[row].total()] for row in rows]
    cell = 0.48 if len(columns) <= 12 else 0.26  # inches
    figure = new_figure(1.8 + cell * max(3, len(columns)), 1.5 + cell * max(3, len(rows)))
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts).tolist():
        ink = "white" if shares[row, column] > 0.55 else "black"
        text = str(counts[row, column])
        axes.text(column, row, text, color=ink, ha="center", va="center", size=4 + 11 * cell)
    names = [_short(label or "(no label)") for label in columns]
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(columns)), names, parse_math=False, **slanted)
    axes.set_yticks(range(len(rows)), names[: len(rows)], parse_math=False)
    part = f" (the {most} with the most errors)" if len(rows) < len(confusion) else ""
    axes.set(xlabel="label given", ylabel="true category" + part)
    return figure


def plot_match_counts(categories: Sequence[str], mean: np.ndarray) -> Figure:
    """A panel per prototype of (C prototypes, C categories, levels) mean numbers of matches."""
    columns = min(PANEL_COLUMNS, len(categories))
    rows = ceil(len(categories) / columns)
    figure = new_figure(2.6 * columns, 2.2 * rows)
    for own, lines in enumerate(mean):
        axes = figure.add_subplot(rows, columns, own + 1)
        _draw_levels(axes, categories, lines, own)
        axes.set_ylabel("" if own % columns else "mean matches")
    return figure


def _draw_levels(axes: Axes, categories: Sequence[str], lines: np.ndarray, own: int) -> None:
    """Draws (C, levels) counts, and names the own category and the strongest other."""
    levels = [f"H{level + 1}" for level in range(lines.shape[1])]
    axes.plot(levels, lines.T, color=OTHERS, linewidth=0.8)
    rivals = [index for index in np.argsort(-lines[:, -1]) if index != own]
    named = list(zip([own, *rivals], (OWN, RIVAL), strict=False))
    handles = [axes.plot(levels, lines[i], ".-", color=colour)[0] for i, colour in named]
    legend = axes.legend(
        handles, ["?"] * len(named), loc="upper right", fontsize=8, frameon=False, handlelength=1
    )
    for text, (index, _) in zip(legend.get_texts(), named, strict=True):
        text.set(text=f"{_short(categories[index])}: {lines[index, -1]:,.1f}", parse_math=False)
    axes.set_title(_short(categories[own]), fontsize=10, parse_math=False)
    axes.set_ylim(0, HEADROOM * max(1, lines.max()))
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)


def _short(label: str) -> str:
    text = "".join(letter if letter.isprintable() else "?" for letter in label)
    return text if len(text) <= LABEL_LETTERS else f"{text[:9]}…{text[10 - LABEL_LETTERS :]}"
