"""The figures that sum up many decisions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from gpuvis.categorize import Result
from gpuvis.datasets.labelled import Sample

CONFIDENCE = 0.95
KEPT_SHARES = (0.99, 0.95, 0.9, 0.8)  # of the known images, for the table of thresholds
SCORE_DECIMALS = 3  # of a threshold that is meant to be typed


@dataclass(frozen=True, slots=True)
class Decision:
    """What a model said about one query.

    Attributes:
        known: whether the model has the query's category. Only these count for accuracy.
        rival: the best score of a category other than the true one, which is the score that
            the query gets if its category is left out. NaN if there is no other.
    """

    trial: int
    sample: Sample
    known: bool
    predicted: str | None
    score: float
    margin: float
    rival: float

    @property
    def right(self) -> bool:
        """Whether the label is the true one, or there is none for an unknown category."""
        return self.predicted == (self.sample.label if self.known else None)


@dataclass(frozen=True)
class Threshold:
    """A `min_score`, the share of known images that reach it, and of unknown ones that do not."""

    min_score: float
    known_kept: float
    strangers_rejected: float


def decide(trial: int, queries: Sequence[Sample], result: Result) -> list[Decision]:
    """The decisions in a model's `result` for `queries`."""
    own = np.array([sample.label for sample in queries], object)[:, None] == result.categories
    rivals = np.fmax.reduce(np.where(own, np.nan, result.scores.numpy(force=True)), 1)
    columns = (own.any(1).tolist(), result.labels, result.score.tolist(), result.margin.tolist())
    return [Decision(trial, *row) for row in zip(queries, *columns, rivals.tolist(), strict=True)]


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
