"""`gpuvis fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gpuvis.cli.console import counted, say
from gpuvis.cli.loading import chosen_device, load_categorizer
from gpuvis.cli.options import Device, Masks, MinScore
from gpuvis.errors import GpuvisError

if TYPE_CHECKING:
    from gpuvis.categorize import Categorizer

SHOWN = 10  # lines of each list
DEFAULT_MODEL = Path("model.safetensors")
MAX_WORKING_SIDE = 4096  # pixels; one image then takes over half a gigabyte


def fit(
    prototypes: Annotated[
        Path,
        Argument(metavar="PROTOTYPES", help="A folder of <label>/<image> or of <label>.png files."),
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
    add_to: Annotated[
        Path | None,
        Option(metavar="MODEL", help="Add to this model, and keep its settings."),
    ] = None,
    mirror_counts: Annotated[
        bool, Option("--mirror-counts", help="A mirror image is another object.")
    ] = False,
    rotation_counts: Annotated[
        bool, Option("--rotation-counts", help="A turned object is another object.")
    ] = False,
    size_counts: Annotated[
        bool, Option("--size-counts", help="A larger or smaller object is another object.")
    ] = False,
    min_score: MinScore = None,
    working_side: Annotated[
        int | None,
        Option(metavar="PIXELS", help="Reduce images to this, not 256: for small objects."),
    ] = None,
    paper: Annotated[
        bool, Option("--paper", help="The paper's method as written, without verification.")
    ] = False,
    device: Device = None,
) -> None:
    """Make a model from one or more example images for each label."""
    counting = {"mirror": mirror_counts, "rotation": rotation_counts, "size": size_counts}
    settings: dict[str, Any] = {change: False for change, counts in counting.items() if counts}
    if min_score is not None:
        settings["min_score"] = min_score
    if add_to and (paper or settings or working_side is not None):
        raise GpuvisError("--add-to keeps that model's settings; drop the others, or fit anew")
    if working_side is not None and not 0 < working_side <= MAX_WORKING_SIDE:
        raise GpuvisError(
            f"--working-side is {working_side}; use a number of pixels up to {MAX_WORKING_SIDE}"
        )
    output = output or add_to or DEFAULT_MODEL
    from gpuvis.categorize import Categorizer, Framing
    from gpuvis.core import Images
    from gpuvis.io.atomic import check_not_input, check_writable
    from gpuvis.io.find import Search, files_taken_for_masks
    from gpuvis.io.image_file import is_image

    check_writable(output)
    if is_image(output):  # as after `-o prototypes/*`
        raise GpuvisError(f"{output}: is an image; write the model to another file")
    if not prototypes.is_dir():
        raise GpuvisError(f"{prototypes}: is no folder; give one of <label>/<image> files")
    images = Images(prototypes, masks)
    check_not_input([output], [*images.paths, *(m for m in images.masks if isinstance(m, Path))])
    if add_to:
        model = load_categorizer(add_to, device)
        before = len(model.labels)
        model.add(images)
        added = len(model.labels) - before
        known = f"; the model had the other {len(images) - added:,}" * (added < len(images))
        say(f"Added {counted(added, 'prototype')}{known}")
    else:
        if working_side is not None:
            settings["framing"] = Framing(working_side=working_side)
        build = Categorizer.paper if paper else Categorizer
        model = build(**settings)
        model.to(chosen_device(device)).fit(images)
    model.save(output)
    say(
        f"Wrote {output}: {counted(len(model.labels), 'prototype')} of "
        f"{counted(len(model.categories), 'category')}"
    )
    if passed_over := Search([prototypes], masks).passed_over:  # a label may have gone missing
        say(f"Passed over {counted(passed_over, 'file')} as not images")
    if taken := files_taken_for_masks(prototypes):
        names = [*map(str, taken[:SHOWN]), *["..."] * (len(taken) > SHOWN)]
        say(f"Took {counted(len(taken), 'file')} for masks, not prototypes: {', '.join(names)}")
    _report_unmasked(model)
    _report_lookalikes(model)


def _report_unmasked(model: "Categorizer") -> None:
    names = [name for name, masked in zip(model.names, model.masked, strict=True) if not masked]
    if names:
        say(f"No mask for {counted(len(names), 'prototype')}, whose background will match too:")
    for name in names[:SHOWN]:
        say(f"  {name}")


def _report_lookalikes(model: "Categorizer") -> None:
    pairs = model.lookalikes()
    if pairs:
        say(f"{counted(len(pairs), 'pair')} of prototypes can hardly be told apart:")
    for pair in pairs[:SHOWN]:
        first, second = (f"{model.labels[i]} ({model.names[i]})" for i in (pair.first, pair.second))
        say(f"  {first} and {second}: score {pair.score:.2f}")
