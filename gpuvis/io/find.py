"""Finding images, their labels and their masks in folders as people keep them."""

import os
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuvis.errors import GpuvisError, ImageError
from gpuvis.io.image_file import is_image
from gpuvis.io.mask_files import AFFIX, IMAGE_SUFFIXES, MaskFolder, is_mask_beside, mask_beside

JUNK_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


@dataclass(frozen=True, slots=True)
class Found:
    """An image file with its mask, or with the reason why it cannot be read."""

    path: str
    mask: str | None = None
    error: str | None = None


class Search:
    """The images among files and folders, each once, in a fixed order.

    Args:
        inputs: folders are searched for the endings of images; a file counts also by its content.
        masks: a folder with a mask for every image.
        skip: a folder that is not searched.

    Attributes:
        found: the images. A subfolder that cannot be listed is here too, with an error.
        passed_over: how many files are not images.
        mask_files: how many files were taken for masks, not counting a `masks` folder.
    """

    def __init__(
        self,
        inputs: Iterable[str | os.PathLike[str]],
        masks: Path | None = None,
        skip: Path | None = None,
    ) -> None:
        listing = _Listing(masks, skip)
        paths = [Path(given) for given in inputs]
        # A shell's `data/*` also names the folder of masks, but `--masks data data` means it.
        for path in [path for path in paths if not listing.skips(path)] or paths:
            listing.add(path)
        self.passed_over, self.mask_files = listing.passed_over, listing.mask_files
        images = list(listing.images.values())
        self.found = [
            Found(str(image), error=str(mask))
            if isinstance(mask, ImageError)
            else Found(str(image), str(mask) if mask else None)
            for image, mask in zip(images, _masks_of(images, masks), strict=True)
        ] + listing.unreadable


class _Listing:
    """Sorts what lies in the inputs into images, masks, other files and unreadable folders."""

    def __init__(self, masks: Path | None = None, skip: Path | None = None) -> None:
        self.images: dict[tuple[Path, str], Path] = {}  # by real folder and name
        self.unreadable: list[Found] = []
        self.passed_over = self.mask_files = 0
        self._masks = masks and Path(os.path.realpath(masks))
        self._skipped = {self._masks, skip and Path(os.path.realpath(skip))}
        self._real_folders: dict[Path, Path] = {}

    def skips(self, folder: Path) -> bool:
        return _is_folder(folder) and folder.resolve() in self._skipped

    def add(self, given: Path) -> None:
        if _is_folder(given):
            for file in self.files_below(given):
                self._add_file(file, _has_image_name(file))
        elif os.path.lexists(given) or _has_image_name(given):  # a missing image gets its row
            self._add_file(given, _has_image_name(given) or is_image(given))
        else:
            raise GpuvisError(f"{given}: no such file or folder")

    def _add_file(self, file: Path, counts_as_image: bool) -> None:
        if not counts_as_image:
            self.passed_over += 1
            return
        if file.parent not in self._real_folders:
            self._real_folders[file.parent] = Path(os.path.realpath(file.parent))
        folder = self._real_folders[file.parent]
        among_masks = self._masks is not None and folder.is_relative_to(self._masks)
        if is_mask_beside(file) or (among_masks and AFFIX.search(file.stem)):
            self.mask_files += 1
        else:
            self.images.setdefault((folder, file.name), file)

    def files_below(self, root: Path) -> list[Path]:
        """The files below `root`, sorted. A folder is listed once, under its own name if it can."""
        files = []
        seen = set(root.resolve().parents)  # a link upwards would lead to everything around
        waiting = deque([root])
        while waiting:
            folder = waiting.popleft()
            real = folder.resolve()
            if real in seen or (folder != root and self.skips(folder)):
                continue
            seen.add(real)
            entries = self._entries(folder)
            beside_images = any(entry.name == "images" for entry in entries)
            for entry in entries:
                path = folder / entry.name
                if not _is_folder(entry):
                    files.append(path)
                elif entry.name == "masks" and beside_images:
                    self.mask_files += len(_Listing().files_below(path))
                elif not entry.name.startswith(".") and entry.name not in JUNK_FOLDERS:
                    (waiting.append if entry.is_symlink() else waiting.appendleft)(path)
        return sorted(files, key=lambda file: file.parts)

    def _entries(self, folder: Path) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as entries:
                return sorted(entries, key=lambda entry: entry.name)
        except OSError as error:
            cause = f"the folder cannot be listed: {str(error.strerror).lower()}"
            self.unreadable.append(Found(str(folder), error=cause))
            return []

    def require_readable(self) -> None:
        if self.unreadable:
            raise GpuvisError(f"{self.unreadable[0].path}: {self.unreadable[0].error}")


def _is_folder(entry: os.DirEntry[str] | Path) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself, or something in a locked folder
        return False


def _has_image_name(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".")


def find_images(folder: str | os.PathLike[str], masks: Path | None = None) -> list[Path]:
    """All images below `folder` in a fixed order, without junk and without mask files."""
    if not Path(folder).is_dir():
        raise GpuvisError(f"{folder}: no such folder")
    listing = _Listing(masks)
    listing.add(Path(folder))
    listing.require_readable()
    return list(listing.images.values())


def find_masks(images: Sequence[Path], masks: Path | None = None) -> list[Path | None]:
    """Each image's mask file: in the `masks` folder, which must hold one, or else beside it."""
    found = []
    for image, mask in zip(images, _masks_of(images, masks), strict=True):
        if isinstance(mask, ImageError):
            raise ImageError(f"{image}: {mask}")
        found.append(mask)
    return found


def _masks_of(images: Sequence[Path], masks: Path | None) -> Sequence[Path | ImageError | None]:
    if masks is None:
        return [mask_beside(image) for image in images]
    if not masks.is_dir():
        raise GpuvisError(f"{masks}: no such folder of masks")
    listing = _Listing()
    files = listing.files_below(masks)
    listing.require_readable()
    return MaskFolder(masks, filter(_has_image_name, files)).masks_of(images)


def label_of(image: Path, folder: Path) -> str:
    """The label of `folder/<label>/.../image` or of `folder/<label>.png`."""
    parts = image.relative_to(folder).parts
    name = parts[0] if len(parts) > 1 else image.stem
    return os.fsencode(name).decode(errors="backslashreplace")  # a label is always valid text


def read_path_list(path: Path) -> list[Path]:
    """The lines of a text file of paths, or of standard input for "-"."""
    source = 0 if str(path) == "-" else path
    with open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=source != 0) as file:
        text = file.read()
    if "\0" in text:
        raise GpuvisError(f"{path}: is not a list of paths; save one to a line, as UTF-8")
    lines = filter(str.strip, text.split("\n"))
    # Spaces and quotes around a path are dropped, unless they are really part of its name.
    return [Path(line if os.path.lexists(line) else line.strip(' \t"')) for line in lines]
