"""Drawing an `Explanation`: the match that decided, beside that of the runner-up."""

from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import SubFigure
from matplotlib.patches import Rectangle
from matplotlib.transforms import Affine2D
from torch import Tensor

from gpuvis.categorize.locate.regions import OUTLINE
from gpuvis.categorize.pose import composed, turn_of
from gpuvis.core.images import luma
from gpuvis.io.decode import Picture
from gpuvis.io.pixels import as_float
from gpuvis.plot.figure import NotebookFigure, new_figure, show_image
from gpuvis.plot.hierarchy import BACKDROP, BLOB, COLUMNS, PANEL, draw_trace, trace_height
from gpuvis.plot.text import as_text, shortened

if TYPE_CHECKING:
    from gpuvis.categorize.explanation import Explanation

ROW = 2.65  # inches, the height of a row of panels
COSTS_WIDTH = 0.27  # share of the figure's width
POSE = "#ffb703"
CHOSEN, RUNNER_UP = "#2166ac", "#b2182b"  # the two ends of the colour map "RdBu"
LIGHT_BACKDROP = "#e6e8eb"
DARK = 0.35  # mean brightness below which an object is drawn on the light backdrop
LONGEST_NAME = 24  # characters in a panel's title
LARGEST_PART = (
    90,
    300,
    700,
)  # square points, from the blocks upwards; the last holds for all above
LEAST_COST = 0.05  # nats; a term that costs less is not drawn
LEAST_DIFFERENCE = 0.3  # in likeness; the colour scale reaches at least this far
MASKS = {"given": "its own mask", "automatic": "an automatic mask", "none": "no mask"}
TERMS = {
    "shape": "shape, against rivals",
    "mismatch": "shape",
    "common": "parts that others share",
    "tied_size": "size, in a tie",
    "doubt": "uncertain mask",
    "secondary": "unmasked prototype",
    "chance": "matches clutter",
    "region": "kind of region",
    "agreement": "other prototypes",
}


def plot_explanation(explanation: "Explanation") -> NotebookFigure:
    """One figure that says why an image got its label."""
    trace, rows = explanation.trace, 2 if explanation.levels else 1
    heights = [rows * ROW] + ([] if trace is None else [trace_height(trace)])
    figure = new_figure(2 * PANEL * COLUMNS, sum(heights) + 0.4)
    verdict = _verdict(explanation)
    figure.suptitle(verdict, fontsize=15, **as_text(verdict))
    parts = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
    if explanation.levels:
        left, right = parts[0].subfigures(1, 2, width_ratios=[1 - COSTS_WIDTH, COSTS_WIDTH])
        upper, lower = left.subfigures(2, 1)
        _draw_overview(upper, explanation)
        _draw_levels(lower, explanation)
        _draw_costs(right.subplots(), explanation)
    else:
        _draw_overview(parts[0], explanation)
    if trace is not None:
        pose = None if explanation.pose is None else explanation.pose.numpy(force=True)
        prototype, image = _brightened(explanation.prototype), _brightened(explanation.image)
        draw_trace(parts[1], trace, prototype, image, pose)
    return figure


def _verdict(explanation: "Explanation") -> str:
    figures = f"a score of {explanation.score:.2f}"
    if explanation.confidence is not None:
        figures += f" and a confidence of {explanation.confidence:.2f}"
    if explanation.label is not None:
        return f"{shortened(explanation.label)}, with {figures}"
    if explanation.score <= 0:
        return "No label: nothing in the image matches a prototype"
    return f"No label: the nearest is {shortened(explanation.prototype_label)}, with {figures}"


def _draw_overview(figure: SubFigure, explanation: "Explanation") -> None:
    """The whole picture with the pose, its canvas with the mask, and the prototypes."""
    pose, runner_up = explanation.pose, explanation.runner_up
    picture, canvas, *prototypes = figure.subplots(1, 3 if runner_up is None else 4)
    _show(picture, explanation.picture, "The picture" if pose is None else _in_words(pose))
    _show(canvas, explanation.image, f"The region,\nwith {MASKS[explanation.mask_kind]}")
    if explanation.mask_kind != "none":
        _draw_outline(canvas, explanation.image, BLOB)
    _show(prototypes[0], explanation.prototype, _prototype_title("Prototype", explanation))
    if pose is not None:
        _draw_outline(prototypes[0], explanation.prototype, POSE)
        _draw_outline(picture, explanation.prototype, POSE, composed(explanation.to_original, pose))
    if runner_up is not None:
        _show(prototypes[1], runner_up.prototype, _prototype_title("Runner-up", runner_up))


def _prototype_title(role: str, match: "Explanation") -> str:
    file = "/".join(PurePath(match.prototype_name).parts[-2:]) or f"number {match.prototype_index}"
    label = shortened(match.prototype_label, LONGEST_NAME // 2)
    return f"{role}: {label}, {match.score:.2f}\n{shortened(file, LONGEST_NAME)}"


def _in_words(pose: Tensor) -> str:
    """The title for a (2, 3) pose."""
    angle, mirrored = turn_of(pose)
    turned = f"turned {round(float(angle.rad2deg()))}°"
    return f"The verified pose:\n{'mirrored, ' if mirrored else ''}{turned}"


def _draw_levels(figure: SubFigure, explanation: "Explanation") -> None:
    """The matched parts of each level, and where the runner-up's match differs."""
    levels, runner_up = explanation.levels, explanation.runner_up
    panels = figure.subplots(1, len(levels) + (runner_up is not None), squeeze=False)[0]
    grey = luma(explanation.image[None, :3])[0]
    canvas = torch.cat([grey.expand(3, -1, -1), explanation.image[3:]])
    for number, (axes, level) in enumerate(zip(panels, levels, strict=False)):
        _show(axes, canvas, f"Level {number}: {len(level)} {'parts' if number else 'blocks'}")
        parts = level.numpy()
        largest = LARGEST_PART[min(number, len(LARGEST_PART) - 1)]
        area = largest * parts["weight"] / parts["weight"].max(initial=1e-9)
        x, y = parts["xy"].T
        dots = axes.scatter(x, y, area, parts["likeness"], cmap="viridis", vmin=0, vmax=1)
        dots.set(edgecolor="white", linewidth=0.4, alpha=0.85)
        _draw_scale(axes, dots, {0: "0", 0.5: "likeness; area is weight", 1: "1"})
    if runner_up is not None:
        _draw_difference(panels[-1], canvas, explanation, runner_up)


def _draw_difference(
    axes: Axes, canvas: Tensor, explanation: "Explanation", runner_up: "Explanation"
) -> None:
    """Where each of two matches fits better on a canvas, or where else the runner-up lies."""
    advantage = explanation.advantage()
    if advantage is None:
        _show(axes, explanation.picture, "The runner-up lies elsewhere")
        if runner_up.pose is not None:
            pose = composed(runner_up.to_original, runner_up.pose)
            _draw_outline(axes, runner_up.prototype, POSE, pose)
        return
    _show(axes, canvas, "Where each fits better")
    values = advantage.numpy(force=True)
    limit = max(float(abs(values).max()), LEAST_DIFFERENCE)
    opacity = (1.5 * abs(values) / limit).clip(max=0.85)
    heat = axes.imshow(values, "RdBu", vmin=-limit, vmax=limit, alpha=opacity)
    ends = {-limit / 2: runner_up.prototype_label, limit / 2: explanation.prototype_label}
    ticks = {at: shortened(label, LONGEST_NAME // 2) for at, label in ends.items()}
    _draw_scale(axes, ScalarMappable(heat.norm, heat.cmap), ticks)


def _draw_scale(axes: Axes, colours: ScalarMappable, ticks: dict[float, str]) -> None:
    """A colour bar under a panel."""
    place = axes.inset_axes((0.03, -0.06, 0.94, 0.04))
    axes.figure.colorbar(colours, cax=place, orientation="horizontal")
    place.set_xticks(list(ticks), list(ticks.values()), fontsize=8, **as_text(*ticks.values()))
    place.tick_params(length=0)


def _draw_costs(axes: Axes, explanation: "Explanation") -> None:
    """Each term's cost, beside the runner-up's."""
    matches = [m for m in (explanation, explanation.runner_up) if m is not None]
    costs = [match.costs or {} for match in matches]
    largest = {name: max(abs(own.get(name, 0)) for own in costs) for some in costs for name in some}
    names = sorted((n for n in largest if largest[n] >= LEAST_COST), key=lambda n: -largest[n])
    height, legend = 0.8 / len(matches), []
    for number, (match, own) in enumerate(zip(matches, costs, strict=True)):
        places = np.arange(len(names)) + (number + 0.5) * height - 0.4
        colour = (CHOSEN, RUNNER_UP)[number]
        axes.barh(places, [own.get(name, 0) for name in names], height, color=colour)
        total = f"{shortened(match.prototype_label, LONGEST_NAME // 2)}: {sum(own.values()):.1f}"
        legend.append((Rectangle((0, 0), 1, 1, color=colour), total))
    axes.set_yticks(range(len(names)), [TERMS.get(name, name) for name in names])
    axes.set_ylim(len(names) + 1, -0.6)  # with room for the legend
    axes.set_title("Costs", fontsize=10)
    axes.set_xlabel("nats; the least sum wins", fontsize=8)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    handles, totals = zip(*legend, strict=True)
    for text in axes.legend(handles, totals, loc="lower right", frameon=False).get_texts():
        text.set(fontsize=9, **as_text(text.get_text()))


def _show(axes: Axes, image: Tensor | Picture, title: str) -> None:
    """Draws an image on the backdrop that it stands out from, and fixes the axes' limits."""
    show_image(axes, image, title)
    axes.images[-1].set_interpolation("bicubic")
    axes.set_autoscale_on(False)
    dark = _is_dark(image.pixels if isinstance(image, Picture) else image)
    colour = LIGHT_BACKDROP if dark else BACKDROP
    axes.add_artist(Rectangle((0, 0), 1, 1, color=colour, transform=axes.transAxes, zorder=-1))


def _is_dark(pixels: Tensor) -> bool:
    """Whether (C, H, W) pixels have alpha, and are dark where they are visible."""
    if len(pixels) % 2:
        return False
    colours, alpha = as_float(pixels).split(len(pixels) - 1)
    return bool((luma(colours[None]) * alpha).sum() < DARK * alpha.sum())


def _brightened(canvas: Tensor) -> Tensor:
    """A (4, S, S) canvas for a trace's dark backdrop: a dark object as the hierarchy sees it."""
    if not _is_dark(canvas):
        return canvas
    return torch.cat([OUTLINE + (1 - OUTLINE) * canvas[:3], canvas[3:]])


def _draw_outline(axes: Axes, canvas: Tensor, colour: str, pose: Tensor | None = None) -> None:
    """Draws the border of a (4, S, S) canvas's visible part, mapped by a (2, 3) pose."""
    alpha = np.pad(canvas[3].numpy(force=True), 1)
    if alpha.max() <= 0.5:
        return
    place = Affine2D(None if pose is None else np.vstack([pose.numpy(force=True), [0, 0, 1]]))
    steps = np.arange(len(alpha)) - 1
    transform = place + axes.transData
    axes.contour(steps, steps, alpha, [0.5], colors=colour, linewidths=1.5, transform=transform)
