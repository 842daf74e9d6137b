"""`gpuvis fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gpuvis.cli.console import counted, cut_short, say, say_list
from gpuvis.cli.loading import chosen_device, load_categorizer
from gpuvis.cli.options import Device, Masks, MinScore
from gpuvis.cli.outputs import check_model_output
from gpuvis.cli.prototypes import lookalikes, save_model, unmasked, warn_of_spellings
from gpuvis.cli.switches import (
    EmbeddingName,
    MinConfidence,
    MirrorCounts,
    Paper,
    RotationCounts,
    SizeCounts,
    Switches,
    WorkingSide,
)
from gpuvis.errors import GpuvisError
from gpuvis.io.label_folders import NOT_LABELS

if TYPE_CHECKING:
    from gpuvis.core import Images

DEFAULT_MODEL = Path("model.safetensors")


def fit(
    prototypes: Annotated[
        Path,
        Argument(
            metavar="PROTOTYPES",
            help="A folder of <label>/<image> or of <label>.png files, or a COCO .json file.",
        ),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help=f"The model file to write. Default: that of --add-to, or {DEFAULT_MODEL}.",
        ),
    ] = None,
    masks: Masks = None,
    images_folder: Annotated[
        Path | None,
        Option("--images", metavar="DIR", help="A COCO file's pictures, if they are not near it."),
    ] = None,
    add_to: Annotated[
        Path | None,
        Option(metavar="MODEL", help="Add to this model, and keep its settings."),
    ] = None,
    mirror_counts: MirrorCounts = False,
    rotation_counts: RotationCounts = False,
    size_counts: SizeCounts = False,
    min_confidence: MinConfidence = None,
    min_score: MinScore = None,
    embedding: EmbeddingName = None,
    working_side: WorkingSide = None,
    paper: Paper = False,
    device: Device = None,
) -> None:
    """Make a model from one or more example images for each label."""
    switches = Switches(mirror_counts, rotation_counts, size_counts, embedding, working_side, paper)
    if add_to and (switches, min_score, min_confidence) != (Switches(), None, None):
        raise GpuvisError("--add-to keeps that model's settings; drop the others, or fit anew")
    output = output or add_to or DEFAULT_MODEL
    from gpuvis.categorize import Categorizer
    from gpuvis.io.atomic import check_not_input

    check_model_output(output)
    if add_to:
        model = load_categorizer(add_to, device)
    else:
        minima: dict[str, Any] = {
            "min_score": min_score or 0.0,
            "min_confidence": min_confidence or 0.0,
        }
        model = Categorizer(**switches.model().settings() | minima).to(chosen_device(device))
    if prototypes.is_dir():
        images, labels, notes = _from_folder(prototypes, masks, images_folder)
    else:
        images, labels, notes = _from_boxes(prototypes, masks, images_folder)
    mask_files = (mask for mask in images.masks if isinstance(mask, Path))
    check_not_input([output], [prototypes, *images.names, *mask_files])
    before = len(model.labels)
    (model.add if add_to else model.fit)(images, labels)
    if add_to:
        added = len(model.labels) - before
        known = f"; the model had the other {len(images) - added:,}" * (added < len(images))
        say(f"Added {counted(added, 'prototype')}{known}")
    save_model(model, output)
    for note in notes:
        say(note)
    warn_of_spellings(model)
    say_list(*unmasked(model))
    say_list(*lookalikes(model, model.lookalikes()))


def _from_folder(
    folder: Path, masks: Path | None, images_folder: Path | None
) -> tuple["Images", list[str], list[str]]:
    """The prototypes, their labels, and lines on the other files: a label may have gone missing."""
    from gpuvis.core import Images
    from gpuvis.io.find import Search, files_taken_for_masks

    if images_folder:
        raise GpuvisError("--images is for a COCO file; a folder of prototypes needs none")
    images, notes = Images(folder, masks), []
    labels = images.labelled()
    rows = [row for row, label in enumerate(labels) if label not in NOT_LABELS]
    if waiting := ", ".join(str(folder / name) for name in NOT_LABELS if name in labels):
        if not rows:
            raise GpuvisError(
                f"{waiting}: has no labels; move its images into {folder / '<label>'}"
            )
        notes.append(f"Left out {counted(len(labels) - len(rows), 'image')} in {waiting}")
    if passed_over := Search([folder], masks).passed_over:
        notes.append(f"Passed over {counted(passed_over, 'file')} as not images")
    if taken := files_taken_for_masks(folder):
        names = ", ".join(cut_short([*map(str, taken)]))
        notes.append(f"Took {counted(len(taken), 'file')} for masks, not prototypes: {names}")
    named = Images([images.sources[row] for row in rows], [images.masks[row] for row in rows])
    return named, [labels[row] for row in rows], notes


def _from_boxes(
    file: Path, masks: Path | None, images_folder: Path | None
) -> tuple["Images", list[str], list[str]]:
    from gpuvis.core import Images
    from gpuvis.datasets.coco import coco_prototypes

    if file.suffix.lower() != ".json":
        raise GpuvisError(f"{file}: is no folder of <label>/<image> files, nor a COCO .json file")
    if masks:
        raise GpuvisError("a COCO file holds its own masks; drop --masks")
    pictures, labels = coco_prototypes(file, images_folder)
    rows = [row for row, label in enumerate(labels) if label not in NOT_LABELS]
    notes = [f"Left out {counted(len(labels) - len(rows), 'object')} without a label"]
    named = Images([pictures[row] for row in rows])
    return named, [labels[row] for row in rows], notes * (len(rows) < len(labels))
