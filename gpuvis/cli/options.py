"""Arguments and options that several commands share. Each option's default is None."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that `gpuvis fit` wrote.")]
Device = Annotated[
    str | None,
    Option("--device", metavar="NAME", help="cpu, cuda or cuda:N. Default: CUDA if there is one."),
]
Masks = Annotated[
    Path | None,
    Option(
        "--masks",
        metavar="DIR",
        help="A folder with a mask for every image, named like it and bright on the object.",
    ),
]
BatchSize = Annotated[
    int | None,
    Option("--batch-size", min=1, metavar="N", help="Images at once. Default: what suits memory."),
]
MinScore = Annotated[
    float | None,
    Option("--min-score", min=0, max=1, metavar="X", help="Give no label below this score."),
]
