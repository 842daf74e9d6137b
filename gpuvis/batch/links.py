"""Sorting images into a folder for each label, by symbolic links."""

import itertools
import os
import re
from pathlib import Path

from gpuvis.errors import GpuvisError
from gpuvis.io.find import LINKS_MARKER

NO_LABEL = "_no label"
UNSAFE = re.compile(r'^[._]|[\x00-\x1f/\\:*?"<>|%]')  # in a folder's name, on any system


class LabelFolders:
    """Adds links below `folder`, and never moves, replaces or removes anything.

    It marks the folder, so that a later search does not take the links for more images.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._linked: dict[str, set[str]] = {}  # the subfolders that hold a link to an image
        self._added: dict[str, tuple[str, ...]] = {}  # those that this run has chosen for it
        self._numbers: dict[Path, itertools.count[int]] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not os.path.lexists(folder / LINKS_MARKER):
                (folder / LINKS_MARKER).touch()
            for link in folder.glob("*/*"):
                if link.is_symlink():
                    self._linked.setdefault(os.path.realpath(link), set()).add(link.parent.name)
        except OSError as error:
            raise GpuvisError(f"{folder}: cannot hold links: {error.strerror}") from error

    @property
    def elsewhere(self) -> int:
        """How many of the added images an earlier run had linked under another label."""
        return sum(
            bool(names - set(self._added.get(t, names))) for t, names in self._linked.items()
        )

    def add(self, image: str, label: str | None) -> None:
        """Links an image under its label, unless it is there. A taken name gets a number."""
        name = UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", label) if label else NO_LABEL
        target = os.path.realpath(image)
        added = self._added.get(target, ())  # the pages of a file may have several labels
        if name in added:
            return
        self._added[target] = (*added, name)
        if name in self._linked.get(target, ()):
            return
        link = wanted = self.folder / name / Path(image).name
        try:
            link.parent.mkdir(exist_ok=True)
            while os.path.lexists(link):
                number = next(self._numbers.setdefault(wanted, itertools.count(2)))
                link = wanted.with_stem(f"{wanted.stem[:60]}-{number}")
            link.symlink_to(target)
        except OSError as error:
            raise GpuvisError(
                f"{link}: cannot be made a link: {error.strerror}; sort into another folder"
            ) from error
