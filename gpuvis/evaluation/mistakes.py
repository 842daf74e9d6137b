"""The errors that a report shows, each beside the prototypes that it was compared with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gpuvis.categorize import Categorizer, Explanation
from gpuvis.evaluation.metrics import Decision
from gpuvis.evaluation.reading import Reader, thumbnail

SHOWN_MISTAKES = 24
EXPLAINED_MISTAKES = 3  # the first of those


@dataclass(frozen=True, eq=False)
class Mistake:
    """A wrong decision, with (H, W, 3 or 4) thumbnails.

    Attributes:
        image: the query.
        true_prototype: the nearest one of its own category; None if the model lacks that.
        prototype: the one whose label it got; None if it got none.
        explanation: of that label, for the first few mistakes.
    """

    decision: Decision
    image: np.ndarray
    true_prototype: np.ndarray | None
    prototype: np.ndarray | None
    explanation: Explanation | None


def errors_by_confidence(decisions: Iterable[Decision]) -> list[Decision]:
    """The wrong labels, the surest first, and then the known images that got none."""
    wrong = (decision for decision in decisions if not decision.right)
    return sorted(wrong, key=lambda d: (d.predicted is None, -d.confidence, -d.margin))


def worst_mistakes(
    earlier: Sequence[Mistake], decisions: Sequence[Decision], model: Categorizer, reader: Reader
) -> list[Mistake]:
    """The surest errors so far, one per object. `model` is the one that made these `decisions`."""
    pictured = {mistake.decision: mistake for mistake in earlier}
    worst: dict[str, Decision] = {}
    for decision in errors_by_confidence([*pictured, *decisions]):
        worst.setdefault(decision.sample.object, decision)
    prototypes = model.prototypes.pictures()

    def new(decision: Decision, explained: bool) -> Mistake:
        picture = reader.read(decision.sample, changed=True)
        own, taken = (
            thumbnail(prototypes[prototype.number]) if prototype else None
            for prototype in (decision.true_prototype, decision.prototype)
        )
        explained = explained and decision.predicted is not None
        why = model.explain(picture, label=decision.predicted) if explained else None
        return Mistake(decision, thumbnail(picture), own, taken, why)

    return [
        pictured.get(decision) or new(decision, rank < EXPLAINED_MISTAKES)
        for rank, decision in enumerate(list(worst.values())[:SHOWN_MISTAKES])
    ]
