"""From files to rows of the result table. One process and a Ray worker run the same code."""

import hashlib
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeAlias

import torch

from gpuvis.categorize import Categorizer, Result
from gpuvis.core.device import is_out_of_memory
from gpuvis.core.images import Images
from gpuvis.errors import GpuvisError, ImageError
from gpuvis.io.decode import Picture
from gpuvis.io.find import Found
from gpuvis.io.tables import Row
from gpuvis.io.threads import decoding_pool

COLUMNS = (
    *("path", "label", "score", "runner_up", "margin", "prototype"),
    *("model", "stamp", "error", "page"),
)
CPU_BATCH, CUDA_BATCH = 128, 1024  # images
WAIT_SECONDS = 1.0  # a batch of slow files starts with those that are decoded by then
DECIMALS = 4
HASH_DIGITS = 16

Decoded: TypeAlias = tuple[Row, Picture | None]


def batch_length(requested: int | None, device_type: str) -> int:
    """How many images are decoded ahead and categorized in one call."""
    return requested or (CUDA_BATCH if device_type == "cuda" else CPU_BATCH)


class RowMaker:
    """Gives each file exactly one row, in order: with its label, or with an error."""

    def __init__(
        self,
        model: Categorizer,
        batch_size: int | None = None,
        min_score: float | None = None,
        propagate: bool = False,
    ) -> None:
        self.model, self.batch_size = model, batch_size
        self.min_score, self.propagate = min_score, propagate
        self.fingerprint = model.fingerprint[:HASH_DIGITS]

    def stamp(self, file: Found) -> str:
        """The file's `place`, and a hash of all that its row depends on besides the model."""
        facts = [self.min_score, self.propagate, file.page, *map(_version, (file.path, file.mask))]
        return f"{place(file.path)}-{_hash(facts)}"

    def blank_row(self, file: Found) -> Row:
        """The columns that are known before the file is read."""
        stamp = self.stamp(file)
        return {"path": file.path, "page": file.page, "model": self.fingerprint, "stamp": stamp}

    def rows(self, files: Sequence[Found]) -> Generator[list[Row], None, None]:
        """Yields rows batch by batch, while threads decode the next batch."""
        with closing(self._decoded(files)) as batches:
            if not self.propagate:
                for batch in batches:
                    pictures = Images([picture for _, picture in batch if picture is not None])
                    yield self._labelled([row for row, _ in batch], pictures)
                return
            # All the pictures might not fit in memory, so this pass only finds the unreadable.
            rows = [row for batch in batches for row, _ in batch]
        good = [file for file, row in zip(files, rows, strict=True) if "error" not in row]
        yield self._labelled(rows, Images([f.source for f in good], [f.mask_source for f in good]))

    def _batch_length(self) -> int:
        return batch_length(self.batch_size, self.model.device.type)

    def _decoded(self, files: Iterable[Found]) -> Generator[list[Decoded], None, None]:
        waiting: deque[Future[Decoded]] = deque()
        pool = decoding_pool()
        try:
            for file in files:
                waiting.append(pool.submit(self._read, file))
                while len(waiting) >= 2 * self._batch_length():
                    yield _take(waiting, self._batch_length())
            while waiting:
                yield _take(waiting, self._batch_length())
        finally:
            pool.shutdown(cancel_futures=True)

    def _read(self, file: Found) -> Decoded:
        row = self.blank_row(file)
        if file.error:
            return row | {"error": file.error}, None
        try:
            return row, self.model.read(file.source, file.mask_source)
        except ImageError as error:
            return row | {"error": str(error).removeprefix(f"{file.path}: ")}, None

    def _labelled(self, rows: list[Row], images: Images) -> list[Row]:
        """Completes the rows that have no error, for which `images` has one image each."""
        records, names = iter(self._records(images) if len(images) else []), self.model.names
        return [row if "error" in row else _for_table(next(records), names) | row for row in rows]

    def _records(self, images: Images) -> list[Row]:
        """Categorizes, in smaller and smaller chunks if the device runs out of memory."""
        categorize: Callable[..., Result] = self.model.propagate if self.propagate else self.model
        while True:
            try:
                with torch.no_grad():
                    result = categorize(
                        images, batch_size=self.batch_size, min_score=self.min_score
                    )
                return result.records()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            # Only here are the tensors freed, which the error's traceback held.
            self.batch_size = min(self._batch_length(), len(images)) // 2
            if not self.batch_size:
                raise GpuvisError(
                    f"{self.model.device} has no memory left even for one image; "
                    "free some, or use another device"
                )
            torch.cuda.empty_cache()


def _take(waiting: deque[Future[Decoded]], count: int) -> list[Decoded]:
    deadline = time.monotonic() + WAIT_SECONDS
    batch = [waiting.popleft().result()]
    while waiting and len(batch) < count and (waiting[0].done() or time.monotonic() < deadline):
        batch.append(waiting.popleft().result())
    return batch


def place(path: str) -> str:
    """A hash of where a path leads from the working folder."""
    return _hash(os.path.abspath(path))  # noqa: PTH100


def _hash(facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:HASH_DIGITS]


def _version(path: str | None) -> list[object]:
    if path is None:
        return []
    facts: list[object] = [os.path.abspath(path)]  # noqa: PTH100
    with suppress(OSError):
        status = Path(path).stat()
        facts += [status.st_size, status.st_mtime_ns]
    return facts


def _for_table(record: Row, prototype_names: list[str]) -> Row:
    """A record of a `Result` with short numbers, and its prototype by name if it has one."""
    row = {k: round(v, DECIMALS) if isinstance(v, float) else v for k, v in record.items()}
    if (number := record["prototype"]) is not None:
        row["prototype"] = prototype_names[number] or str(number)
    return row
