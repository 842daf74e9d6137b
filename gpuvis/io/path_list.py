"""A text file that names images, one to a line."""

import csv
import os
import re
from pathlib import Path

from gpuvis.errors import GpuvisError

UNDECODED = re.compile("[\udc80-\udcff]")  # the bytes that `surrogateescape` has kept
PADDING = " \t\xa0,;"  # blanks, and a spreadsheet's empty cells


def read_path_list(path: Path) -> list[Path]:
    """The paths in a UTF-8 file, or in standard input for "-". Empty lines and cells name none."""
    source = 0 if str(path) == "-" else path
    with open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=source != 0) as file:
        lines = file.read().split("\n")
    paths = []
    for number, line in enumerate(lines, 1):
        if os.path.lexists(line):  # as `find` prints it, whatever its name holds
            paths.append(Path(line))
        elif "\0" in line or UNDECODED.search(line):
            raise GpuvisError(
                f"{path}: line {number} is not UTF-8 text; save the list as UTF-8, a path to a line"
            )
        elif cell := _cell(line):
            paths.append(Path(cell))
    return paths


def _cell(line: str) -> str:
    """A line without the blanks, quotes and empty cells that people and spreadsheets add."""
    cell = line.strip(PADDING)
    if not cell.startswith('"'):
        return cell
    cells = next(csv.reader([cell]))
    return ",".join(cells).strip(PADDING + '"')
