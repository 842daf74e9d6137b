"""The figures that sum up many decisions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from gpuvis.categorize import Result
from gpuvis.datasets.labelled import Sample

CONFIDENCE = 0.95
KEPT_SHARES = (0.99, 0.95, 0.9, 0.8)  # of the known images, for the table of thresholds
SCORE_DECIMALS = 3  # of a threshold that is meant to be typed


@dataclass(frozen=True, slots=True)
class Prototype:
    """A prototype's place in its trial's model, and its file."""

    number: int
    name: str


@dataclass(frozen=True, slots=True)
class Decision:
    """What a model said about one query.

    Attributes:
        known: whether the model has the query's category. Only these count for accuracy.
        rival: the best score of a category other than the true one. NaN if there is no other.
        best: the label that it gets without a `min_confidence`.
        categories: how many the model chose from.
        prototype, true_prototype: the nearest of the `predicted` category and of the true one.
    """

    trial: int
    sample: Sample
    known: bool
    predicted: str | None
    score: float
    margin: float
    rival: float
    confidence: float = 0.0
    best: str | None = None
    categories: int = 1
    prototype: Prototype | None = None
    true_prototype: Prototype | None = None

    @property
    def right(self) -> bool:
        """Whether the label is the true one, or there is none for an unknown category."""
        return self.predicted == (self.sample.label if self.known else None)


@dataclass(frozen=True)
class Threshold:
    """A `min_score`, the share of known images that reach it, and of unknown ones that do not."""

    min_score: float
    known_kept: float
    unknown_rejected: float


def decide(
    trial: int, queries: Sequence[Sample], result: Result, names: Sequence[str]
) -> list[Decision]:
    """The decisions in a model's `result` for `queries`. `names` are its prototypes' files."""
    truth = np.array([sample.label for sample in queries], object)[:, None]
    own, values = truth == result.categories, result.numpy()
    rivals = np.fmax.reduce(np.where(own, np.nan, values["scores"]), 1)
    nearest = np.where(truth == result.prototype_labels, values["prototype_scores"], -1).argmax(1)
    prototypes = [Prototype(at, name or f"prototype {at}") for at, name in enumerate(names)]
    best = replace(result, min_confidence=0).labels
    return [
        Decision(
            trial,
            sample,
            known=bool(own[row].any()),
            predicted=label,
            score=float(values["score"][row]),
            margin=float(values["margin"][row]),
            rival=float(rivals[row]),
            confidence=float(values["confidence"][row]),
            best=best[row],
            categories=len(result.categories),
            prototype=None if label is None else prototypes[values["prototype"][row]],
            true_prototype=prototypes[nearest[row]] if own[row].any() else None,
        )
        for row, (sample, label) in enumerate(zip(queries, result.labels, strict=True))
    ]


def accuracy(decisions: Sequence[Decision]) -> float:
    """The share of right decisions."""
    return sum(decision.right for decision in decisions) / len(decisions)


def interval(decisions: Sequence[Decision]) -> tuple[float, float]:
    """Wilson's interval for the accuracy, with the objects as its sample.

    Decisions about one object tend to agree, so counting them all would claim too much. Objects
    with unequal numbers of decisions count by Kish's effective sample size.
    """
    per_object = Counter(decision.sample.object for decision in decisions).values()
    count = len(decisions) ** 2 / sum(number**2 for number in per_object)
    share, spread = accuracy(decisions), NormalDist().inv_cdf((1 + CONFIDENCE) / 2) ** 2 / count
    centre = (share + spread / 2) / (1 + spread)
    half = (spread * share * (1 - share) + spread**2 / 4) ** 0.5 / (1 + spread)
    return max(0.0, centre - half), min(1.0, centre + half)


def auroc(known: np.ndarray, unknown: np.ndarray) -> float:
    """The chance that one of the (N,) known scores beats one of the (M,) unknown."""
    ordered = np.sort(unknown)
    beaten = np.searchsorted(ordered, known, "left") + np.searchsorted(ordered, known, "right")
    return float(beaten.mean() / (2 * len(ordered)))


def thresholds(known: np.ndarray, unknown: np.ndarray) -> list[Threshold]:
    """First the threshold with the most known images kept plus unknown rejected, then those
    that keep `KEPT_SHARES` of the known images."""
    grid = np.arange(10**SCORE_DECIMALS + 1) / 10**SCORE_DECIMALS
    kept = 1 - np.searchsorted(np.sort(known), grid) / len(known)
    rejected = np.searchsorted(np.sort(unknown), grid) / len(unknown)
    best = np.flatnonzero(np.isclose(kept + rejected, (kept + rejected).max()))
    picks = [best[len(best) // 2], *(np.flatnonzero(kept >= share)[-1] for share in KEPT_SHARES)]
    return [Threshold(float(grid[i]), float(kept[i]), float(rejected[i])) for i in picks]
