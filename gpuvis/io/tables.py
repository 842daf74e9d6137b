"""Result tables: rows of plain values as CSV or JSON Lines, chosen by the file's ending."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from gpuvis.errors import GpuvisError
from gpuvis.io.atomic import check_writable, is_stream, replacing

type Row = dict[str, Any]

FORMULA = re.compile(r"(?![+-][\d.]+$)[=+\-@\t\r]")  # what a spreadsheet would evaluate


class TableFormat:
    """Turns rows into the bytes of the table at `path`, and back.

    Raises `GpuvisError` for a path that cannot be written or is neither .csv nor .jsonl. A stream
    such as /dev/stdout gets CSV.
    """

    def __init__(self, path: str | PathLike[str], columns: Sequence[str]) -> None:
        check_writable(path)
        ending = Path(path).suffix.lower()
        if ending not in (".csv", ".jsonl") and not is_stream(path):
            raise GpuvisError(f"{path}: name a table that ends in .csv or .jsonl")
        self.columns = list(columns)
        self.is_csv = ending != ".jsonl"

    def header(self) -> bytes:
        """What comes before the first row."""
        return self.encode([{name: name for name in self.columns}]) if self.is_csv else b""

    def encode(self, rows: Iterable[Mapping[str, Any]]) -> bytes:
        """Whole lines of UTF-8. A column that a row lacks is empty in CSV and null in JSON."""
        text = io.StringIO()
        if self.is_csv:
            cells = ([_as_text(row.get(name)) for name in self.columns] for row in rows)
            csv.writer(text).writerows(cells)
        else:
            for row in rows:
                ordered = {name: row.get(name) for name in self.columns}
                print(json.dumps(ordered, ensure_ascii=False), file=text)
        return text.getvalue().encode(errors="backslashreplace")  # file names may not be UTF-8

    def read(self, path: Path, least_columns: int | None = None) -> Iterator[Row]:
        """The rows of a table that was written, less a last one that was cut short.

        Numbers come back as text from CSV. With `least_columns`, the table may be an earlier
        release's, which has only so many of the first columns, or more.
        """
        least = least_columns or len(self.columns)
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            lines = (line for line in file if line.endswith(("\n", "\r")))
            try:
                start = self.columns[0] if self.is_csv else f'{{"{self.columns[0]}"'
                if not start.startswith(
                    file.read(len(start)).lstrip('"')
                ):  # even if it has no whole row
                    raise ValueError("other columns")
                file.seek(0)
                for row in csv.DictReader(lines) if self.is_csv else map(json.loads, lines):
                    if list(row) != self.columns[: max(len(row), least)]:
                        raise ValueError("other columns")
                    if not self.is_csv:
                        yield row
                    elif None not in row.values():
                        yield {name: _from_text(cell) for name, cell in row.items()}
            except (ValueError, TypeError, csv.Error) as error:
                raise GpuvisError(
                    f"{path}: is not a table as gpuvis wrote it, with the columns "
                    f"{','.join(self.columns)}; write a new one"
                ) from error


def _as_text(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value


def _from_text(cell: str) -> str | None:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell, 1) else cell or None


def write_table(
    path: str | PathLike[str], rows: Iterable[Mapping[str, Any]], columns: Sequence[str]
) -> None:
    """Writes a whole table atomically."""
    table = TableFormat(path, columns)
    with replacing(path) as scratch:
        scratch.write_bytes(table.header() + table.encode(rows))
