"""Drawings and crops. A worker encodes them as text, and the process that writes stores them."""

import io
import math
import os
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image
from torch import Tensor

from gpuvis.categorize.detect.objects import Objects
from gpuvis.errors import GpuvisError
from gpuvis.io.atomic import replacing
from gpuvis.io.decode import Picture
from gpuvis.io.ledger import LONGEST_STEM, Ledger
from gpuvis.io.pixels import as_float
from gpuvis.io.tables import Row

CROP_MARGIN = 0.08  # of a box's longer side, so that the surface around the object shows
DRAWING_QUALITY = 90  # of JPEG


def as_png(pixels: Tensor) -> bytes:
    """(C, H, W) decoded pixels as a PNG file."""
    values = as_float(pixels).mul(255).round().byte().permute(1, 2, 0).squeeze(2)
    content = io.BytesIO()
    Image.fromarray(values.numpy(force=True)).save(content, "png", compress_level=1)
    return content.getvalue()


def encoded_crop(picture: Picture, box: Sequence[float]) -> str:
    """A PNG of the part of a whole picture around a box x0, y0, x1, y1."""
    margin = CROP_MARGIN * max(box[2] - box[0], box[3] - box[1])
    spans = []
    for axis, length in ((1, picture.pixels.shape[1]), (0, picture.pixels.shape[2])):
        scale = length / picture.box[2 + axis]
        start = min(max(int((box[axis] + 0.5 - margin) * scale), 0), length - 1)
        spans.append(
            slice(start, max(math.ceil((box[2 + axis] + 0.5 + margin) * scale), start + 1))
        )
    return b64encode(as_png(picture.pixels[:, spans[0], spans[1]])).decode()


def encoded_drawing(picture: Picture, found: Objects) -> str:
    """A JPEG of a picture with its objects' outlines, numbers and labels."""
    from gpuvis.plot.detections import plot_scene

    content = io.BytesIO()
    plot_scene(found, picture).savefig(
        content,
        format="jpg",
        bbox_inches="tight",
        pad_inches=0,
        pil_kwargs={"quality": DRAWING_QUALITY},
    )
    return b64encode(content.getvalue()).decode()


class PictureFolder:
    """Stores pictures below `folder`, and removes those that an earlier run made of the same image.

    It refuses a folder that holds one of the command's `inputs`.
    """

    def __init__(self, folder: Path, inputs: Iterable[str]) -> None:
        real = Path(os.path.realpath(folder))
        for file in inputs:
            if Path(os.path.realpath(file)).is_relative_to(real):
                raise GpuvisError(
                    f"{folder}: holds {file}, an input of this command; name another folder"
                )
        self.folder = folder
        self._ledger = Ledger(folder)

    def start(self) -> None:
        """Makes the folder."""
        self._ledger = Ledger.started(self.folder)

    def clear(self, row: Row) -> None:
        """Removes the earlier pictures of a row's image, unless the user has changed them."""
        for file in self._ledger.own(os.path.realpath(row["path"]), row["page"]):
            self._ledger.remove(file)

    def store(self, row: Row, encoded: str, ending: str, subfolder: str = "") -> str:
        """Writes a picture under the name of the row's image and an `ending`; returns its path."""
        source, page = os.path.realpath(row["path"]), row["page"]
        name = Path(row["path"]).stem[:LONGEST_STEM] + f".page-{page}" * bool(page) + ending
        file = self._ledger.free_name(self.folder / subfolder / name, source)
        with replacing(file) as scratch:
            scratch.write_bytes(b64decode(encoded))
        self._ledger.note(file, source, page)
        return str(file)
