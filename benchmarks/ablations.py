"""Models that differ from the default, or from the paper's, in one part of the method."""

from collections.abc import Callable

from gpuvis.categorize import Categorizer, ColourHistogram, Occlusion
from gpuvis.hierarchy import ConceptualSpace, Gestalt, Hierarchy, SynchronousMatcher

ABLATIONS: dict[str, Callable[[], Categorizer]] = {
    "default": Categorizer,
    "rotation search alone": lambda: Categorizer(hierarchy=None),
    "hierarchy's poses alone": lambda: Categorizer(searched=False, traced=4),
    "its poses, wider beams": lambda: Categorizer(
        searched=False,
        traced=4,
        hierarchy=Hierarchy(matcher=SynchronousMatcher(beam=96, matches=4)),
    ),
    "its poses, with Gestalt": lambda: Categorizer(
        searched=False, traced=4, hierarchy=Hierarchy(grouping=Gestalt())
    ),
    "without colour": lambda: Categorizer(colour=ColourHistogram(weight=0)),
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
