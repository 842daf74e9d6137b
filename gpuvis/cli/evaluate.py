"""`gpuvis evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from gpuvis.cli.console import SOME_UNREADABLE, counted, printable, progress, say
from gpuvis.cli.loading import chosen_device, load_categorizer
from gpuvis.cli.options import Device, Masks, MinScore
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

if TYPE_CHECKING:
    from gpuvis.categorize import Categorizer
    from gpuvis.evaluation import DetectionReport, Report

PROTOCOL_HELP = (
    "prototypes (the default): each object in turn is the prototype. paper: the paper's "
    "experiment. leave-one-out: each object in turn is the query. model: --model as it is."
)


def evaluate(
    data: Annotated[
        Path | None,
        Argument(
            metavar="DATA",
            help="A folder per label, ETH-80, or a COCO .json file. Default: synthetic pictures.",
        ),
    ] = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The report's folder.")
    ] = Path("report"),
    model: Annotated[
        Path | None,
        Option(metavar="FILE", help="Test this model, or use its settings with --protocol."),
    ] = None,
    protocol: Annotated[str | None, Option(metavar="NAME", help=PROTOCOL_HELP)] = None,
    prototypes: Annotated[
        int, Option("--prototypes", "-k", metavar="K", help="Prototype objects per category.")
    ] = 1,
    trials: Annotated[int, Option(metavar="N", help="The most turns to take, per view.")] = 10,
    view: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A view of ETH-80, such as 090-000, or all. Repeatable."),
    ] = None,
    turn: Annotated[bool, Option("--turn", help="Turn, shrink and move the queries.")] = False,
    occlude: Annotated[bool, Option("--occlude", help="Cut a quarter off each query.")] = False,
    unmask: Annotated[bool, Option("--unmask", help="Drop the queries' masks.")] = False,
    tabletop: Annotated[
        bool, Option("--tabletop", help="Lay the queries on a plain surface, turned and unmasked.")
    ] = False,
    clutter: Annotated[
        Path | None,
        Option(metavar="DIR", help="Put the queries on this folder's photographs, unmasked."),
    ] = None,
    change_prototypes: Annotated[
        bool, Option("--change-prototypes", help="Change the prototypes like the queries.")
    ] = False,
    propagate: Annotated[
        bool, Option("--propagate", help="Use the likeness among the queries too.")
    ] = False,
    baseline: Annotated[bool, Option(help="Also run a bag of visual words.")] = True,
    seed: Annotated[
        int, Option(metavar="N", help="Decides the changes, and which boxes are prototypes.")
    ] = 0,
    download: Annotated[
        bool, Option("--download", help="Fetch ETH-80 into DATA, unless it is there.")
    ] = False,
    paper_figures: Annotated[
        bool, Option("--paper-figures", help="Draw the paper's Figures 7 and 8 for any model.")
    ] = False,
    masks: Masks = None,
    images_folder: Annotated[
        Path | None,
        Option("--images", metavar="DIR", help="A COCO file's pictures, if they are not near it."),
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
    """Measure a model on labelled images or boxes, and write a report."""
    from gpuvis import evaluation
    from gpuvis.evaluation.files import FILES
    from gpuvis.io.atomic import check_not_input, check_writable

    for name in FILES:
        check_writable(output / name)
    check_not_input([output / name for name in FILES], [model, data])
    if protocol == "model" and not model:
        raise GpuvisError("the protocol 'model' needs --model FILE")
    settings: dict[str, Any] = {
        "protocol": protocol or ("model" if model else "prototypes"),
        "prototypes": prototypes,
        "trials": trials,
        "views": view or (),
        "turn": turn,
        "occlude": occlude,
        "unmask": unmask,
        "tabletop": tabletop,
        "clutter": clutter,
        "change_prototypes": change_prototypes,
        "propagate": propagate,
        "baseline": baseline,
        "seed": seed,
        "paper_figures": paper_figures or None,
    }
    coco = (
        data
        if data and (data.is_file() or (data.suffix.lower() == ".json" and not data.is_dir()))
        else None
    )
    if coco:
        _check_suits_boxes(settings | {"masks": masks, "download": download, "paper": paper})
    elif images_folder:
        raise GpuvisError("--images goes with a COCO file; drop it, or name one as DATA")
    switches = Switches(mirror_counts, rotation_counts, size_counts, embedding, working_side, paper)
    categorizer = _categorizer(model, switches, settings["protocol"], device)
    for name, least in (("min_score", min_score), ("min_confidence", min_confidence)):
        if least is not None:
            setattr(categorizer, name, least)
    if download:
        from gpuvis.datasets import ETH80

        if data is None:
            raise GpuvisError("--download needs DATA, the folder that ETH-80 goes into")
        data = ETH80(data, download=True).folder
    report: Report | DetectionReport
    with progress("images") as shown:
        if coco:
            report = evaluation.evaluate_detection(
                categorizer, coco, images_folder, prototypes=prototypes, seed=seed, progress=shown
            )
        else:
            report = evaluation.evaluate(categorizer, data, masks=masks, progress=shown, **settings)
    page = report.save(output)
    for line in report.summary():
        print(printable(line))
    _report_inputs(report)
    say(f"wrote {page}")
    if any(skipped.unreadable for skipped in report.skipped):
        raise Exit(SOME_UNREADABLE)


def _categorizer(
    file: Path | None, switches: Switches, protocol: str, device: str | None
) -> "Categorizer":
    """The model to test as it is, or an unfitted one with the settings to test."""
    if file is None:
        switches = replace(switches, paper=switches.paper or protocol == "paper")
        return switches.model().to(chosen_device(device))
    if switches != Switches():
        raise GpuvisError(
            "--model keeps its settings but for the two --min options; drop the others"
        )
    model = load_categorizer(file, device)
    return model if protocol == "model" else model.remove(*model.categories)


def _check_suits_boxes(given: dict[str, Any]) -> None:
    """Refuses the options that a COCO file would leave without effect."""
    from gpuvis.evaluation import Settings

    if given["protocol"] not in ("model", "prototypes"):
        raise GpuvisError("a COCO file takes the protocol 'prototypes' or 'model'; use one of them")
    for name, value in given.items():
        usual = getattr(Settings, name, None)
        if value and value != usual and name not in ("protocol", "prototypes", "seed"):
            option = name.replace("_", "-").replace("views", "view")
            raise GpuvisError(f"--{option} does not go with a COCO file; drop it")


def _report_inputs(report: "Report | DetectionReport") -> None:
    from gpuvis.evaluation.screening import KNOWN_OBJECT, UNUSABLE

    for theirs, ours in report.respelt.items():
        say(f"took the label {theirs!r} for the model's {ours!r}, as another spelling")
    for skipped in report.skipped:
        if skipped.unreadable or skipped.reason == UNUSABLE:
            say(f"{skipped.name}: {skipped.reason}")
    if known := sum(skipped.reason == KNOWN_OBJECT for skipped in report.skipped):
        say(f"left out {counted(known, 'image')} of objects that are prototypes of the model")
    if others := len(report.skipped) - known:
        say(f"{counted(others, 'image')} took no part; the report says why")
