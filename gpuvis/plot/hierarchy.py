"""The paper's figures: regions (2), H0 features (4), and the matches of each level (5 and 6)."""

import math
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import ConnectionPatch, Polygon

from gpuvis.io.decode import ImageLike
from gpuvis.plot.figure import new_figure, show_image

if TYPE_CHECKING:
    from gpuvis.features.regions import Regions
    from gpuvis.hierarchy.trace import LevelMatches, Parts, Trace

PANEL = 2.0  # inches for one canvas
COLUMNS = 3  # levels in a row of the figure
BACKDROP = "#23272e"  # behind transparent pixels
EDGE, BLOB = "#ff9f1c", "#2ec4f1"
COLOURS = ("#ffd60a", "#2ec4f1", "#ff5fa2", "#7ae582", "#ff9f1c", "#b79cff", "#ff5a4f", "#f1f1f1")
SHOWN = (6, 4, 2, 2, 1)  # matches drawn on H1, H2 and so on; the last holds for all above
AGREEMENT = 0.08  # of the canvas: the RMS distance within which a match's leaves follow a pose
LEAF_MARGIN = 0.6  # of a leaf's radius, which an outline keeps from its centre


def plot_regions(regions: "Regions", image: ImageLike) -> Figure:
    """Regions as oriented squares, one panel per octave. Those on edges are orange."""
    found = regions.numpy()
    radius = found["radius"]
    octaves = np.floor(np.log2(radius / radius.min(initial=np.inf)) + 1e-3)
    panels = [octaves == octave for octave in np.unique(octaves)] or [np.zeros(0, bool)]
    figure = new_figure(1.6 * PANEL * len(panels), 1.75 * PANEL)
    for axes, own in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        sizes = (
            f" of radius {radius[own].min():.0f} to {radius[own].max():.0f}" if own.any() else ""
        )
        show_canvas(axes, image, f"{own.sum()} regions{sizes}")
        colours = np.where(found["edge"][own], EDGE, BLOB).tolist()
        outline = np.array([0, 1, 1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j, 1])
        _draw_glyphs(axes, {name: column[own] for name, column in found.items()}, outline, colours)
    return figure


def plot_parts(parts: "Parts", image: ImageLike) -> Figure:
    """H0 features on their picture, coloured by word."""
    figure = new_figure(2 * PANEL, 2.15 * PANEL)
    axes = figure.subplots()
    show_canvas(axes, image, f"H0: {len(parts)} features")
    _draw_parts(axes, parts)
    return figure


def plot_trace(trace: "Trace", prototype: ImageLike, image: ImageLike) -> Figure:
    """The prototype and the image side by side, once for each level."""
    figure = new_figure(2 * PANEL * COLUMNS, trace_height(trace))
    draw_trace(figure, trace, prototype, image)
    return figure


def trace_height(trace: "Trace") -> float:
    """The inches that `draw_trace` needs."""
    return 1.15 * PANEL * math.ceil((len(trace.levels) + 1) / COLUMNS)


def draw_trace(
    figure: Figure | SubFigure,
    trace: "Trace",
    prototype: ImageLike,
    image: ImageLike,
    pose: np.ndarray | None = None,
) -> None:
    """Draws the H0 features, and a few matches of each level: those that follow a (2, 3) pose."""
    rows = math.ceil((len(trace.levels) + 1) / COLUMNS)
    panels = figure.subfigures(rows, COLUMNS, squeeze=False, wspace=0.02).flat
    for number in range(len(trace.levels) + 1):
        panel = panels[number]
        left, right = panel.subplots(1, 2)
        show_canvas(left, prototype)
        show_canvas(right, image)
        if number:
            title = _draw_level(left, right, trace, number, pose)
        else:
            _draw_parts(left, trace.prototype)
            _draw_parts(right, trace.image)
            title = f"H0: {len(trace.prototype)} and {len(trace.image)} features, coloured by word"
        panel.suptitle(title, fontsize=10)


def show_canvas(axes: Axes, image: ImageLike, title: str = "") -> None:
    """As `show_image`, on a dark backdrop. What is drawn on it later leaves its limits alone."""
    show_image(axes, image, title)
    axes.images[-1].set_interpolation("bicubic")
    axes.set_autoscale_on(False)
    corners = [(0, 0), (1, 0), (1, 1), (0, 1)]
    axes.add_artist(Polygon(corners, color=BACKDROP, transform=axes.transAxes, zorder=-1))


def _draw_parts(axes: Axes, parts: "Parts") -> None:
    found = parts.numpy()
    colours = colormaps["tab10"](found["word"] % 10).tolist()
    _draw_glyphs(axes, found, np.array([0, LEAF_MARGIN]), colours)
    x, y = found["xy"].T
    axes.scatter(x, y, s=9, color=colours or None, edgecolors="white", linewidths=0.3, zorder=3)


def _draw_glyphs(
    axes: Axes, found: dict[str, np.ndarray], glyph: np.ndarray, colours: list
) -> None:
    """Draws a line of complex points at each "xy", scaled by "radius" and turned by "angle"."""
    points = (found["radius"] * np.exp(1j * found["angle"]))[:, None] * glyph
    lines = np.stack([points.real, points.imag], 2) + found["xy"][:, None]
    axes.add_collection(LineCollection(list(lines), colors=colours, linewidths=1), autolim=False)


def _draw_level(
    left: Axes, right: Axes, trace: "Trace", number: int, pose: np.ndarray | None
) -> str:
    """Draws some matches of one level, and returns its title."""
    level, count = trace.level(number), trace.counts[number - 1]
    rows = np.arange(len(level))
    title = f"H{number}: " + {0: "no matches", 1: "1 match"}.get(count, f"{count:,} matches")
    follows = True
    if pose is not None and len(rows):
        error = _pose_errors(trace, level, pose)
        near = error < AGREEMENT * abs(np.diff(right.get_xlim()).item())
        follows = bool(near.any())
        rows = error.argsort(kind="stable")[: near.sum() if follows else 1]
    # The two halves of a feature may share leaves; one whose halves share few shows more.
    leaves = level.prototype_leaves.sort(1).values
    distinct = (leaves.diff(dim=1) > 0).sum(1).numpy()[rows]
    rows = rows[np.argsort(-distinct, kind="stable")]
    shown = _spread(level, rows, SHOWN[min(number, len(SHOWN)) - 1])
    for row, colour in zip(shown, COLOURS, strict=False):
        style = "-" if follows else "--"
        start = _draw_composite(
            left, trace.prototype, level.prototype_leaves[row].numpy(), colour, style
        )
        end = _draw_composite(right, trace.image, level.image_leaves[row].numpy(), colour, style)
        link = ConnectionPatch(start, end, left.transData, right.transData, color=colour)
        link.set(linewidth=0.8, linestyle=":", in_layout=False, clip_on=False, zorder=4)
        right.add_artist(link)
    if not follows:
        return f"{title}, the best not in the verified pose"
    return f"{title}, {len(shown)} shown" if count > len(shown) else title


def _pose_errors(trace: "Trace", level: "LevelMatches", pose: np.ndarray) -> np.ndarray:
    """(N,) RMS distances between each match's image leaves and its posed prototype leaves."""
    posed = trace.prototype.xy[level.prototype_leaves].numpy() @ pose[:, :2].T + pose[:, 2]
    apart = posed - trace.image.xy[level.image_leaves].numpy()
    return np.sqrt(np.square(apart).sum(2).mean(1))


def _spread(level: "LevelMatches", rows: np.ndarray, count: int) -> list[int]:
    """Up to `count` of the matches: the first, then always the one furthest from those taken."""
    if not len(rows):
        return []
    xy, radius = level.prototype_xy.numpy()[rows], level.prototype_radius.numpy()[rows]
    taken, room = [0], np.full(len(rows), np.inf)
    while len(taken) < count:
        room = np.minimum(room, np.linalg.norm(xy - xy[taken[-1]], axis=1) / radius)
        if room.max() < 1:  # the rest would be drawn on top of these
            break
        taken.append(int(room.argmax()))
    return rows[taken].tolist()


def _draw_composite(
    axes: Axes, parts: "Parts", leaves: np.ndarray, colour: str, style: str
) -> tuple[float, float]:
    """Outlines the two halves of a feature with these leaves and joins them. Returns its centre."""
    xy, radius = parts.xy.numpy()[leaves], parts.radius.numpy()[leaves]
    turns = np.linspace(0, math.tau, 60, endpoint=False)
    around = np.stack([np.cos(turns), np.sin(turns)], 1)
    for centres, margins in zip(np.split(xy, 2), np.split(LEAF_MARGIN * radius, 2), strict=True):
        outermost = (around @ centres.T + margins).argmax(1)
        hull = centres[outermost] + margins[outermost, None] * around
        axes.add_patch(Polygon(hull, facecolor=(colour, 0.18), edgecolor=colour, linestyle=style))
    ends = xy.reshape(2, -1, 2).mean(1)
    axes.plot(*ends.T, color=colour, linewidth=2, solid_capstyle="round")
    x, y = xy.T
    axes.scatter(x, y, s=9, color=colour, edgecolors="black", linewidths=0.4, zorder=3)
    return x.mean(), y.mean()
