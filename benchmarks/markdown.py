"""Rows of Markdown tables."""

from collections.abc import Iterable, Sequence


def header(cells: Sequence[str]) -> list[str]:
    """The first two lines of a table of numbers."""
    return [row(cells), row(["---"] + ["---:"] * (len(cells) - 1))]


def row(cells: Iterable[str]) -> str:
    """One line."""
    return f"| {' | '.join(cells)} |"
