"""What the commands that stream images into a table share."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Exit

from gpuvis.cli.console import FAILED, SOME_UNREADABLE, counted, cut_short, progress, say
from gpuvis.cli.outputs import model_files
from gpuvis.errors import GpuvisError

if TYPE_CHECKING:
    from gpuvis.batch import Summary
    from gpuvis.categorize import Categorizer


def named_images(images: list[Path] | None, path_list: Path | None) -> list[Path | str]:
    """The files and folders of the arguments and of `--list`."""
    if not images and not path_list:
        raise GpuvisError("name image files or folders, or give --list")
    from gpuvis.io.path_list import read_path_list

    return [*(images or []), *(read_path_list(path_list) if path_list else [])]


def check_table_output(
    output: Path | None, path_list: Path | None, file: Path, model: "Categorizer"
) -> None:
    """Refuses a table that would replace the list, the model's `file` or a prototype."""
    from gpuvis.io.atomic import check_not_input

    listed = 0 if str(path_list) == "-" else path_list
    check_not_input([output] if output else [], chain([listed], model_files(file, model)))


@contextmanager
def streaming(output: Path | None, resumable: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Yields the function that shows progress, and says how to go on after an interruption."""
    try:
        with progress(prints=output is None) as report:
            yield report
    except KeyboardInterrupt:
        say("interrupted" + "; the same command with --resume goes on" * bool(output and resumable))
        raise
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise Exit(FAILED) from None


def label_counts(summary: "Summary", most: int) -> list[str]:
    """The commonest labels, each with its count."""
    return cut_short(
        [f"{label or '(no label)'} {n:,}" for label, n in summary.labels.items()], most
    )


def conclude(summary: "Summary", *outputs: Path | None) -> None:
    """Says what became of the other files and what was written. Exits if some were unreadable."""
    if summary.resumed:
        say(f"Kept the earlier run's rows for {counted(summary.resumed, 'image')}")
    if summary.passed_over:
        say(f"Passed over {counted(summary.passed_over, 'file')} as not images")
    if summary.mask_files:
        say(f"Took {counted(summary.mask_files, 'file')} for masks, not images")
    if summary.unreadable:
        say(f"Could not read {counted(summary.unreadable, 'file')}; see the column 'error':")
        for error in summary.errors:
            say(f"  {error}")
    if any(outputs):
        say(f"Wrote {', '.join(str(output) for output in outputs if output)}")
    if summary.unreadable:
        raise Exit(SOME_UNREADABLE)
