"""The options that set up a new model, for every command that fits one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gpuvis.errors import GpuvisError

if TYPE_CHECKING:
    from gpuvis.categorize import Categorizer

MirrorCounts = Annotated[bool, Option("--mirror-counts", help="A mirror image is another object.")]
RotationCounts = Annotated[
    bool, Option("--rotation-counts", help="A turned object is another object.")
]
SizeCounts = Annotated[
    bool, Option("--size-counts", help="A larger or smaller object is another object.")
]
MinConfidence = Annotated[
    float | None,
    Option(
        "--min-confidence", min=0, max=1, metavar="P", help="Give no label below this confidence."
    ),
]
EmbeddingName = Annotated[
    str | None,
    Option(
        "--embedding",
        metavar="NAME",
        help="Also compare by a pretrained network: a folder, or a name to download from the "
        "Hugging Face hub. Needs the extra gpuvis[embedding].",
    ),
]
WorkingSide = Annotated[
    int | None,
    Option(
        "--working-side",
        metavar="PIXELS",
        help="Find masks at this size, not at 256. It is slower, and small objects need none.",
    ),
]
Paper = Annotated[
    bool, Option("--paper", help="The paper's method as written, without verification.")
]


@dataclass(frozen=True)
class Switches:
    """The values of those options. `Switches()` is what a command gets without any."""

    mirror_counts: bool = False
    rotation_counts: bool = False
    size_counts: bool = False
    embedding: str | None = None
    working_side: int | None = None
    paper: bool = False

    def model(self) -> "Categorizer":
        """An unfitted model with these settings."""
        from gpuvis.categorize import Categorizer, Framing

        if self.embedding is not None and not self.embedding.strip():
            raise GpuvisError("--embedding is empty; name a network, such as facebook/dinov2-small")
        changes = ("mirror", "rotation", "size")
        settings: dict[str, Any] = {c: False for c in changes if getattr(self, f"{c}_counts")}
        if self.working_side is not None:
            settings["framing"] = Framing(working_side=self.working_side)
        build = Categorizer.paper if self.paper else Categorizer
        return build(embedding=self.embedding, **settings)
