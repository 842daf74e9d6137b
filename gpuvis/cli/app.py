"""The `gpuvis` command: its subcommands, and what becomes of an error."""

import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from gpuvis.cli.categorize import categorize
from gpuvis.cli.console import FAILED, say
from gpuvis.cli.demo import demo
from gpuvis.cli.detect import detect
from gpuvis.cli.edit import relabel, remove
from gpuvis.cli.evaluate import evaluate
from gpuvis.cli.explain import explain
from gpuvis.cli.find import find
from gpuvis.cli.fit import fit
from gpuvis.cli.inspect import inspect
from gpuvis.cli.suggest import suggest
from gpuvis.errors import GpuvisError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
COMMANDS = (
    demo,
    suggest,
    fit,
    inspect,
    remove,
    relabel,
    categorize,
    detect,
    explain,
    evaluate,
    find,
)
for command in COMMANDS:
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gpuvis {version('gpuvis')}")
        raise typer.Exit


@app.callback()
def _gpuvis(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Categorize objects from one example each, and see which parts matched.

    Exit status: 0 all done, 1 done but some files were unreadable, 2 failed, 130 interrupted.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command and exits with its status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where, **more: say(f"warning: {message}")
            typer.main.get_command(app).main(arguments, prog_name="gpuvis")
    except GpuvisError as error:
        say(f"error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        say(f"error: {place}{error.strerror or error}")
    except Exception as error:  # Python's own status, 1, would tell a script that the work was done
        from gpuvis.core.device import is_out_of_memory

        if is_out_of_memory(error):
            say("error: out of memory; free some, or use another device or smaller images")
        else:
            traceback.print_exc()
    sys.exit(FAILED)
