"""Drawing an `Explanation`: the pose, the mask and the blocks, above the matches of each level."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.transforms import Affine2D
from torch import Tensor

from gpuvis.categorize.pose import composed, turn_of
from gpuvis.core.images import luma
from gpuvis.plot.figure import new_figure
from gpuvis.plot.hierarchy import BLOB, COLUMNS, PANEL, draw_trace, show_canvas, trace_height
from gpuvis.plot.text import as_text

if TYPE_CHECKING:
    from gpuvis.categorize.explanation import Explanation

OVERVIEW = 3.4  # inches, the height of the top row
POSE = "#ffd60a"
LONGEST_LABEL = 36  # characters
LARGEST_BLOCK = 150  # square points
MASKS = {"given": "its own mask", "automatic": "an automatic mask", "none": "no mask"}


def plot_explanation(explanation: "Explanation") -> Figure:
    """One figure that says why an image got its label."""
    trace = explanation.trace
    heights = [OVERVIEW] + ([] if trace is None else [trace_height(trace)])
    figure = new_figure(2 * PANEL * COLUMNS, sum(heights) + 0.4)
    verdict = _verdict(explanation)
    figure.suptitle(verdict, fontsize=15, **as_text(verdict))
    parts = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
    _draw_overview(parts[0], explanation)
    if trace is not None:
        pose = None if explanation.pose is None else explanation.pose.numpy(force=True)
        draw_trace(parts[1], trace, explanation.prototype, explanation.image, pose)
    return figure


def _short(label: str) -> str:
    return label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…"


def _verdict(explanation: "Explanation") -> str:
    if explanation.label is not None:
        return f"{_short(explanation.label)}, with a score of {explanation.score:.2f}"
    if explanation.score <= 0:
        return "No label: nothing in the image matches a prototype"
    nearest = _short(explanation.prototype_label)
    return f"No label: the nearest is {nearest}, with a score of only {explanation.score:.2f}"


def _draw_overview(figure: SubFigure, explanation: "Explanation") -> None:
    pose, blocks = explanation.pose, explanation.blocks
    prototype, canvas, picture, *rest = figure.subplots(1, 3 if blocks is None else 4)
    name = _short(explanation.prototype_label)
    show_canvas(
        prototype, explanation.prototype, f"Prototype {explanation.prototype_index}: {name}"
    )
    show_canvas(canvas, explanation.image, f"The image, with {MASKS[explanation.mask_kind]}")
    if explanation.mask_kind != "none":
        _draw_outline(canvas, explanation.image, torch.eye(2, 3), BLOB)
    show_canvas(
        picture, explanation.picture, "No pose was verified" if pose is None else _told(pose)
    )
    if pose is not None:
        _draw_outline(prototype, explanation.prototype, torch.eye(2, 3), POSE)
        _draw_outline(picture, explanation.prototype, composed(explanation.to_original, pose), POSE)
    if blocks is not None:
        _draw_blocks(rest[0], explanation.image, blocks.numpy())


def _told(pose: Tensor) -> str:
    """A (2, 3) pose in words."""
    degrees = round(float(turn_of(pose)[0].rad2deg()))
    if turn_of(pose)[1]:  # a left-right mirror image is an upside-down one, turned by half
        degrees = degrees % 360 - 180
        return f"The verified pose: mirrored, turned {degrees}°"
    return f"The verified pose: turned {degrees}°"


def _draw_outline(axes: Axes, canvas: Tensor, pose: Tensor, colour: str) -> None:
    """Draws the border of a (4, S, S) canvas's visible part, mapped by a (2, 3) pose."""
    alpha = np.pad(canvas[3].numpy(force=True), 1)
    if alpha.max() <= 0.5:
        return
    place = Affine2D(np.vstack([pose.numpy(force=True), [0, 0, 1]]))
    steps = np.arange(len(alpha)) - 1
    transform = place + axes.transData
    axes.contour(steps, steps, alpha, [0.5], colors=colour, linewidths=1.5, transform=transform)


def _draw_blocks(axes: Axes, canvas: Tensor, blocks: dict[str, np.ndarray]) -> None:
    """Draws each block in the colour of its likeness, with an area that grows with its weight."""
    grey = torch.cat([0.6 * luma(canvas[None, :3])[0], canvas[3:]])
    show_canvas(axes, grey, "Likeness of each block; size is weight")
    area = LARGEST_BLOCK * blocks["weight"] / blocks["weight"].max(initial=1e-9)
    x, y = blocks["xy"].T
    dots = axes.scatter(x, y, area, blocks["likeness"], cmap="RdYlBu", vmin=0, vmax=1)
    dots.set(edgecolor="black", linewidth=0.3, alpha=0.9)
    axes.figure.colorbar(dots, cax=axes.inset_axes((1.02, 0, 0.04, 1))).ax.tick_params(labelsize=8)
