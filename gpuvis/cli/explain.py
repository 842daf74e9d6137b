"""`gpuvis explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpuvis.cli.console import say
from gpuvis.cli.loading import load_categorizer
from gpuvis.cli.options import Device, Masks, ModelFile
from gpuvis.cli.outputs import check_not_a_picture, model_files
from gpuvis.errors import GpuvisError


def explain(
    model: ModelFile,
    image: Annotated[Path, Argument(metavar="IMAGE", help="An image file.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The figure: .png, .pdf or .svg.")
    ] = Path("why.png"),
    label: Annotated[
        str | None, Option(metavar="NAME", help="Compare with this category instead of the best.")
    ] = None,
    masks: Masks = None,
    device: Device = None,
) -> None:
    """Draw which parts of an image matched its prototype."""
    if output.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise GpuvisError(f"{output}: name a figure that ends in .png, .pdf or .svg")
    from gpuvis.io.atomic import check_not_input, check_writable
    from gpuvis.io.find import find_masks

    check_writable(output)
    categorizer, mask = load_categorizer(model, device), find_masks([image], masks)[0]
    check_not_input([output], [image, mask, *model_files(model, categorizer)])
    check_not_a_picture(output)
    categorizer.explain(image, mask, label).save(output)
    say(f"Wrote {output}")
