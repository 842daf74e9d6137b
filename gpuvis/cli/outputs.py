"""Keeping `-o` off the files that a model and a figure are made from."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from gpuvis.errors import GpuvisError

if TYPE_CHECKING:
    from gpuvis.categorize import Categorizer


def model_files(path: Path, model: "Categorizer") -> Iterator[Path]:
    """The model file and its prototypes' files, as seen from here and from the model's folder."""
    yield path
    for name in filter(None, model.names):
        yield from {Path(name), path.parent / name}


def check_not_a_picture(output: Path) -> None:
    """Refuses to replace an image other than an earlier figure.

    A model knows neither its prototypes' masks nor the folder that their names are relative to.
    """
    from gpuvis.io.image_file import is_image, opened

    if is_image(output):
        with opened(output) as image:
            is_figure = "matplotlib" in str(image.info.get("Software")).lower()
        if not is_figure:
            raise GpuvisError(f"{output}: is an image, not an earlier figure; name another output")
