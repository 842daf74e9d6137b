"""`categorize_files`: the whole batch job, for the command line and for Python callers."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TypeAlias

from gpuvis.batch.cluster import check_ray, rows_on_ray
from gpuvis.batch.journal import Journal
from gpuvis.batch.links import LabelFolders
from gpuvis.batch.rows import RowMaker
from gpuvis.categorize import Categorizer, network
from gpuvis.errors import GpuvisError
from gpuvis.io.atomic import check_not_input
from gpuvis.io.find import Search
from gpuvis.io.tables import Row

PathLike: TypeAlias = str | os.PathLike[str]

ERRORS_KEPT = 5  # in a summary; the table has them all


@dataclass(frozen=True)
class Summary:
    """What a run of `categorize_files` found.

    Attributes:
        labels: how many images got each label, commonest first. None stands for no label.
        unreadable: how many rows have an error.
        errors: the first few of them, each as "path: cause".
        resumed: how many rows were kept from an earlier run.
        passed_over: how many files were not images.
        mask_files: how many files among the images were taken for masks.
        linked_elsewhere: how many images `into` already held under another label.
    """

    labels: dict[str | None, int]
    unreadable: int
    errors: tuple[str, ...] = field(repr=False)
    resumed: int
    passed_over: int
    mask_files: int
    linked_elsewhere: int


def categorize_files(
    model: Categorizer,
    images: PathLike | Iterable[PathLike],
    output: PathLike | None,
    *,
    masks: PathLike | None = None,
    into: PathLike | None = None,
    resume: bool = False,
    propagate: bool = False,
    min_score: float | None = None,
    batch_size: int | None = None,
    ray: bool = False,
    ray_device: str | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Summary:
    """Writes a table with a row for each image or page. An unreadable file's row has its cause.

    Args:
        model: a fitted `Categorizer`. It computes on its own device.
        images: files and folders.
        output: a .csv or .jsonl file; None prints CSV.
        masks: a folder with a mask for every image.
        into: a folder that gets a subfolder of links for each label.
        resume: keep the rows of an earlier run with this model, where the files are unchanged.
        propagate: use the likeness among the images too. All rows then come at the end.
        min_score: no label below this score, in place of the model's own setting.
        batch_size: images at once, in place of what suits the device.
        ray: spread the work over Ray's GPUs, or its CPUs if it has none.
        ray_device: "cpu" or "cuda", to choose which of those Ray's workers use.
        progress: is called with the number of rows so far and their total.
    """
    # This refuses an unfitted model and bad settings before a table is touched.
    model([], batch_size=batch_size, min_score=min_score)
    if propagate and (resume or ray):
        raise GpuvisError("--propagate needs all images in one run; drop --resume and --ray")
    if ray:
        check_ray(ray_device)
    journal = Journal(output)
    search = _search(images, masks, into)
    files = search.found
    inputs = chain(model.names, (path for file in files for path in (file.path, file.mask)))
    check_not_input(filter(None, (journal.output, journal.partial)), inputs)
    if propagate and len(files) > network.MAX_IMAGES:  # before hours go into reading them
        raise GpuvisError(
            f"--propagate takes at most {network.MAX_IMAGES:,} images, not {len(files):,}; "
            "split the collection"
        )
    maker = RowMaker(model, batch_size, min_score, propagate)
    kept = journal.finished_rows(files, maker) if resume else {}
    waiting = [file for file in files if file not in kept]
    tally = _Tally(LabelFolders(Path(into)) if into else None)
    with journal.appending(map(tally.add, kept.values())) as append:
        if not propagate:  # its count would stand at 0 until the end
            progress(tally.count, len(files))
        batches = rows_on_ray(maker, waiting, ray_device) if ray else maker.rows(waiting)
        with closing(batches):
            for rows in batches:
                append(map(tally.add, rows))
                progress(tally.count, len(files))
    return tally.summary(search, len(kept))


def _search(
    images: PathLike | Iterable[PathLike], masks: PathLike | None, into: PathLike | None
) -> Search:
    inputs = [images] if isinstance(images, str | os.PathLike) else list(images)
    if into and len(inputs) == 1 and os.path.realpath(into) == os.path.realpath(inputs[0]):
        raise GpuvisError(f"{into}: holds the images; sort them into another folder")
    search = Search(inputs, Path(masks) if masks else None, Path(into) if into else None)
    if not search.found:
        others = search.passed_over + search.mask_files
        raise GpuvisError(
            f"found no images, and {others:,} other files; give image files or folders of them"
        )
    return search


class _Tally:
    """Counts the rows that pass, and links their images."""

    def __init__(self, folders: LabelFolders | None) -> None:
        self.folders = folders
        self.count = 0
        self.labels: Counter[str | None] = Counter()
        self.errors: list[str] = []

    def add(self, row: Row) -> Row:
        self.count += 1
        if not row.get("error"):
            self.labels[row["label"]] += 1
            if self.folders:
                self.folders.add(row["path"], row["label"])
        elif len(self.errors) < ERRORS_KEPT:
            self.errors.append(f"{row['path']}: {row['error']}")
        return row

    def summary(self, search: Search, resumed: int) -> Summary:
        return Summary(
            labels=dict(self.labels.most_common()),
            unreadable=self.count - self.labels.total(),
            errors=tuple(self.errors),
            resumed=resumed,
            passed_over=search.passed_over,
            mask_files=search.mask_files,
            linked_elsewhere=self.folders.elsewhere if self.folders else 0,
        )
