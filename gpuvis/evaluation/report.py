"""`Report`: an evaluation's decisions, the figures drawn from them, and its files."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuvis.evaluation import confidence, metrics
from gpuvis.evaluation.confidence import OperatingPoint
from gpuvis.evaluation.files import DECISIONS, ERRORS, save_report
from gpuvis.evaluation.matches import MatchCounts
from gpuvis.evaluation.metrics import Decision, Threshold
from gpuvis.evaluation.mistakes import Mistake, errors_by_confidence
from gpuvis.evaluation.provenance import versions
from gpuvis.evaluation.screening import Skipped
from gpuvis.evaluation.settings import Settings
from gpuvis.evaluation.spelling import some_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_DRAWN_CATEGORIES = 40  # a figure with more cannot be read
UNEVEN = 0.05  # by which the largest category must exceed chance to be mentioned


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `evaluate` found. Shares are in 0..1.

    Attributes:
        data: where the images are from.
        model: the model's stages and settings.
        decisions: one for each query of each trial.
        baseline_labels: what visual words said for each decision; empty if they were not run.
        mistakes: the surest wrong decisions.
        matches: the paper's Figures 7 and 8; None unless `Settings.paper_figures` holds.
        skipped: the images that took no part.
        respelt: the model's label for each that the data spells another way.
        examples: how many images lay beside the categories' folders, and so were prototypes.
    """

    settings: Settings
    data: str
    model: dict[str, Any]
    device: str
    decisions: list[Decision]
    baseline_labels: list[str | None]
    mistakes: list[Mistake]
    matches: MatchCounts | None
    skipped: list[Skipped]
    seconds: float
    respelt: dict[str, str] = field(default_factory=dict)
    examples: int = 0

    def __repr__(self) -> str:
        low, high = self.interval
        return f"Report({self.accuracy:.1%} right, {low:.1%} to {high:.1%}, of {len(self._known)})"

    @cached_property
    def _known(self) -> list[Decision]:
        return [decision for decision in self.decisions if decision.known]

    @cached_property
    def _unknown(self) -> list[Decision]:
        return [decision for decision in self.decisions if not decision.known]

    @cached_property
    def unknown_labels(self) -> list[str]:
        """The data's labels that the model lacks. The right answer for their images is no label."""
        return sorted({decision.sample.label for decision in self._unknown})

    @property
    def accuracy(self) -> float:
        """The share of right labels among the queries whose category the model has."""
        return metrics.accuracy(self._known)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the accuracy, over objects."""
        return metrics.interval(self._known)

    @property
    def chance(self) -> float:
        """The accuracy of a random guess among the model's categories."""
        return float(np.mean([1 / decision.categories for decision in self._known]))

    @property
    def majority(self) -> float:
        """The accuracy of always giving the commonest label."""
        return max(Counter(d.sample.label for d in self._known).values()) / len(self._known)

    @cached_property
    def curve(self) -> list[OperatingPoint]:
        """The share of images kept and their accuracy, for each `min_confidence`."""
        return confidence.confidence_curve(self.decisions)

    @cached_property
    def operating_points(self) -> list[OperatingPoint]:
        """The points of `curve` that are worth a choice."""
        return confidence.operating_points(self.curve, len(self.decisions))

    @property
    def suggested(self) -> OperatingPoint | None:
        """The point that keeps most images with 95% right, or else 90% or 80%."""
        return confidence.suggested(self.operating_points)

    @property
    def min_confidence(self) -> float | None:
        """The `suggested` threshold: 0 if none is needed, and None if none is seen to help."""
        return self.suggested.min_confidence if self.suggested else None

    @property
    def withheld(self) -> int:
        """The decisions that the model's own `min_confidence` left without a label."""
        return sum(decision.predicted != decision.best for decision in self.decisions)

    @property
    def baseline_accuracy(self) -> float | None:
        """The accuracy of a bag of visual words on the same trials."""
        pairs = zip(self.baseline_labels, self.decisions, strict=False)
        right = sum(label == decision.sample.label for label, decision in pairs)
        return right / len(self._known) if self.baseline_labels else None

    @cached_property
    def confusion(self) -> dict[str, Counter[str | None]]:
        """For each true category, how often it got each label."""
        counts: dict[str, Counter[str | None]] = {}
        for decision in self.decisions:
            counts.setdefault(decision.sample.label, Counter())[decision.predicted] += 1
        return dict(sorted(counts.items()))

    @property
    def auroc(self) -> float | None:
        """How well the score tells known categories from unknown ones."""
        return metrics.auroc(*scores) if (scores := self._scores) else None

    @property
    def thresholds(self) -> list[Threshold]:
        """What a `min_score` does. The first is the suggested one."""
        return metrics.thresholds(*scores) if (scores := self._scores) else []

    @property
    def min_score(self) -> float | None:
        """The threshold that best keeps known categories and rejects others."""
        return self.thresholds[0].min_score if self._scores else None

    @cached_property
    def _scores(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Of known images and of unknown ones. Propagated scores depend on the whole collection.

        Only where the data has no unknown images does each query stand in for one, as if its
        category had been left out.
        """
        rivals = np.array([decision.rival for decision in self._unknown or self.decisions])
        if self.settings.propagate or np.isnan(rivals).all():
            return None
        return np.array([decision.score for decision in self._known]), rivals[~np.isnan(rivals)]

    def yardsticks(self) -> dict[str, float]:
        """The accuracies that the model's should beat, by how they come about."""
        shares = {"by chance": self.chance}
        if self.majority > self.chance + UNEVEN:
            shares["by always giving the commonest label"] = self.majority
        if self.baseline_accuracy is not None:
            shares["with a bag of visual words"] = self.baseline_accuracy
        return shares

    def advice(self) -> str:
        """What the `suggested` threshold does, in one line."""
        if not (point := self.suggested):
            return "no --min-confidence can be suggested: too few images are sure and right"
        if not point.min_confidence:
            return f"no --min-confidence is needed: {point.accuracy:.1%} of all labels are right"
        return (
            f"--min-confidence {point.min_confidence} keeps {point.kept:.0%} of the images, and "
            f"{point.accuracy:.1%} of those are right"
        )

    def summary(self) -> list[str]:
        """The main figures, as a few lines of text."""
        low, high = self.interval
        lines = [
            f"{self.accuracy:.1%} right in {len(self._known)} decisions on {self.data} "
            f"(95% interval over objects: {low:.1%} to {high:.1%})"
        ]
        lines.append(", ".join(f"{share:.1%} {how}" for how, share in self.yardsticks().items()))
        if self.withheld:
            labelled = [decision.right for decision in self.decisions if decision.predicted]
            lines.append(
                f"the model's --min-confidence withheld {self.withheld} labels; "
                f"{sum(labelled)} of the {len(labelled)} that it gave are right"
            )
        lines.append(self.advice())
        if self.examples:
            lines.append(
                f"images beside the folders were their labels' prototypes: {self.examples}"
            )
        if self._unknown:
            lines.append(
                f"{len(self._unknown)} more have a label that the model lacks "
                f"({some_of(self.unknown_labels)}) and do not count for accuracy; "
                f"{sum(decision.right for decision in self._unknown)} rightly got no label"
            )
        unknown = "those images" if self._unknown else "a category left out of the prototypes"
        bound = "" if self._unknown else "up to "
        for best in self.thresholds[:1]:
            lines.append(f"AUROC {self.auroc:.3f} for {unknown}")
            lines.append(
                f"--min-score {best.min_score} keeps {best.known_kept:.0%} of known images and "
                f"rejects {bound}{best.unknown_rejected:.0%} of unknown ones"
            )
        return lines

    def metrics(self) -> dict[str, Any]:
        """The figures with all that is needed to repeat them, as JSON values."""
        trials: dict[int, list[Decision]] = {}
        for decision in self._known:
            trials.setdefault(decision.trial, []).append(decision)
        clutter = self.settings.clutter and fspath(self.settings.clutter)
        return {
            "accuracy": self.accuracy,
            "interval": list(self.interval),
            "chance": self.chance,
            "majority": self.majority,
            "suggested_min_confidence": self.min_confidence,
            "operating_points": [asdict(point) for point in self.operating_points],
            "withheld": self.withheld,
            "baseline_accuracy": self.baseline_accuracy,
            "left_out_auroc": self.auroc,
            "suggested_min_score": self.min_score,
            "thresholds": [asdict(threshold) for threshold in self.thresholds],
            "decisions": len(self._known),
            "objects": len({decision.sample.object for decision in self._known}),
            "unknown_images": len(self._unknown),
            "strangers": len(self._unknown),  # the older name, which scripts may read
            "unknown_labels": self.unknown_labels,
            "respelt_labels": self.respelt,
            "trial_accuracies": [metrics.accuracy(decisions) for decisions in trials.values()],
            "confusion": [
                {"label": label, "predicted": predicted, "count": count}
                for label, counts in self.confusion.items()
                for predicted, count in counts.most_common()
            ],
            "matches": self.matches.metrics() if self.matches else None,
            "skipped": [asdict(skipped) for skipped in self.skipped],
            "data": self.data,
            "settings": asdict(self.settings)
            | {"clutter": clutter, "views": [*self.settings.views]},
            "model": self.model,
            "device": self.device,
            "versions": versions(),
            "seconds": round(self.seconds, 1),
        }

    def records(self) -> list[dict[str, Any]]:
        """One dict per decision, as `pandas.DataFrame` takes them."""
        return [_record(decision) for decision in self.decisions]

    def errors(self) -> list[dict[str, Any]]:
        """The `records` of all wrong decisions, the surest first."""
        return [_record(decision) for decision in errors_by_confidence(self.decisions)]

    def numpy(self) -> dict[str, np.ndarray]:
        """The columns of `records` as arrays."""
        rows = self.records()
        return {column: np.array([row[column] for row in rows]) for column in rows[0]}

    def plot(self) -> "Figure":
        """The confusion matrix; of very many categories, those with the most errors."""
        from gpuvis.plot.evaluation import plot_confusion

        return plot_confusion(self.confusion, MOST_DRAWN_CATEGORIES)

    def plot_confidence(self) -> "Figure":
        """Accuracy against the share of images kept, as `min_confidence` rises."""
        from gpuvis.plot.evaluation import plot_accuracy_kept

        curve = [(point.kept, point.accuracy) for point in self.curve]
        marks = {p.min_confidence: (p.kept, p.accuracy) for p in self.operating_points}
        return plot_accuracy_kept(curve, marks, self.min_confidence, self.chance)

    def save(self, folder: str | PathLike[str]) -> Path:
        """Writes the page, the metrics and the tables. Returns the page's path."""
        rows = self.records()
        tables = {DECISIONS: (rows, [*rows[0]]), ERRORS: (self.errors(), [*rows[0]])}
        return save_report(self, "report.html", tables, Path(folder))


def _record(decision: Decision) -> dict[str, Any]:
    return {
        "trial": decision.trial,
        "image": decision.sample.name,
        "object": decision.sample.object,
        "label": decision.sample.label,
        "predicted": decision.predicted,
        "score": round(decision.score, 4),
        "margin": round(decision.margin, 4),
        "known": decision.known,
        "right": decision.right,
        "confidence": round(decision.confidence, 4),
        "prototype": decision.prototype and decision.prototype.name,
        "true_prototype": decision.true_prototype and decision.true_prototype.name,
    }
