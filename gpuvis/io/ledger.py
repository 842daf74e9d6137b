"""`Ledger`: which files of a folder gpuvis made, so that it never takes a user's for its own."""

import itertools
import json
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuvis.errors import GpuvisError

LEDGER = ".gpuvis-made"  # JSON Lines: a file's name in the folder, and its `Entry` or null
LONGEST_STEM = 60  # characters of a name that gets a number


class Entry(NamedTuple):
    """The real path and page of the image that a file was made from, and how the file was left."""

    source: str
    page: int | None
    size: int
    modified: int
    inode: int


class Ledger:
    """The links, copies and pictures that gpuvis has put below `folder`.

    A file that has been changed, moved or renamed since is the user's.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._entries: dict[Path, Entry] = {}
        self._files: dict[tuple[str, int | None], set[Path]] = defaultdict(set)
        self._by_status: dict[tuple[int, ...], Path] = {}
        self._numbers: dict[Path, int] = {}
        with suppress(OSError), (folder / LEDGER).open("rb") as lines:
            for line in lines:
                with suppress(ValueError, TypeError):  # a line that was cut short
                    name, fields = json.loads(line)
                    if not Path(name).is_absolute() and ".." not in Path(name).parts:
                        self._set(folder / name, Entry(*fields) if fields else None)

    @classmethod
    def started(cls, folder: Path) -> "Ledger":
        """The ledger of a folder that is about to be written to. Both are made if missing."""
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / LEDGER).open("ab+") as file:
                file.seek(max(file.tell() - 1, 0))
                file.write(b"\n" * (file.read(1) not in b"\n"))  # ends a line that was cut short
        except OSError as error:
            raise GpuvisError(f"{folder}: cannot be used as a folder: {error.strerror}") from error
        return cls(folder)

    def sources(self) -> set[tuple[str, int | None]]:
        """The images and pages from which files were made, even if the user has deleted those."""
        return {(entry.source, entry.page) for entry in self._entries.values()}

    def own(self, source: str, page: int | None = None) -> list[Path]:
        """The files made from an image that are still as they were left."""
        return sorted(filter(self._is_unchanged, self._files.get((source, page), ())))

    def source_of(self, file: Path) -> str | None:
        """The image from which an unchanged file was made, even if it was moved in the folder."""
        if self._is_unchanged(file):
            return self._entries[file].source
        first = self._by_status.get(_status(file))
        return self._entries[first].source if first and not os.path.lexists(first) else None

    def free_name(self, wanted: Path, source: str) -> Path:
        """`wanted`, with a number if it is taken. Its folder is made."""
        wanted.parent.mkdir(parents=True, exist_ok=True)
        file, numbers = wanted, itertools.count(self._numbers.get(wanted, 1) + 1)
        while os.path.lexists(file) or self._entries.get(file, [source])[0] != source:
            self._numbers[wanted] = number = next(numbers)
            file = wanted.with_stem(f"{wanted.stem[:LONGEST_STEM]}-{number}")
        return file

    def note(self, file: Path, source: str, page: int | None = None) -> None:
        """Records a file that has just been made."""
        self._record(file, Entry(source, page, *_status(file)))

    def remove(self, file: Path) -> None:
        """Removes one of the `own` files, and its subfolder if that leaves it empty."""
        file.unlink(missing_ok=True)
        self._record(file, None)
        if file.parent != self.folder:
            with suppress(OSError):
                file.parent.rmdir()

    def _is_unchanged(self, file: Path) -> bool:
        # Not by its inode, which some file systems change at every mount.
        return file in self._entries and self._entries[file][2:4] == _status(file)[:2]

    def _record(self, file: Path, entry: Entry | None) -> None:
        with (self.folder / LEDGER).open("a", encoding="ascii") as lines:
            print(json.dumps([file.relative_to(self.folder).as_posix(), entry]), file=lines)
        self._set(file, entry)

    def _set(self, file: Path, entry: Entry | None) -> None:
        if earlier := self._entries.pop(file, None):
            self._files[earlier.source, earlier.page].discard(file)
            self._by_status.pop(earlier[2:], None)
        if entry:
            self._entries[file], self._by_status[entry[2:]] = entry, file
            self._files[entry.source, entry.page].add(file)


def has_ledger(folder: Path) -> bool:
    """Whether gpuvis has put links, copies or pictures into this folder."""
    return os.path.lexists(folder / LEDGER)


def _status(file: Path) -> tuple[int, int, int]:
    with suppress(OSError):
        status = file.lstat()
        return status.st_size, status.st_mtime_ns, status.st_ino
    return -1, -1, -1
