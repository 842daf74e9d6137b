"""Pictures of a categorizer's result."""

import math

from gpuvis.categorize.result import Result
from gpuvis.core.images import Images, ImagesLike
from gpuvis.errors import GpuvisError
from gpuvis.plot.figure import NotebookFigure, new_figure, show_image
from gpuvis.plot.text import as_text

MOST_IMAGES = 24
MOST_CATEGORIES = 40
COLUMNS = 8


def plot_result(result: Result, images: "ImagesLike | None" = None) -> NotebookFigure:
    """The first images with their labels, or without `images` the table of their scores."""
    if images is None:
        return _score_table(result)
    images = Images(images)
    if len(images) != len(result):
        raise GpuvisError(f"{len(images)} images for {len(result)} results; pass the same images")
    count = min(len(result), MOST_IMAGES)
    rows, columns = max(1, math.ceil(count / COLUMNS)), max(1, min(count, COLUMNS))
    figure = new_figure(1.5 * columns, 1.7 * rows)
    for at, score in enumerate(result.score[:count].tolist()):
        title = f"{result.labels[at] or 'no label'}  {score:.2f}"
        show_image(figure.add_subplot(rows, columns, at + 1), images.read(at, 256), title)
    return figure


def _score_table(result: Result) -> NotebookFigure:
    scores = result.scores[: 2 * MOST_IMAGES].cpu()
    shown = scores.square().sum(0).argsort(descending=True)[:MOST_CATEGORIES].sort().values
    figure = new_figure(3 + 0.2 * len(scores), 1.2 + 0.22 * len(shown))
    axes = figure.add_subplot()
    cells = axes.imshow(scores[:, shown].T.numpy(), vmin=0, vmax=1, aspect="auto")
    labelled = [at for at in range(len(scores)) if result.labels[at] is not None]
    axes.plot(labelled, scores[labelled][:, shown].argmax(1).numpy(), "w.")
    names = [result.categories[at] for at in shown]
    axes.set_yticks(range(len(shown)), names, **as_text(*names))
    axes.locator_params("x", integer=True)
    axes.set_xlabel("image" + f" (the first of {len(result):,})" * (len(scores) < len(result)))
    figure.colorbar(cells, label="score")
    return figure
