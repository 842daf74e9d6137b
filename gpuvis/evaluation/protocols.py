"""Splitting labelled images into trials. No object is ever on both sides of one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from gpuvis.datasets.labelled import CANONICAL_VIEW, Sample, select_views
from gpuvis.errors import GpuvisError
from gpuvis.evaluation.settings import Settings

CODEBOOK_OBJECTS = 2  # per category in the paper's protocol, besides the prototype


@dataclass(frozen=True)
class Trial:
    """The images to fit on, the images to categorize, and those that only teach codebooks."""

    prototypes: list[Sample] = field(default_factory=list)
    queries: list[Sample] = field(default_factory=list)
    codebook: list[Sample] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.prototypes) + len(self.queries) + len(self.codebook)


def wanted_views(samples: Sequence[Sample], settings: Settings) -> list[Sample]:
    """The samples in the settings' views, or in the protocol's usual ones."""
    few_prototypes = settings.protocol in ("prototypes", "paper")
    canonical = few_prototypes and any(sample.view == CANONICAL_VIEW for sample in samples)
    return select_views(samples, settings.views or [CANONICAL_VIEW if canonical else "all"])


def plan(samples: Sequence[Sample], settings: Settings) -> list[Trial]:
    """The trials of the settings' protocol. A category with too few objects is never a query."""
    if settings.protocol == "model":
        return [Trial(queries=list(samples))]
    if len({sample.label for sample in samples}) < 2:
        raise GpuvisError("the data has fewer than two categories; give a folder per label")
    codebook = CODEBOOK_OBJECTS if settings.protocol == "paper" else 0
    if settings.protocol == "leave-one-out":
        trials = list(_left_out_in_turn(_objects(samples), settings.trials))
    else:
        views = grouped(samples, "view")
        trials = [
            trial
            for view in sorted(views, key=lambda view: (view != CANONICAL_VIEW, view))
            for trial in _known_in_turn(_objects(views[view]), settings, codebook)
        ]
    if not any(trial.queries for trial in trials):
        raise GpuvisError(
            f"no category has the {settings.prototypes + codebook + 1} objects that this protocol "
            "needs; give <label>/<image>, or <label>/<object>/<image> for views of one object"
        )
    return [trial for trial in trials if trial.queries]


def _known_in_turn(
    categories: list[list[list[Sample]]], settings: Settings, codebook: int
) -> Iterator[Trial]:
    """A category's examples are prototypes in every turn; its other objects take turns."""
    splits = [_split_examples(objects) for objects in categories]
    takes_turns = (
        len(rest) for fixed, rest in splits if len(fixed) < settings.prototypes + codebook
    )
    turns = max(1, min(settings.trials, max(takes_turns, default=1)))
    for turn in range(turns):
        trial = Trial()
        for fixed, rest in splits:
            start = turn * len(rest) // turns
            for place, images in enumerate(fixed + rest[start:] + rest[:start]):
                if place < (count := max(settings.prototypes, len(fixed))):
                    trial.prototypes.extend(images)
                elif place < count + codebook:
                    trial.codebook.extend(images)
                else:
                    trial.queries.extend(images)
        yield trial


def _split_examples(objects: list[list[Sample]]) -> tuple[list[list[Sample]], list[list[Sample]]]:
    examples = [images for images in objects if images[0].example]
    return examples, [images for images in objects if not images[0].example]


def _left_out_in_turn(categories: list[list[list[Sample]]], most_turns: int) -> Iterator[Trial]:
    """Where a category has more objects than there are turns, several leave at once."""
    turns = min(most_turns, max(map(len, categories)))
    for turn in range(turns):
        trial = Trial()
        for objects in categories:
            for place, images in enumerate(objects):
                left_out = place % turns == turn and len(objects) > 1 and not images[0].example
                (trial.queries if left_out else trial.prototypes).extend(images)
        yield trial


def _objects(samples: Iterable[Sample]) -> list[list[list[Sample]]]:
    """The samples by category and then by object."""
    by_label = grouped(samples, "label")
    return [list(grouped(by_label[label], "object").values()) for label in sorted(by_label)]


def grouped(samples: Iterable[Sample], attribute: str) -> dict[str, list[Sample]]:
    """The samples by the value of one attribute, in their order."""
    groups = defaultdict(list)
    for sample in samples:
        groups[getattr(sample, attribute)].append(sample)
    return groups
