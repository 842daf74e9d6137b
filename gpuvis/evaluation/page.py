"""A report as one HTML page that needs no other file and runs no script."""

import base64
import io
import warnings
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

FIGURE_DPI = 110
MOST_LISTED = 200  # skipped images; metrics.json has them all


def render(template: str, report: object, metrics: dict[str, Any]) -> str:
    """The page's text, from one of `templates/`."""
    environment = Environment(
        loader=PackageLoader("gpuvis.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"embedded": _embedded, "vector": _vector, "percent": "{:.1%}".format}
    page = environment.get_template(template)
    with warnings.catch_warnings():
        # The browser draws labels with its own fonts, which cover more scripts than matplotlib's.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        return page.render(report=report, metrics=metrics, most_listed=MOST_LISTED)


def _vector(figure: Figure) -> str:
    """A figure as the address of an SVG image whose text is still text."""
    packed = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(packed, format="svg")
    return _address("svg+xml", packed)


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
    return _address("webp", packed)


def _address(kind: str, packed: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(packed.getvalue()).decode()}"
