"""A report as one HTML page that needs no other file and runs no script."""

import base64
import io
from importlib.resources import files
from typing import TYPE_CHECKING

import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

if TYPE_CHECKING:
    from gpuvis.evaluation.report import Report

FIGURE_DPI = 110
MOST_LISTED = 200  # skipped images; metrics.json has them all


def render(report: "Report") -> str:
    """The page's text."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"embedded": _embedded, "percent": "{:.1%}".format}
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    return template.render(report=report, metrics=report.metrics(), most_listed=MOST_LISTED)


def _embedded(picture: Figure | np.ndarray) -> str:
    """A figure or uint8 pixels as the address of an image."""
    if isinstance(picture, Figure):
        raw = io.BytesIO()
        picture.savefig(raw, format="png", dpi=FIGURE_DPI, pil_kwargs={"compress_level": 0})
        image: Image.Image = Image.open(raw)
    else:
        image = Image.fromarray(picture)
    packed = io.BytesIO()
    image.save(packed, "webp", quality=90, method=2)
    return "data:image/webp;base64," + base64.b64encode(packed.getvalue()).decode()
