"""`gpuvis categorize`."""

import os
import sys
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from gpuvis.cli.console import FAILED, SOME_UNREADABLE, counted, progress, say
from gpuvis.cli.loading import load_categorizer
from gpuvis.cli.options import BatchSize, Device, Masks, MinScore, ModelFile
from gpuvis.cli.outputs import model_files
from gpuvis.errors import GpuvisError

if TYPE_CHECKING:
    from gpuvis.batch import Summary

LABELS_SHOWN = 12


def categorize(
    model: ModelFile,
    images: Annotated[
        list[Path] | None,
        Argument(metavar="IMAGES", help="Files, and folders to search.", readable=False),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FILE", help="A .csv or .jsonl table. Default: print CSV."
        ),
    ] = None,
    path_list: Annotated[
        Path | None,
        Option("--list", metavar="FILE", help="More images, a path to a line; - reads stdin."),
    ] = None,
    masks: Masks = None,
    min_score: MinScore = None,
    into: Annotated[
        Path | None,
        Option(metavar="DIR", help="Also link each image into DIR/<label>/."),
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Keep the table's rows for files that have not changed.")
    ] = False,
    propagate: Annotated[
        bool, Option("--propagate", help="Use the likeness among the images too.")
    ] = False,
    ray: Annotated[
        bool, Option("--ray", help="Use all GPUs, or the cluster at RAY_ADDRESS, through Ray.")
    ] = False,
    batch_size: BatchSize = None,
    device: Device = None,
) -> None:
    """Label images, and write a table with a row for each."""
    if not images and not path_list:
        raise GpuvisError("name image files or folders after the model, or give --list")
    from gpuvis.batch import categorize_files
    from gpuvis.io.atomic import check_not_input
    from gpuvis.io.path_list import read_path_list

    categorizer = load_categorizer(model, "cpu" if ray else device)
    listed = 0 if str(path_list) == "-" else path_list
    check_not_input([output] if output else [], chain([listed], model_files(model, categorizer)))
    inputs = [*(images or []), *(read_path_list(path_list) if path_list else [])]
    try:
        with progress(prints=output is None) as report:
            summary = categorize_files(
                categorizer,
                inputs,
                output,
                masks=masks,
                into=into,
                resume=resume,
                propagate=propagate,
                min_score=min_score,
                batch_size=batch_size,
                ray=ray,
                ray_device=device,
                progress=report,
            )
    except KeyboardInterrupt:
        resumable = output and not propagate
        say("interrupted" + ("; the same command with --resume goes on" if resumable else ""))
        raise
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise Exit(FAILED) from None
    _report(summary)
    if output:
        say(f"Wrote {output}")
    if summary.unreadable:
        raise Exit(SOME_UNREADABLE)


def _report(summary: "Summary") -> None:
    counts = [f"{label or '(no label)'} {n:,}" for label, n in summary.labels.items()]
    shown = ", ".join(counts[:LABELS_SHOWN] + ["..."] * (len(counts) > LABELS_SHOWN))
    say(f"Categorized {counted(sum(summary.labels.values()), 'image')}: {shown or 'none'}")
    if summary.resumed:
        say(f"Kept {counted(summary.resumed, 'row')} of the earlier run")
    if summary.passed_over:
        say(f"Passed over {counted(summary.passed_over, 'file')} as not images")
    if summary.mask_files:
        say(f"Took {counted(summary.mask_files, 'file')} for masks, not images")
    if summary.linked_elsewhere:
        images = counted(summary.linked_elsewhere, "image")
        say(f"Left the older links of {images} under other labels")
    if summary.unreadable:
        say(f"Could not read {counted(summary.unreadable, 'file')}; see the column 'error':")
        for error in summary.errors:
            say(f"  {error}")
