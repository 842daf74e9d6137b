"""Sorting images into a folder for each label, by symbolic links."""

import itertools
import os
import re
from pathlib import Path

from gpuvis.errors import GpuvisError

NO_LABEL = "_no label"
UNSAFE = re.compile(r'^[._]|[\x00-\x1f/\\:*?"<>|%]')  # in a folder's name, on any system


class LabelFolders:
    """Adds links below `folder`, and never moves, replaces or removes anything.

    Attributes:
        elsewhere: how many of the added images an earlier run had linked under another label.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.elsewhere = 0
        self._linked: dict[str, set[str]] = {}  # the subfolders that hold a link to an image
        self._numbers: dict[Path, itertools.count[int]] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for link in folder.glob("*/*"):
                if link.is_symlink():
                    self._linked.setdefault(os.path.realpath(link), set()).add(link.parent.name)
        except OSError as error:
            raise GpuvisError(f"{folder}: cannot hold links: {error.strerror}") from error

    def add(self, image: str, label: str | None) -> None:
        """Links an image under its label, unless it is there. A taken name gets a number."""
        name = UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", label) if label else NO_LABEL
        target = os.path.realpath(image)
        earlier = self._linked.get(target, set())
        self.elsewhere += bool(earlier - {name})
        if name in earlier:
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
