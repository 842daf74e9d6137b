"""`gpuvis demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gpuvis.cli.console import printable
from gpuvis.cli.loading import chosen_device
from gpuvis.cli.options import Device


def demo(
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="Gets the pictures and results.")
    ] = Path("gpuvis-demo"),
    seed: Annotated[int, Option(min=0, metavar="N", help="Decides the objects.")] = 0,
    device: Device = None,
) -> None:
    """Do the whole job, offline, on pictures that it draws."""
    from gpuvis.evaluation.demo import run_demo

    for line in run_demo(output, seed, chosen_device(device)):
        print(printable(line), flush=True)
