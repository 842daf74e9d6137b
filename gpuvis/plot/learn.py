"""Learned rows as patches: templates, principal components and filters."""

import math
from collections.abc import Sequence

import torch
from matplotlib.figure import Figure, FigureBase
from torch import Tensor

from gpuvis.errors import GpuvisError
from gpuvis.plot.figure import new_figure

MAX_PATCHES = 64
CELL = 0.9  # inches for each patch


def _grid(count: int) -> tuple[int, int]:
    """Rows and columns for this many patches."""
    columns = max(1, min(count, 8))
    return max(1, math.ceil(min(count, MAX_PATCHES) / columns)), columns


def _one_problem(rows: Tensor) -> Tensor:
    if rows.ndim != 2:
        raise GpuvisError(
            "a figure shows one problem; draw one of a batch with gpuvis.plot.learn.plot_filters"
        )
    return rows.detach().float().cpu()


def _draw_patches(
    figure: FigureBase, rows: Tensor, shape: Sequence[int] | None, titles: Sequence[str]
) -> None:
    """Draws (K, D) rows as patches, or as curves if `shape` is (D,) or D is not square."""
    width = rows.shape[1]
    side = math.isqrt(width)
    shape = tuple(shape or ((side, side) if side**2 == width else (width,)))
    if math.prod(shape) != width or shape[:-2] not in ((), (1,), (3,)):
        raise GpuvisError(f"rows of {width} values are no {shape} patches; give their (C, h, w)")
    signed = bool((rows < 0).any())
    for number, (row, title) in enumerate(zip(rows[:MAX_PATCHES], titles, strict=False)):
        axes = figure.add_subplot(*_grid(len(rows)), number + 1, xticks=[], yticks=[])
        axes.set_title(title, fontsize=8, pad=2)
        if len(shape) == 1:
            axes.plot(row.numpy(), linewidth=1, drawstyle="steps-mid")
            continue
        # Signed patches have 0 at mid grey, each at its own contrast; the others share a scale.
        shown = 0.5 + row / (2 * row.abs().max() + 1e-30) if signed else row / (rows.max() + 1e-30)
        patch = shown.clamp(0, 1).view(-1, *shape[-2:]).expand(3, -1, -1)
        axes.imshow(patch.permute(1, 2, 0).numpy(), interpolation="nearest")


def plot_filters(
    rows: Tensor, shape: Sequence[int] | None = None, titles: Sequence[str] | None = None
) -> Figure:
    """The first 64 of (K, D) rows as (h, w) or (C, h, w) patches; square and grey by default."""
    rows = _one_problem(rows)
    down, across = _grid(len(rows))
    figure = new_figure(CELL * across, 1.15 * CELL * down)
    _draw_patches(figure, rows, shape, titles or [str(number) for number in range(len(rows))])
    return figure


def plot_templates(centers: Tensor, labels: Tensor, shape: Sequence[int] | None = None) -> Figure:
    """(K, D) centres with the number of (N,) labels that each has, the largest cluster first."""
    centers = _one_problem(centers)
    sizes, order = labels.cpu().bincount(minlength=len(centers)).sort(descending=True, stable=True)
    titles = [f"{k} (n={size:,})" for k, size in zip(order.tolist(), sizes.tolist(), strict=True)]
    return plot_filters(centers[order], shape, titles)


def plot_components(
    components: Tensor, shares: Tensor, shape: Sequence[int] | None = None
) -> Figure:
    """(K, D) components with their (K,) shares of the variance, and the sum of those."""
    components, shares = _one_problem(components), shares.cpu()
    down, across = _grid(len(components))
    figure = new_figure(CELL * across + 3, max(1.15 * CELL * down, 2.2))
    halves = figure.add_gridspec(1, 2, width_ratios=(CELL * across, 3))
    patches, curve = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    _draw_patches(patches, components, shape, [f"{share:.1%}" for share in shares.tolist()])
    axes = curve.add_subplot(xlabel="components", ylabel="variance explained, %", ylim=(0, 102))
    axes.plot(torch.arange(1, len(shares) + 1).numpy(), 100 * shares.cumsum(0).numpy(), ".-")
    axes.locator_params("x", integer=True)
    return figure
