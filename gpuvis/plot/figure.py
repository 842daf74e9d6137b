"""Figures that need no pyplot, touch no global state and show themselves in a notebook."""

import io

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpuvis.io.decode import ImageLike, read_picture
from gpuvis.io.pixels import as_float
from gpuvis.plot.text import as_text

MAX_SIDE = 1600  # pixels; larger images are drawn reduced


class NotebookFigure(Figure):
    """A matplotlib figure that a notebook displays as a cell's value."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def new_figure(width: float, height: float) -> NotebookFigure:
    """An empty figure of this size in inches."""
    return NotebookFigure(figsize=(width, height), layout="constrained")


def show_image(axes: Axes, image: ImageLike, title: str = "") -> None:
    """Draws an image so that the axes' coordinates are the upright original's (x, y)."""
    picture = read_picture(image, max_side=MAX_SIDE)
    pixels = as_float(picture.pixels).cpu().clamp(0, 1)
    if len(pixels) < 3:
        pixels = torch.cat([pixels[:1].expand(3, -1, -1), pixels[1:]])
    left, top, width, height = picture.box
    extent = (left - 0.5, left + width - 0.5, top + height - 0.5, top - 0.5)
    axes.imshow(pixels.permute(1, 2, 0).numpy(), extent=extent)
    axes.set_axis_off()
    axes.set_title(title, fontsize=10, **as_text(title))
