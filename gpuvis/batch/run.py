"""What every batch job does: find the files, resume, and stream their rows into a table."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from gpuvis.batch.cluster import check_ray, rows_on_ray
from gpuvis.batch.journal import Journal
from gpuvis.batch.rows import RowMaker, starts_image
from gpuvis.errors import GpuvisError
from gpuvis.io.atomic import check_not_input
from gpuvis.io.find import Search
from gpuvis.io.tables import Row

type PathLike = str | os.PathLike[str]
type Progress = Callable[[int, int], None]

ERRORS_KEPT = 5  # in a summary; the table has them all


@dataclass
class Summary:
    """What a run found.

    Attributes:
        labels: how many images or objects got each label, commonest first. None is no label.
        images: how many images or pages were read.
        unreadable: how many could not be.
        errors: the first few of those, each as "path: cause".
        resumed: how many images kept their rows of an earlier run.
        passed_over: how many files were not images.
        mask_files: how many files among the images were taken for masks.
        unsure: how many images have too low a confidence, whether or not that cost their label.
        several: how many images that were categorized show several objects.
        sorted_by_user: how many images the user keeps under another label in `into`.
        empty: how many images have no object that was detected.
    """

    labels: dict[str | None, int] = field(default_factory=dict)
    images: int = 0
    unreadable: int = 0
    errors: tuple[str, ...] = field(default=(), repr=False)
    resumed: int = 0
    passed_over: int = 0
    mask_files: int = 0
    unsure: int = 0
    several: int = 0
    sorted_by_user: int = 0
    empty: int = 0


def find_files(
    images: PathLike | Iterable[PathLike], masks: PathLike | None, into: PathLike | None = None
) -> Search:
    """The search for one or more images. It refuses to find none."""
    inputs = [images] if isinstance(images, str | os.PathLike) else list(images)
    if into and len(inputs) == 1 and os.path.realpath(into) == os.path.realpath(inputs[0]):
        raise GpuvisError(f"{into}: holds the images; name another folder to write to")
    search = Search(inputs, Path(masks) if masks else None, Path(into) if into else None)
    if not search.found:
        others = search.passed_over + search.mask_files
        raise GpuvisError(
            f"found no images, and {others:,} other files; give image files or folders of them"
        )
    return search


class Run:
    """One job. Making it refuses what cannot work, and only `write` changes any file.

    Attributes:
        summary: complete after `write`.
    """

    def __init__(
        self,
        maker: RowMaker,
        journal: Journal,
        search: Search,
        resume: bool,
        ray: bool,
        ray_device: str | None,
    ) -> None:
        if ray:
            check_ray(ray_device)
        self.maker, self.journal, self.files = maker, journal, search.found
        self.ray, self.ray_device = ray, ray_device
        check_not_input(filter(None, (journal.output, journal.partial)), self.inputs())
        self.kept = journal.finished_rows(self.files) if resume else {}
        self.summary = Summary(
            resumed=len(self.kept), passed_over=search.passed_over, mask_files=search.mask_files
        )
        self._labels: Counter[str | None] = Counter()

    def inputs(self) -> Iterator[str]:
        """The files of the prototypes, the images and their masks."""
        files = (path for file in self.files for path in (file.path, file.mask))
        return filter(None, chain(self.maker.model.names, files))

    def write(self, use: Callable[[Row, bool], None], progress: Progress) -> None:
        """Writes the table.

        Args:
            use: gets each row without an error before it is written, and whether it is new.
            progress: gets the number of images so far and their total.
        """
        summary, waiting = self.summary, [file for file in self.files if file not in self.kept]

        def passing(rows: Iterable[Row], new: bool) -> Iterator[Row]:
            for row in rows:
                self._count(row)
                if not row.get("error"):
                    use(row, new)
                yield row

        with self.journal.appending(passing(chain(*self.kept.values()), False)) as append:
            progress(summary.images, len(self.files))
            if self.ray:
                batches = rows_on_ray(self.maker, waiting, self.ray_device)
            else:
                batches = self.maker.rows(waiting)
            with closing(batches):
                for rows in batches:
                    append(passing(rows, True))
                    progress(summary.images + summary.unreadable, len(self.files))
        summary.labels = dict(self._labels.most_common())

    def _count(self, row: Row) -> None:
        summary = self.summary
        if row.get("error"):
            summary.unreadable += 1
            summary.errors = (*summary.errors, f"{row['path']}: {row['error']}")[:ERRORS_KEPT]
            return
        summary.images += starts_image(row)
        if row.get("score") is None:
            summary.empty += 1
        else:
            self._labels[row["label"]] += 1
