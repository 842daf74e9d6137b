"""The result table while it grows, and picking it up again after an interruption."""

import functools
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gpuvis.batch.coco import check_coco_output, is_coco, read_coco, write_coco
from gpuvis.batch.rows import RowMaker, place
from gpuvis.errors import GpuvisError
from gpuvis.io.atomic import is_stream, replacing
from gpuvis.io.find import Found
from gpuvis.io.tables import Row, TableFormat

type Append = Callable[[Iterable[Row]], None]


class Journal:
    """Rows go to `<output>.partial` as they come, and that file becomes `output` at the end.

    So an older table survives a failure, and a table under its own name is always complete. A
    stream, or standard output for None, gets the rows directly. A COCO file grows as JSON Lines,
    and is converted at the end.
    """

    def __init__(self, output: str | os.PathLike[str] | None, maker: RowMaker) -> None:
        self.output, self.maker = None if output is None else Path(output), maker
        self.as_coco = maker.can_be_coco and is_coco(output)
        if output is not None and self.as_coco:
            check_coco_output(Path(output))
            output = f"{output}.jsonl"
        self.table = TableFormat(output or "/dev/stdout", maker.columns)
        self.partial: Path | None = None
        if self.output is not None and not is_stream(self.output):
            self.output = self.output.resolve() if self.output.is_symlink() else self.output
            self.partial = self.output.with_name(f"{self.output.name}.partial")

    def finished_rows(self, files: Sequence[Found]) -> dict[Found, list[Row]]:
        """The rows of an earlier run that still hold, by their file.

        They hold if they are complete and have no error, and neither their file, its mask nor a
        setting has changed. No row is dropped unless its file is among `files` or known to be gone.
        """
        if self.partial is None or self.output is None:
            raise GpuvisError("only a table in a file can be resumed; name one with -o")
        source, maker = self.partial if self.partial.exists() else self.output, self.maker
        if not source.exists():
            return {}
        kept: dict[Found, list[Row]] = {}
        by_stamp = {maker.stamp(file): file for file in files if not file.error}
        places = {place(file.path) for file in files}
        given = {os.path.realpath(file.path) for file in files}
        converted = self.as_coco and source == self.output
        for row in read_coco(source) if converted else self.table.read(source, maker.least_columns):
            if row["model"] != maker.fingerprint:
                raise GpuvisError(
                    f"{source}: was made with another model, or another release of gpuvis; resume "
                    "with that one, or start again without --resume"
                )
            if row["error"]:
                continue
            path, made_at = row["path"], str(row["stamp"]).partition("-")[0]
            if file := by_stamp.get(row["stamp"]):
                kept.setdefault(file, []).append(row | {"path": file.path})
            elif made_at in places:
                continue
            elif made_at != place(path):
                raise GpuvisError(
                    f"{source}: would lose its row for {path}, which was made in another working "
                    "folder; resume from that one, or write another table"
                )
            elif not _is_gone(path) and os.path.realpath(path) not in given:
                raise GpuvisError(
                    f"{source}: would lose its row for {path}, which is not among the "
                    "images; give the same images again, or write another table"
                )
        return {file: rows for file, rows in kept.items() if maker.are_complete(rows)}

    @contextmanager
    def appending(self, first_rows: Iterable[Row] = ()) -> Iterator[Append]:
        """Yields a function that adds rows. Nothing changes until `first_rows` are all written."""
        if self.partial is None or self.output is None:
            with _stream(self.output) as stream:
                stream.write(self.table.header())
                yield lambda rows: self._write(stream, rows)
            return
        with replacing(self.partial) as scratch, scratch.open("wb") as file:
            if self.output.exists():
                shutil.copymode(self.output, scratch)
            file.write(self.table.header())
            file.writelines(self.table.encode([row]) for row in first_rows)
        with self.partial.open("ab", buffering=0) as file:
            yield lambda rows: self._write(file, rows)
            os.fsync(file.fileno())
            written = os.fstat(file.fileno())
        if not self.partial.exists() or not os.path.samestat(written, self.partial.stat()):
            raise GpuvisError(f"{self.output}: another run took it over; give each its own table")
        if self.as_coco:
            rows = functools.partial(self.table.read, self.partial)
            write_coco(self.output, rows, self.maker.model.categories)
            self.partial.unlink()
        else:
            self.partial.replace(self.output)

    def _write(self, file: BinaryIO, rows: Iterable[Row]) -> None:
        content = memoryview(self.table.encode(rows))
        try:
            while content:  # a disk that is filling up takes only a part
                content = content[file.write(content) :]
            file.flush()
        except OSError as error:
            if self.partial is None:
                raise
            raise GpuvisError(
                f"{self.partial}: cannot be written: {error.strerror}; make room, then run the "
                "command again with --resume"
            ) from error


def _is_gone(path: str) -> bool:
    """A file in a folder that is locked for now is not gone."""
    try:
        Path(path).lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


@contextmanager
def _stream(path: Path | None) -> Iterator[BinaryIO]:
    if path is None:
        yield sys.stdout.buffer
    else:
        with path.open("ab") as file:
            yield file
