"""`categorize_files`: the job of `gpuvis categorize`, for Python callers too."""

from collections.abc import Iterable
from pathlib import Path

from gpuvis.batch.journal import Journal
from gpuvis.batch.label_rows import LabelRows
from gpuvis.batch.run import PathLike, Progress, Run, Summary, find_files
from gpuvis.batch.sorting import SortedFolders
from gpuvis.categorize import Categorizer, network
from gpuvis.errors import GpuvisError
from gpuvis.io.label_folders import UNSURE, folder_name
from gpuvis.io.tables import Row

SURE = 0.5  # confidence below which an image is unsure, where no minimum is set


def categorize_files(
    model: Categorizer,
    images: PathLike | Iterable[PathLike],
    output: PathLike | None,
    *,
    masks: PathLike | None = None,
    into: PathLike | None = None,
    copy: bool = False,
    resume: bool = False,
    propagate: bool = False,
    min_score: float | None = None,
    min_confidence: float | None = None,
    batch_size: int | None = None,
    ray: bool = False,
    ray_device: str | None = None,
    progress: Progress = lambda done, total: None,
) -> Summary:
    """Writes a table with a row for each image or page. An unreadable file's row has its cause.

    Args:
        model: a fitted `Categorizer`. It computes on its own device.
        images: files and folders.
        output: a .csv or .jsonl file; None prints CSV.
        masks: a folder with a mask for every image.
        into: a folder that gets a subfolder of links for each label, and one for unsure images.
        copy: put copies there in place of links.
        resume: keep the rows of an earlier run with this model, where the files are unchanged.
        propagate: use the likeness among the images too. All rows then come at the end.
        min_score, min_confidence: no label below these, in place of the model's own settings.
        batch_size: images at once, in place of what suits the device.
        ray: spread the work over Ray's GPUs, or its CPUs if it has none.
        ray_device: "cpu" or "cuda", to choose which of those Ray's workers use.
        progress: is called with the number of images so far and their total.
    """
    # This refuses an unfitted model and bad settings before a table is touched.
    least = model([], batch_size=batch_size, min_score=min_score, min_confidence=min_confidence)
    if propagate and (resume or ray):
        raise GpuvisError("--propagate needs all images in one run; drop --resume and --ray")
    if copy and not into:
        raise GpuvisError("--copy needs a folder to copy to; name one with --into")
    maker = LabelRows(model, batch_size, min_score, min_confidence, propagate)
    run = Run(
        maker, Journal(output, maker), find_files(images, masks, into), resume, ray, ray_device
    )
    if propagate and len(run.files) > network.MAX_IMAGES:  # before hours go into reading them
        raise GpuvisError(
            f"--propagate takes at most {network.MAX_IMAGES:,} images, not {len(run.files):,}; "
            "split the collection"
        )
    folders = SortedFolders(Path(into), copy) if into else None
    sure = sure_from(model, min_confidence)

    def use(row: Row, new: bool) -> None:
        score = float(row["score"])  # the kept rows of a CSV file are text
        withheld = score > 0 and score >= least.min_score and least.min_confidence > 0
        unsure = float(row["confidence"]) < sure if row["label"] else withheld
        run.summary.unsure += unsure
        run.summary.several += row["several"] in (True, "True")
        if folders:
            folders.add(row["path"], UNSURE if unsure else folder_name(row["label"]))

    # With `propagate` the count would stand at 0 until the end.
    run.write(use, (lambda done, total: None) if propagate else progress)
    if folders:
        run.summary.sorted_by_user = folders.finish()
    return run.summary


def sure_from(model: Categorizer, min_confidence: float | None) -> float:
    """The confidence below which an image is unsure."""
    return model.min_confidence or SURE if min_confidence is None else min_confidence
