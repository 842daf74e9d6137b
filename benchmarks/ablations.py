"""Models that differ from the default, or from the paper's, in one part of the method."""

from collections.abc import Callable

from gpuvis.categorize import BlockVerifier, Categorizer, Occlusion
from gpuvis.hierarchy import ConceptualSpace, Hierarchy

ABLATIONS: dict[str, Callable[[], Categorizer]] = {
    "default": Categorizer,
    "rigid verification": lambda: Categorizer(verifier=BlockVerifier(reach=0)),
    "with the paper's poses too": lambda: Categorizer(traced=2),
    "the paper's poses alone": lambda: Categorizer(searched=False, traced=4),
    "without occlusion guesses": lambda: Categorizer(occlusion=Occlusion(sides=0)),
    "paper: count": Categorizer.paper,
    "paper: coverage": lambda: Categorizer.paper(decision="coverage"),
    "paper: count, without Gestalt": lambda: Categorizer.paper(
        hierarchy=Hierarchy.paper(grouping=None)
    ),
    "paper: count, fixed quantization": lambda: Categorizer.paper(
        hierarchy=Hierarchy.paper(space=ConceptualSpace(learned=False))
    ),
}
