"""Arguments and options that several commands share."""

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
ImageFiles = Annotated[
    list[Path] | None,
    Argument(metavar="IMAGES", help="Files, and folders to search.", readable=False),
]
PathList = Annotated[
    Path | None,
    Option("--list", metavar="FILE", help="More images, a path to a line; - reads stdin."),
]
Resume = Annotated[
    bool, Option("--resume", help="Keep the table's rows for files that have not changed.")
]
Ray = Annotated[
    bool, Option("--ray", help="Use all GPUs, or the cluster at RAY_ADDRESS, through Ray.")
]
