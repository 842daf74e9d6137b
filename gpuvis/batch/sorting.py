"""Sorting images into a folder for each label, by symbolic links or by copies."""

import filecmp
import os
import shutil
from collections import defaultdict
from pathlib import Path

from gpuvis.errors import GpuvisError
from gpuvis.io.atomic import replacing
from gpuvis.io.ledger import Ledger


class SortedFolders:
    """Puts images into the subfolders of `folder`, and takes them out of those they were in before.

    It removes only a link that it made, or a copy that it made and that equals its original. An
    image that the user has moved to another subfolder stays there.
    """

    def __init__(self, folder: Path, copy: bool = False) -> None:
        self.folder, self.copy = folder, copy
        self._ledger = Ledger.started(folder)
        self._chosen: dict[str, tuple[str, ...]] = {}  # the pages of a file may have several labels
        self._users: dict[str, set[str]] = defaultdict(set)  # where the user has put an image
        self._moved: set[str] = set()
        self._originals: dict[str, str] = {}  # of the copies
        for file in folder.glob("*/*"):
            source, real = self._ledger.source_of(file), os.path.realpath(file)
            if source is None:
                self._users[real].add(file.parent.name)
            elif file not in self._ledger.own(source):
                self._users[source].add(file.parent.name)
                self._moved.add(source)
            if source and not file.is_symlink():
                self._originals[real] = source

    def add(self, image: str, subfolder: str) -> None:
        """Puts an image into a subfolder, unless it is there. A taken name gets a number."""
        source = os.path.realpath(image)
        if source in self._originals and _shows(Path(source), self._originals[source]):
            source = self._originals[source]
        chosen = self._chosen.get(source, ())
        if subfolder in chosen:
            return
        self._chosen[source] = (*chosen, subfolder)
        if source in self._moved or subfolder in self._users.get(source, ()):
            return
        file = self.folder / subfolder / Path(image).name
        try:
            for own in self._ledger.own(source):
                if own.parent.name == subfolder and _shows(own, source):
                    if own.is_symlink() != self.copy:
                        return
                    self._ledger.remove(own)
            file = self._ledger.free_name(file, source)
            self._make(file, source)
            self._ledger.note(file, source)
        except OSError as error:
            advice = "sort into another folder" + ", or use --copy" * (not self.copy)
            raise GpuvisError(f"{file}: cannot be made: {error.strerror}; {advice}") from error

    def finish(self) -> int:
        """Takes the added images out of other subfolders; returns how many a user keeps in one."""
        for source, chosen in self._chosen.items():
            for own in self._ledger.own(source):
                if own.parent.name not in chosen and _shows(own, source):
                    self._ledger.remove(own)
        return sum(
            bool(names.difference(self._chosen.get(source, names)))
            for source, names in self._users.items()
        )

    def _make(self, file: Path, source: str) -> None:
        if self.copy:
            copy_file(source, file)
        else:
            file.symlink_to(source)


def copy_file(source: str, target: Path) -> None:
    """Copies a file whole or not at all, with its time."""
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)
        status = Path(source).stat()
        os.utime(scratch, ns=(status.st_atime_ns, status.st_mtime_ns))


def _shows(file: Path, source: str) -> bool:
    """Whether a file is a link, or a copy that has nothing which its original lacks."""
    try:
        return file.is_symlink() or (not file.samefile(source) and filecmp.cmp(file, source, False))
    except OSError:
        return False
