"""Keeping `-o` off the files that a model and a figure are made from."""

from collections.abc import Iterable, Iterator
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


def check_model_output(output: Path) -> None:
    """Refuses a model file that cannot be written, or that would replace an image."""
    from gpuvis.io.atomic import check_writable
    from gpuvis.io.image_file import is_image

    check_writable(output)
    if is_image(output):  # as after `-o prototypes/*`
        raise GpuvisError(f"{output}: is an image; write the model to another file")


def check_figure_output(output: Path, inputs: Iterable[Path | None]) -> None:
    """Refuses a figure that cannot be written, or would replace an input or any other picture.

    A model knows neither its prototypes' masks nor the folder that their names are relative to.
    """
    from gpuvis.io.atomic import check_not_input, check_writable
    from gpuvis.io.image_file import is_image, opened

    if output.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise GpuvisError(f"{output}: name a figure that ends in .png, .pdf or .svg")
    check_writable(output)
    check_not_input([output], inputs)
    if is_image(output):
        with opened(output) as image:
            is_figure = "matplotlib" in str(image.info.get("Software")).lower()
        if not is_figure:
            raise GpuvisError(f"{output}: is an image, not an earlier figure; name another output")
