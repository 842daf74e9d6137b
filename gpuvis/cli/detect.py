"""`gpuvis detect`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gpuvis.cli.console import counted, say
from gpuvis.cli.jobs import check_table_output, conclude, label_counts, named_images, streaming
from gpuvis.cli.loading import load_categorizer
from gpuvis.cli.options import (
    Device,
    ImageFiles,
    MinScore,
    ModelFile,
    PathList,
    Ray,
    Resume,
)
from gpuvis.cli.switches import MinConfidence

LABELS_SHOWN = 100  # lines


def detect(
    model: ModelFile,
    images: ImageFiles = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .csv or .jsonl table, or a COCO .json file. Default: print CSV.",
        ),
    ] = None,
    path_list: PathList = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Also write each image with its objects' outlines.")
    ] = None,
    crops: Annotated[
        Path | None, Option(metavar="DIR", help="Also write each object's picture to DIR/<label>/.")
    ] = None,
    min_confidence: MinConfidence = None,
    min_score: MinScore = None,
    resume: Resume = False,
    ray: Ray = False,
    device: Device = None,
) -> None:
    """Find, label and count every object in images."""
    from gpuvis.batch import detect_files

    categorizer = load_categorizer(model, "cpu" if ray else device)
    check_table_output(output, path_list, model, categorizer)
    with streaming(output) as report:
        summary = detect_files(
            categorizer,
            named_images(images, path_list),
            output,
            draw=draw,
            crops=crops,
            resume=resume,
            min_score=min_score,
            min_confidence=min_confidence,
            ray=ray,
            ray_device=device,
            progress=report,
        )
    objects = counted(sum(summary.labels.values()), "object")
    say(f"Found {objects} in {counted(summary.images, 'image')}" + ":" * bool(summary.labels))
    for line in label_counts(summary, LABELS_SHOWN):
        say(f"  {line}")
    if summary.empty:
        say(f"Found nothing in {counted(summary.empty, 'image')}")
    conclude(summary, output, draw, crops)
