"""`gpuvis evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from gpuvis.cli.console import SOME_UNREADABLE, counted, printable, progress, say
from gpuvis.cli.loading import chosen_device, load_categorizer
from gpuvis.cli.options import Device, Masks
from gpuvis.errors import GpuvisError

if TYPE_CHECKING:
    from gpuvis.evaluation import Report

PROTOCOL_HELP = (
    "prototypes (the default): each object in turn is the prototype. paper: the paper's "
    "experiment. leave-one-out: each object in turn is the query. model: --model as it is."
)


def evaluate(
    data: Annotated[
        Path | None,
        Argument(
            metavar="DATA", help="A folder per label, or ETH-80. Default: synthetic pictures."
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
        bool, Option("--tabletop", help="Lay the queries anyhow on a plain surface, unmasked.")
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
    seed: Annotated[int, Option(metavar="N", help="Decides the changes.")] = 0,
    download: Annotated[
        bool, Option("--download", help="Fetch ETH-80 into DATA, unless it is there.")
    ] = False,
    masks: Masks = None,
    device: Device = None,
) -> None:
    """Measure accuracy on labelled images, and write a report."""
    import gpuvis as gv
    from gpuvis.evaluation.report import FILES
    from gpuvis.io.atomic import check_not_input, check_writable

    for name in FILES:
        check_writable(output / name)
    check_not_input([output / name for name in FILES], [model])
    if protocol == "model" and not model:
        raise GpuvisError("the protocol 'model' needs --model FILE")
    untrained = gv.Categorizer.paper if protocol == "paper" else gv.Categorizer
    categorizer = (
        load_categorizer(model, device) if model else untrained().to(chosen_device(device))
    )
    if download:
        from gpuvis.datasets import ETH80

        if data is None:
            raise GpuvisError("--download needs DATA, the folder that ETH-80 goes into")
        data = ETH80(data, download=True).folder
    with progress("images") as shown:
        report = gv.evaluate(
            categorizer,
            data,
            masks=masks,
            progress=shown,
            protocol=protocol or ("model" if model else "prototypes"),
            prototypes=prototypes,
            trials=trials,
            views=view or (),
            turn=turn,
            occlude=occlude,
            unmask=unmask,
            tabletop=tabletop,
            clutter=clutter,
            change_prototypes=change_prototypes,
            propagate=propagate,
            baseline=baseline,
            seed=seed,
        )
    page = report.save(output)
    for line in report.summary():
        print(printable(line))
    _report_inputs(report)
    say(f"wrote {page}")
    if any(skipped.unreadable for skipped in report.skipped):
        raise Exit(SOME_UNREADABLE)


def _report_inputs(report: "Report") -> None:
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
