"""`gpuvis inspect`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gpuvis.cli import prototypes
from gpuvis.cli.console import cut_short, printable, say
from gpuvis.cli.loading import load_categorizer
from gpuvis.cli.options import Device, ModelFile
from gpuvis.cli.outputs import check_figure_output, model_files

if TYPE_CHECKING:
    from gpuvis.categorize import Categorizer

CHANGES = {"rotation": "a turn", "mirror": "a mirror image", "size": "another size"}
MEANINGS = {None: "counts by its weight", True: "does not count", False: "counts in full"}


def inspect(
    model: ModelFile,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Also draw a figure: .png, .pdf or .svg."),
    ] = None,
    label: Annotated[
        str | None, Option(metavar="NAME", help="List and draw this category's prototypes only.")
    ] = None,
    page: Annotated[
        int, Option(min=1, metavar="N", help="Which page of a large model's prototypes to draw.")
    ] = 1,
    device: Device = None,
) -> None:
    """Show a model's categories, settings and prototypes."""
    from gpuvis.io.atomic import replacing
    from gpuvis.plot.model import cue_weights, pages_of, plot_model

    categorizer = load_categorizer(model, device)
    pages = pages_of(categorizer, label)
    if output:
        check_figure_output(output, model_files(model, categorizer))
    pairs = categorizer.lookalikes()
    figure = output and plot_model(categorizer, label, page, pairs)
    counts = Counter(categorizer.labels)
    listed = [f"{name}: {counts[name]:,}" for name in categorizer.categories]
    if label is not None:
        listed = prototypes.described(categorizer, (row for rows in pages for row in rows))
    weights = [f"{name}: {text}" for name, _, text in cue_weights(categorizer)]
    warnings = (prototypes.unmasked(categorizer), prototypes.lookalikes(categorizer, pairs))
    for heading, lines in (
        (f"{model}: {prototypes.size_of(categorizer)}", listed),
        ("Settings:", list(_settings(categorizer))),
        ("What a difference of one unit costs, in nats:", weights),
        *((heading, cut_short(lines)) for heading, lines in warnings),
    ):
        if lines:
            print("\n  ".join(map(printable, [heading, *lines])))
    if output and figure:
        with replacing(output) as scratch:
            figure.savefig(scratch)
        more = f": page {page} of {len(pages)}; --page draws another" * (len(pages) > 1)
        say(f"Wrote {output}{more}")


def _settings(model: "Categorizer") -> Iterator[str]:
    if model.decision != "verified":
        yield f"the paper's method, decided by the {model.decision} of matches"
    else:
        yield from (f"{words} {MEANINGS[getattr(model, name)]}" for name, words in CHANGES.items())
    yield f"min-confidence {model.min_confidence:g}, min-score {model.min_score:g}"
    yield f"working side {model.framing.working_side} pixels"
    if model.embedding is not None:
        yield f"embedding {model.embedding.network}"
