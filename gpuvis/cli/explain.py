"""`gpuvis explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpuvis.cli.console import counted, say
from gpuvis.cli.loading import load_categorizer
from gpuvis.cli.options import Device, Masks, ModelFile
from gpuvis.cli.outputs import check_figure_output, model_files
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
    number: Annotated[
        int | None,
        Option(
            "--object", min=1, metavar="N", help="One object, by its number in `gpuvis detect`."
        ),
    ] = None,
    masks: Masks = None,
    device: Device = None,
) -> None:
    """Draw which parts of an image matched its prototype."""
    from gpuvis.core import Images
    from gpuvis.io.find import find_masks

    categorizer, mask = load_categorizer(model, device), find_masks([image], masks)[0]
    check_figure_output(output, [image, mask, *model_files(model, categorizer)])
    if number is None:
        why = categorizer.explain(image, mask, label)
    else:
        found = categorizer.detect(Images([image], [mask]))[0]
        if number > len(found):
            has = counted(len(found), "object")
            raise GpuvisError(
                f"{image}: shows {has}, so none is number {number}; see `gpuvis detect`"
            )
        why = categorizer.explain(image, mask, label, box=tuple(found.box[number - 1].tolist()))
    why.save(output)
    say(f"Wrote {output}")
