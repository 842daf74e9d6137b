"""`gpuvis categorize`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gpuvis.cli.console import counted, say
from gpuvis.cli.jobs import check_table_output, conclude, label_counts, named_images, streaming
from gpuvis.cli.loading import load_categorizer
from gpuvis.cli.options import (
    BatchSize,
    Device,
    ImageFiles,
    Masks,
    MinScore,
    ModelFile,
    PathList,
    Ray,
    Resume,
)
from gpuvis.cli.switches import MinConfidence
from gpuvis.io.label_folders import UNSURE

LABELS_SHOWN = 12


def categorize(
    model: ModelFile,
    images: ImageFiles = None,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FILE", help="A .csv or .jsonl table. Default: print CSV."
        ),
    ] = None,
    path_list: PathList = None,
    masks: Masks = None,
    min_confidence: MinConfidence = None,
    min_score: MinScore = None,
    into: Annotated[
        Path | None,
        Option(metavar="DIR", help=f"Also link each image into DIR/<label>/ or DIR/{UNSURE}/."),
    ] = None,
    copy: Annotated[bool, Option("--copy", help="With --into, make copies, not links.")] = False,
    resume: Resume = False,
    propagate: Annotated[
        bool, Option("--propagate", help="Use the likeness among the images too.")
    ] = False,
    ray: Ray = False,
    batch_size: BatchSize = None,
    device: Device = None,
) -> None:
    """Label images, and write a table with a row for each."""
    from gpuvis.batch.categorizing import categorize_files, sure_from

    categorizer = load_categorizer(model, "cpu" if ray else device)
    check_table_output(output, path_list, model, categorizer)
    with streaming(output, resumable=not propagate) as report:
        summary = categorize_files(
            categorizer,
            named_images(images, path_list),
            output,
            masks=masks,
            into=into,
            copy=copy,
            resume=resume,
            propagate=propagate,
            min_score=min_score,
            min_confidence=min_confidence,
            batch_size=batch_size,
            ray=ray,
            ray_device=device,
            progress=report,
        )
    counts = ", ".join(label_counts(summary, LABELS_SHOWN))
    say(f"Categorized {counted(summary.images, 'image')}: {counts or 'none'}")
    if summary.unsure:
        review = f"review them in {into / UNSURE}" if into else "--into sets them aside for review"
        below = f"a confidence below {sure_from(categorizer, min_confidence):g}"
        say(f"Unsure of {counted(summary.unsure, 'image')}, with {below}; {review}")
    if summary.several:
        some = counted(summary.several, "image")
        say(f"Saw several objects in {some}, and labelled the best; `gpuvis detect` finds them all")
    if summary.sorted_by_user:
        say(f"Left {counted(summary.sorted_by_user, 'image')} where you had put them")
    conclude(summary, output, into)
