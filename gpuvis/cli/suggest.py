"""`gpuvis suggest`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from gpuvis.cli.console import SOME_UNREADABLE, counted, progress, say, say_list
from gpuvis.cli.jobs import named_images
from gpuvis.cli.loading import chosen_device, load_categorizer
from gpuvis.cli.options import Device, ImageFiles, Masks, PathList
from gpuvis.io.label_folders import UNNAMED


def suggest(
    images: ImageFiles = None,
    count: Annotated[
        int, Option("--count", "-n", min=1, metavar="N", help="How many images to pick.")
    ] = 20,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help=f"Gets copies, in DIR/{UNNAMED}/.")
    ] = Path("to-label"),
    model: Annotated[
        Path | None,
        Option("--model", metavar="MODEL", help="Pick what this model's prototypes do not cover."),
    ] = None,
    path_list: PathList = None,
    masks: Masks = None,
    device: Device = None,
) -> None:
    """Pick the images that are most worth labelling."""
    inputs = named_images(images, path_list)
    from gpuvis.batch import suggest_files
    from gpuvis.categorize import Categorizer

    chooser = load_categorizer(model, device) if model else Categorizer().to(chosen_device(device))
    with progress("images read") as report:

        def report_reading(done: int, total: int) -> None:
            report(done, total)
            if done == total:
                say(f"Comparing {counted(total, 'image')} with each other")

        made = suggest_files(chooser, inputs, count, output, masks=masks, progress=report_reading)
    say_list(f"Skipped {counted(len(made.errors), 'file')} that cannot be read:", made.errors)
    say(f"Copied {len(made.copies):,} of {counted(made.images, 'image')} to {output / UNNAMED}")
    command = ["gpuvis", "fit", str(output), *(["--add-to", str(model)] if model else [])]
    say(f"Move each into a folder {output / '<label>'}, then run: {shlex.join(command)}")
    if made.errors:
        raise Exit(SOME_UNREADABLE)
