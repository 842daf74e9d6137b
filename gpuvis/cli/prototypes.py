"""What the commands say about a model's prototypes."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from gpuvis.cli.console import counted, say, say_list
from gpuvis.io.spelling import similar_spellings

if TYPE_CHECKING:
    from gpuvis.categorize import Categorizer
    from gpuvis.categorize.network import Lookalike


def described(model: "Categorizer", rows: Iterable[int]) -> list[str]:
    """The number, label and file of each of these prototypes."""
    labels, names = model.labels, model.names
    return [f"#{row} {labels[row]}" + f" ({names[row]})" * bool(names[row]) for row in rows]


def size_of(model: "Categorizer") -> str:
    """How many prototypes and categories a model has."""
    prototypes = counted(len(model.labels), "prototype")
    return f"{prototypes} of {counted(len(model.categories), 'category')}"


def save_model(model: "Categorizer", output: Path) -> None:
    """Writes a model, and says so."""
    model.save(output)
    say(f"Wrote {output}: {size_of(model)}")


def unmasked(model: "Categorizer") -> tuple[str, list[str]]:
    """A heading, and the prototypes without a mask."""
    lines = described(model, (row for row, masked in enumerate(model.masked) if not masked))
    return (
        f"No mask for {counted(len(lines), 'prototype')}, whose background will match too:",
        lines,
    )


def lookalikes(model: "Categorizer", pairs: list["Lookalike"]) -> tuple[str, list[str]]:
    """A heading, and a line for each pair."""
    each = described(model, range(len(model.labels)))
    lines = [
        f"{each[pair.first]} and {each[pair.second]}: score {pair.score:.2f}" for pair in pairs
    ]
    return f"{counted(len(pairs), 'pair')} of prototypes can hardly be told apart:", lines


def warn_of_spellings(model: "Categorizer") -> None:
    """Names the labels that may be meant as one."""
    pairs = similar_spellings(model.categories)
    # Two Unicode forms look the same, so they are spelled out.
    lines = [f"{a!r} and {b!r}" if (a + b).isascii() else f"{a!a} and {b!a}" for a, b in pairs]
    if pairs:
        first, second = map(shlex.quote, pairs[0])
        merge = f"gpuvis relabel MODEL {first} --to {second}"
        say_list(f"warning: these labels are spelt almost alike; `{merge}` merges two:", lines)
