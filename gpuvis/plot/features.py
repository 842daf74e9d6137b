"""Figures of keypoints, matches, found objects and vocabularies."""

import math

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from matplotlib.typing import ColorType
from torch import Tensor

from gpuvis.errors import GpuvisError
from gpuvis.features import DescriptorMatches, Instances, Keypoints, VisualWords
from gpuvis.features.descriptor import CELLS, DIRECTIONS
from gpuvis.features.patches import patch_points
from gpuvis.io.decode import ImageLike
from gpuvis.plot.figure import new_figure, show_image
from gpuvis.plot.learn import plot_templates
from gpuvis.plot.text import as_text

SIDE = 9.0  # inches, of a figure's longer side
DRAWN_RADIUS = 2.0  # sigmas
STAR_SIZE = 11  # pixels along the side of a drawn descriptor cell
SQUARE: list[tuple[float, float]] = [(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]
# From the centre out along the keypoint's x axis, and then once around.
CLOCK = [(0, 0), *((math.cos(turn), math.sin(turn)) for turn in np.linspace(0, math.tau, 25))]


def plot_keypoints(keypoints: Keypoints, image: ImageLike) -> Figure:
    """Each keypoint as an ellipse, with a line along its orientation."""
    figure, axes = _picture(image, f"{len(keypoints):,} keypoints")
    _outline(axes, keypoints, CLOCK, "yellow")
    return figure


def plot_matches(
    matches: DescriptorMatches, first_image: ImageLike, second_image: ImageLike
) -> Figure:
    """Both images side by side at one height, and a line for each match."""
    if matches.first_xy is None or matches.second_xy is None:
        raise GpuvisError("these matches have no places to draw; match Features, not descriptors")
    figure, axes = _picture(first_image)
    show_image(axes, second_image, f"{len(matches):,} matches")
    (_, first_right, first_bottom, _), (_, right, bottom, _) = (i.get_extent() for i in axes.images)
    zoom = (first_bottom + 0.5) / (bottom + 0.5)
    left, right = first_right + 0.02 * first_bottom, zoom * (right + 0.5)
    axes.images[1].set_extent((left, left + right, first_bottom, -0.5))
    _fit_to(figure, axes)
    ends = zoom * (matches.second_xy.numpy(force=True) + 0.5) + [left, -0.5]
    lines = np.stack([matches.first_xy.numpy(force=True), ends], 1)
    colours = colormaps["hsv"](np.arange(len(lines)) * 0.618 % 1)
    axes.add_collection(LineCollection(list(lines), colors=colours, linewidths=0.5), autolim=False)
    return figure


def plot_instances(instances: Instances, scene: ImageLike) -> Figure:
    """A parallelogram around each object, and a small square on each keypoint that was used."""
    figure, axes = _picture(scene, f"{len(instances)} found" if len(instances) else "not found")
    labels = list(dict.fromkeys(instances.names))
    for found in instances:
        colour = colormaps["hsv"]((0.16 + 0.382 * labels.index(found.label)) % 1)
        corners = found.corners.numpy(force=True)
        axes.add_patch(Polygon(corners, fill=False, edgecolor=colour, linewidth=2))
        _outline(axes, found.keypoints, SQUARE, colour)
        x, y = corners[corners[:, 1].argmin()]
        (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
        axes.text(
            np.clip(x, left, right),
            np.clip(y, top, bottom),
            f"{found.label} ({found.matches})",
            color=colour,
            horizontalalignment="left" if x < (left + right) / 2 else "right",
            verticalalignment="top",
            bbox={"facecolor": "black", "alpha": 0.7, "linewidth": 0, "pad": 2},
            **as_text(found.label),
            in_layout=False,
        )
    return figure


def plot_vocabulary(words: VisualWords) -> Figure:
    """Each word as a grey patch, or as 4 x 4 stars with an arm for each gradient direction."""
    size, vocabulary = words.sift.patch_size, words.vocabulary.cpu()
    pictures = vocabulary.view(-1, size, size) if size else _stars(vocabulary)
    shape = tuple(pictures.shape[1:])
    return plot_templates(pictures.flatten(1), words.kmeans.labels.cpu(), shape)


def _stars(descriptors: Tensor) -> Tensor:
    """(N, 128) descriptors as (N, side, side) pictures."""
    angles = torch.arange(DIRECTIONS, device="cpu")[:, None] * (-math.tau / DIRECTIONS)
    x, y, _ = patch_points(STAR_SIZE, angles.device)
    along, across = x * angles.cos() + y * angles.sin(), y * angles.cos() - x * angles.sin()
    arms = ((along > 0.1) & (along < 0.9) & (across.abs() < 0.1)).float()
    brightness = descriptors.relu() / descriptors.amax(1, keepdim=True).clamp(min=1e-12)
    cells = brightness.view(-1, CELLS, CELLS, DIRECTIONS) @ arms
    return cells.unflatten(3, (STAR_SIZE, STAR_SIZE)).transpose(2, 3).flatten(3).flatten(1, 2)


def _picture(image: ImageLike, title: str = "") -> tuple[Figure, Axes]:
    figure = new_figure(SIDE, SIDE)
    axes = figure.add_subplot()
    show_image(axes, image, title)
    _fit_to(figure, axes)
    return figure, axes


def _fit_to(figure: Figure, axes: Axes) -> None:
    """Gives the figure the shape of the axes' limits, and keeps those whatever is drawn later."""
    left, _, bottom, _ = axes.images[0].get_extent()
    right = axes.images[-1].get_extent()[1]
    axes.set(xlim=(left, right), ylim=(bottom, -0.5))
    sides = np.array([right - left, bottom + 0.5])
    figure.set_size_inches(*np.maximum(2, SIDE * sides / sides.max() + [0, 0.3]))


def _outline(
    axes: Axes, keypoints: Keypoints, path: list[tuple[float, float]], colour: ColorType
) -> None:
    """Draws a path, given in the keypoints' own coordinates, at each keypoint."""
    columns = keypoints.numpy()
    lines = columns["xy"][:, None] + DRAWN_RADIUS * np.array(path) @ columns["axes"].swapaxes(1, 2)
    axes.add_collection(LineCollection(list(lines), colors=[colour], linewidths=0.6), autolim=False)
