"""From files to rows of a result table. One process and a Ray worker run the same code."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from pathlib import Path

import torch

from gpuvis.batch.decoding import picture_or_cause, read_ahead
from gpuvis.categorize import Categorizer
from gpuvis.core.device import is_out_of_memory
from gpuvis.core.images import Images
from gpuvis.errors import GpuvisError
from gpuvis.io.decode import Picture
from gpuvis.io.find import Found
from gpuvis.io.tables import Row

BOX = ("x0", "y0", "x1", "y1")
DECIMALS, BOX_DECIMALS = 4, 1
HASH_DIGITS = 16

type Decoded = tuple[Row, Picture | None]


class RowMaker(ABC):
    """Gives each file one row or more, in order: with what the model says, or with an error.

    Attributes:
        columns: of the table.
        least_columns: how many of them an earlier release's table has.
        can_be_coco: whether the rows have what a COCO file needs.
        reads_scenes: whether files are decoded for `detect`.
    """

    columns: Sequence[str]
    least_columns: int | None = None
    can_be_coco = False
    reads_scenes = False

    def __init__(
        self,
        model: Categorizer,
        batch_size: int | None,
        min_score: float | None,
        min_confidence: float | None,
    ) -> None:
        self.model, self.batch_size = model, batch_size
        self.min_score, self.min_confidence = min_score, min_confidence
        self.fingerprint = model.fingerprint[:HASH_DIGITS]
        self._prototype_names = model.names

    @abstractmethod
    def batch_length(self, device_type: str) -> int:
        """How many images go into one call, while as many again are decoded."""

    @abstractmethod
    def options(self) -> list[object]:
        """What else the rows depend on."""

    @abstractmethod
    def are_complete(self, rows: list[Row]) -> bool:
        """Whether these rows of an earlier run are all that their file would get."""

    @abstractmethod
    def results(self, images: Images) -> list[list[Row]]:
        """For each of one or more images, the columns that its `blank_row` lacks."""

    def stamp(self, file: Found) -> str:
        """The file's `place`, and a hash of all that its rows depend on besides the model."""
        facts = [self.min_score, self.min_confidence, *self.options(), file.page]
        return f"{place(file.path)}-{_hash([*facts, *map(_version, (file.path, file.mask))])}"

    def blank_row(self, file: Found) -> Row:
        """The columns that are known before the file is read."""
        stamp = self.stamp(file)
        return {"path": file.path, "page": file.page, "model": self.fingerprint, "stamp": stamp}

    def rows(self, files: Sequence[Found]) -> Generator[list[Row], None, None]:
        """Yields the rows of whole files batch by batch, while threads decode the next batch."""
        with closing(self._decoded(files)) as batches:
            for batch in batches:
                pictures = Images([picture for _, picture in batch if picture is not None])
                yield self._completed([row for row, _ in batch], pictures)

    def _own_batch_length(self) -> int:
        return self.batch_length(self.model.device.type)

    def _decoded(self, files: Sequence[Found]) -> Generator[list[Decoded], None, None]:
        return read_ahead(self._read, files, self._own_batch_length)

    def _read(self, file: Found) -> Decoded:
        row, picture = self.blank_row(file), picture_or_cause(self.model, file, self.reads_scenes)
        return (row | {"error": picture}, None) if isinstance(picture, str) else (row, picture)

    def _completed(self, blanks: list[Row], images: Images) -> list[Row]:
        """Completes the rows that have no error, for which `images` has one image each."""
        results = iter(self.results(images) if len(images) else [])
        return [
            result | blank
            for blank in blanks
            for result in ([blank] if "error" in blank else next(results))
        ]

    def _called[Outcome](self, call: Callable[..., Outcome], images: Images) -> Outcome:
        """Calls the model, with smaller and smaller chunks if the device runs out of memory."""
        minima = {"min_score": self.min_score, "min_confidence": self.min_confidence}
        while True:
            try:
                return call(images, batch_size=self.batch_size, **minima)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            # Only here are the tensors freed, which the error's traceback held.
            self.batch_size = min(self._own_batch_length(), len(images)) // 2
            if not self.batch_size:
                raise GpuvisError(
                    f"{self.model.device} has no memory left even for one image; "
                    "free some, or use another device"
                )
            torch.cuda.empty_cache()

    def _for_table(self, record: Row) -> Row:
        """A record with short numbers, and its prototype by name if it has a label."""
        row = {
            name: round(value, BOX_DECIMALS if name in BOX else DECIMALS) + 0  # not -0.0
            for name, value in record.items()
            if isinstance(value, float)
        }
        number = None if record["label"] is None else record["prototype"]
        name = None if number is None else self._prototype_names[number] or str(number)
        return record | row | {"prototype": name}


def starts_image(row: Row) -> bool:
    """Whether a row is the first of its image."""
    return int(row.get("object") or 1) == 1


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
