"""Finding images, their labels and their masks in folders as people keep them."""

import os
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuvis.errors import GpuvisError, ImageError
from gpuvis.io.image_file import is_image
from gpuvis.io.ledger import LEDGER, Ledger, has_ledger
from gpuvis.io.mask_files import AFFIX, IMAGE_SUFFIXES, MaskFolder, image_beside, mask_beside
from gpuvis.io.tiff import Page, pages_in

JUNK_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
SINGLE_PAGE_SUFFIXES = IMAGE_SUFFIXES - {".tif", ".tiff"}


@dataclass(frozen=True, slots=True)
class Found:
    """An image file or one of its pages, with its mask or the reason why it cannot be read."""

    path: str
    mask: str | None = None
    error: str | None = None
    page: int | None = None
    mask_page: int | None = None

    @property
    def source(self) -> str | Page:
        """What to decode."""
        return self.path if self.page is None else Page(self.path, self.page)

    @property
    def mask_source(self) -> str | Page | None:
        """What to decode as its mask."""
        return Page(self.mask, self.mask_page) if self.mask and self.mask_page else self.mask


class Search:
    """The images among files and folders, each once, in a fixed order.

    Args:
        inputs: folders are searched for the endings of images; a file counts also by its content.
        masks: a folder with a mask for every image.
        into: a folder that the images will be sorted into. Its links and copies are not images.

    Attributes:
        found: the images, and each page of a TIFF that has several. A subfolder that cannot be
            listed is here too, with an error.
        passed_over: how many files are not images.
        mask_files: how many files were taken for masks, not counting a `masks` folder.
    """

    def __init__(
        self,
        inputs: Iterable[str | os.PathLike[str]],
        masks: Path | None = None,
        into: Path | None = None,
    ) -> None:
        listing = _Listing(masks, into)
        paths = [Path(given) for given in inputs]
        # A shell's `data/*` also names the folder of masks, but `--masks data data` means it.
        for path in [path for path in paths if not listing.skips(path)] or paths:
            listing.add(path)
        self.passed_over, self.mask_files = listing.passed_over, len(listing.mask_files)
        images = listing.distinct_images()
        pairs = zip(images, _masks_of(images, masks), strict=True)
        self.found = [page for pair in pairs for page in _pages(*pair)] + listing.unreadable


def _pages(image: Path, mask: Path | ImageError | None) -> list[Found]:
    """A mask with a single page serves all pages of its image."""
    if isinstance(mask, ImageError):
        return [Found(str(image), error=str(mask))]
    whole = Found(str(image), str(mask) if mask else None)
    if image.suffix.lower() in SINGLE_PAGE_SUFFIXES or len(pages := pages_in(image)) == 1:
        return [whole]
    mask_pages = pages_in(mask) if mask else [1]
    if len(mask_pages) == 1:
        return [replace(whole, page=page) for page in pages]
    if len(mask_pages) != len(pages):
        cause = f"has {len(pages)} pages, but its mask has {len(mask_pages)}; give one for each"
        return [replace(whole, error=cause)]
    return [replace(whole, page=a, mask_page=b) for a, b in zip(pages, mask_pages, strict=True)]


class _Listing:
    """Sorts what lies in the inputs into images, masks, other files and unreadable folders."""

    def __init__(self, masks: Path | None = None, into: Path | None = None) -> None:
        self.unreadable: list[Found] = []
        self.mask_files: list[Path] = []
        self.passed_over = 0
        self._images: dict[tuple[Path, str], Path] = {}  # by real folder and name
        self._masks = masks and Path(os.path.realpath(masks))
        self._into = into and Path(os.path.realpath(into))
        self._real_folders: dict[Path, Path] = {}
        self._holds_maps: dict[Path, bool] = {}

    def skips(self, folder: Path) -> bool:
        return _is_folder(folder) and folder.resolve() == self._masks

    def distinct_images(self) -> list[Path]:
        """The images, less what gpuvis made of them and was named beside them."""
        images = list(self._images.values())
        made = self._made_from(images)
        if not made:
            return images
        first: dict[str, Path] = {}
        for image in sorted(images, key=made.__contains__):
            first.setdefault(os.path.realpath(image), image)
        return [i for i in images if i not in made or first.get(made[i], i) == i]

    def _made_from(self, images: list[Path]) -> dict[Path, str]:
        """The real path of the original, for each image that gpuvis linked, copied or drew."""
        homes = {
            given: home
            for given, real in self._real_folders.items()
            for home in (real.parent, real)
            if has_ledger(home)
        }
        ledgers, made = {home: Ledger(home) for home in set(homes.values())}, {}
        for image in (image for image in images if image.parent in homes):
            real = self._real_folders[image.parent] / image.name
            if image.is_symlink():
                made[image] = os.path.realpath(image)
            elif source := ledgers[homes[image.parent]].source_of(real):
                made[image] = source
        return made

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
        if (
            image_beside(file)
            or self._is_spare_map(file)
            or (among_masks and AFFIX.search(file.stem))
        ):
            self.mask_files.append(file)
        else:
            self._images.setdefault((folder, file.name), file)

    def _is_spare_map(self, file: Path) -> bool:
        """Whether a file lies among ETH-80's masks and is named like one, but its image is gone."""
        folder = file.parent
        if folder.name != "maps" or not file.stem.endswith("-map"):
            return False
        if folder not in self._holds_maps:
            self._holds_maps[folder] = any(map(image_beside, folder.glob("*-map.*")))
        return self._holds_maps[folder]

    def files_below(self, root: Path) -> list[Path]:
        """The files below `root`, sorted. A folder is listed once, under its own name if it can."""
        files = []
        seen = set(root.resolve().parents)  # a link upwards would lead to everything around
        waiting, ledgers = deque([root]), {}
        while waiting:
            folder = waiting.popleft()
            real = folder.resolve()
            if real in seen or (folder != root and self.skips(folder)):
                continue
            seen.add(real)
            entries = self._entries(folder)
            beside_images = any(entry.name == "images" for entry in entries)
            marked = any(entry.name == LEDGER for entry in entries)
            if real == self._into or (marked and folder != root):
                ledgers[folder] = Ledger(folder)
            has_sorted_links = folder.parent in ledgers
            ledger = ledgers.get(folder) or ledgers.get(folder.parent)
            for entry in entries:
                path = folder / entry.name
                if entry.name == LEDGER or (has_sorted_links and entry.is_symlink()):
                    continue
                if ledger and ledger.source_of(path):
                    continue
                if not _is_folder(entry):
                    files.append(path)
                elif entry.name == "masks" and beside_images:
                    self.mask_files += filter(_has_image_name, _Listing().files_below(path))
                elif not is_junk_folder(entry.name):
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


def is_junk_folder(name: str) -> bool:
    """Whether a folder of this name belongs to a system or a program, and is not searched."""
    return name.startswith(".") or name in JUNK_FOLDERS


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
    return listing.distinct_images()


def files_taken_for_masks(folder: Path) -> list[Path]:
    """The files below `folder` that `find_images` leaves out for their names alone."""
    listing = _Listing()
    listing.add(folder)
    return listing.mask_files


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
