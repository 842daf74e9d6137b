"""`gpuvis remove` and `gpuvis relabel`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gpuvis.cli.console import counted, say, say_list
from gpuvis.cli.loading import load_categorizer
from gpuvis.cli.options import Device, ModelFile
from gpuvis.cli.outputs import check_model_output
from gpuvis.cli.prototypes import described, save_model, warn_of_spellings
from gpuvis.errors import GpuvisError

if TYPE_CHECKING:
    from gpuvis.categorize import Categorizer

Which = Annotated[
    list[str] | None, Argument(metavar="WHICH", help="Labels, or the files of prototypes.")
]
Numbers = Annotated[
    list[int] | None,
    Option("--number", "-n", metavar="N", help="A prototype's number in `gpuvis inspect`."),
]
Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", help="The model file to write. Default: MODEL."),
]


def remove(
    model: ModelFile,
    which: Which = None,
    numbers: Numbers = None,
    output: Output = None,
    device: Device = None,
) -> None:
    """Take prototypes out of a model."""
    check_model_output(output or model)
    categorizer = load_categorizer(model, device)
    rows = _chosen(categorizer, which or [], numbers or [])
    if len(rows) == len(categorizer.labels):
        raise GpuvisError("that would remove every prototype; make a new model with `gpuvis fit`")
    gone = described(categorizer, rows)
    categorizer.remove(*rows)
    say_list(f"Removed {counted(len(rows), 'prototype')}; the later ones have new numbers:", gone)
    save_model(categorizer, output or model)
    say("Deleted no image file; `gpuvis fit` of their folder would bring them back")


def relabel(
    model: ModelFile,
    label: Annotated[
        str, Option("--to", metavar="LABEL", help="The new label, or an existing one.")
    ],
    which: Which = None,
    numbers: Numbers = None,
    output: Output = None,
    device: Device = None,
) -> None:
    """Give prototypes another label."""
    check_model_output(output or model)
    categorizer = load_categorizer(model, device)
    rows = _chosen(categorizer, which or [], numbers or [])
    before = described(categorizer, rows)
    for wanted in _whole_labels_first(categorizer, rows):
        categorizer.relabel(wanted, label)
    say_list(f"Gave the label {label} to {counted(len(rows), 'prototype')}:", before)
    save_model(categorizer, output or model)
    warn_of_spellings(categorizer)


def _chosen(model: "Categorizer", which: list[str], numbers: list[int]) -> list[int]:
    """The numbers of the prototypes. An argument is never a number, since labels often are."""
    if not which and not numbers:
        raise GpuvisError("name a label or a prototype's file after the model, or give --number")
    for word in which:
        if word.isdecimal() and word not in model.categories:
            raise GpuvisError(f"no prototype has the label {word!r}; for a number, use -n {word}")
    return [row for row, chosen in enumerate(model.prototypes.select([*which, *numbers])) if chosen]


def _whole_labels_first(model: "Categorizer", rows: list[int]) -> list[str | int]:
    """The same prototypes in few terms, since the model learns again after each."""
    labels, chosen = model.labels, set(rows)
    partly = {label for row, label in enumerate(labels) if row not in chosen}
    return [*sorted(set(labels) - partly), *(row for row in rows if labels[row] in partly)]
