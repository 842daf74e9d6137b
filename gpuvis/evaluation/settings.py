"""`Settings`: everything that decides an evaluation besides the model and the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

from gpuvis.errors import GpuvisError

PROTOCOLS = ("prototypes", "paper", "leave-one-out", "model")


@dataclass(frozen=True)
class Settings:
    """The keyword arguments of `evaluate`.

    Attributes:
        protocol: which images are prototypes and which are queries.
            "prototypes": a few objects of each category in turn, and the others as queries.
            "paper": one object in turn; the next two only teach its category's codebook.
            "leave-one-out": one object of each category in turn is the query.
            "model": the fitted model as it is, and every image that is not its prototype.
        prototypes: objects per category in the protocol "prototypes".
        trials: the most turns that a protocol takes, per view.
        views: of ETH-80, or "all". Default: the side view where few objects are prototypes.
        turn: give each query any angle and position, and 0.6 to 1 times its size.
        occlude: cut a quarter of each query's object off.
        unmask: drop the queries' masks.
        tabletop: turn each query and lay it on a plain surface, with no mask.
        clutter: a folder of photographs; each query is put on one, with no mask.
        change_prototypes: apply those five changes to the prototypes too.
        propagate: categorize each trial's queries together, with `Categorizer.propagate`.
        baseline: also run a bag of visual words on the same trials.
        paper_figures: count the hierarchy's matches for the paper's Figures 7 and 8. Default: where
            the hierarchy decides, and in the protocol "paper".
        seed: decides the changes.
    """

    protocol: str = "prototypes"
    prototypes: int = 1
    trials: int = 10
    views: Sequence[str] = ()
    turn: bool = False
    occlude: bool = False
    unmask: bool = False
    tabletop: bool = False
    clutter: str | PathLike[str] | None = None
    change_prototypes: bool = False
    propagate: bool = False
    baseline: bool = True
    seed: int = 0
    paper_figures: bool | None = None

    def __post_init__(self) -> None:
        views = [self.views] if isinstance(self.views, str) else self.views
        object.__setattr__(self, "views", tuple(views))
        if self.protocol not in PROTOCOLS:
            raise GpuvisError(f"no protocol {self.protocol!r}; use one of {', '.join(PROTOCOLS)}")
        fewest_trials = 2 if self.protocol == "leave-one-out" else 1
        for name, least in (("prototypes", 1), ("trials", fewest_trials), ("seed", 0)):
            if getattr(self, name) < least:
                raise GpuvisError(f"{name} is {getattr(self, name)}; use {least} or more")
        if self.prototypes != 1 and self.protocol != "prototypes":
            raise GpuvisError(
                f"the protocol {self.protocol!r} takes no number of prototypes; "
                "use the protocol 'prototypes'"
            )
        if self.tabletop and self.clutter:
            raise GpuvisError("tabletop and clutter both replace the background; choose one")
        if self.change_prototypes and (self.protocol == "model" or not self.changes):
            raise GpuvisError(
                "change_prototypes needs a change, such as unmask, and a protocol that fits "
                "prototypes from the data"
            )

    @property
    def changes(self) -> list[str]:
        """The names of the changes that are on."""
        names = ("occlude", "unmask", "turn", "tabletop", "clutter")
        return [name for name in names if getattr(self, name)]
