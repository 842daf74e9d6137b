"""`Report`: an evaluation's decisions, the figures drawn from them, and its files."""

import json
import platform
from collections import Counter
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib.metadata import version
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuvis.categorize import Explanation
from gpuvis.evaluation import metrics
from gpuvis.evaluation.matches import MatchCounts
from gpuvis.evaluation.metrics import Decision, Threshold
from gpuvis.evaluation.screening import Skipped
from gpuvis.evaluation.settings import Settings
from gpuvis.io.atomic import replacing
from gpuvis.io.tables import write_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_DRAWN_CATEGORIES = 40  # a figure with more cannot be read
MOST_NAMED = 8  # labels in a line of the summary
PAGE, METRICS, DECISIONS = FILES = ("index.html", "metrics.json", "decisions.csv")


@dataclass(frozen=True, eq=False)
class Mistake:
    """A wrong decision, and the matches with the prototype that won."""

    decision: Decision
    explanation: Explanation


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `evaluate` found. Shares are in 0..1.

    Attributes:
        data: where the images are from.
        model: the model's stages and settings.
        decisions: one for each query of each trial.
        baseline_labels: what visual words said for each decision; empty if they were not run.
        mistakes: the surest wrong decisions.
        matches: the paper's Figures 7 and 8; None for a model without a hierarchy.
        skipped: the images that took no part.
        respelt: the model's label for each that the data spells another way.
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

    def summary(self) -> list[str]:
        """The main figures, as a few lines of text."""
        low, high = self.interval
        lines = [
            f"{self.accuracy:.1%} right in {len(self._known)} decisions on {self.data} "
            f"(95% interval over objects: {low:.1%} to {high:.1%})"
        ]
        if self.baseline_labels:
            lines.append(f"{self.baseline_accuracy:.1%} right with a bag of visual words")
        if self._unknown:
            labels = self.unknown_labels
            named = [*map(repr, labels[:MOST_NAMED]), *["..."] * (len(labels) > MOST_NAMED)]
            lines.append(
                f"{len(self._unknown)} more have a label that the model lacks "
                f"({', '.join(named)}) and do not count for accuracy; "
                f"{sum(decision.right for decision in self._unknown)} rightly got no label"
            )
        unknown = "those images" if self._unknown else "a category left out of the prototypes"
        for best in self.thresholds[:1]:
            lines.append(f"AUROC {self.auroc:.3f} for {unknown}")
            lines.append(
                f"--min-score {best.min_score} keeps {best.known_kept:.0%} of known images and "
                f"rejects {best.strangers_rejected:.0%} of unknown ones"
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
            "baseline_accuracy": self.baseline_accuracy,
            "left_out_auroc": self.auroc,
            "suggested_min_score": self.min_score,
            "thresholds": [asdict(threshold) for threshold in self.thresholds],
            "decisions": len(self._known),
            "objects": len({decision.sample.object for decision in self._known}),
            "strangers": len(self._unknown),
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
            "versions": {"python": platform.python_version()}
            | {name: version(name) for name in ("gpuvis", "torch", "numpy", "pillow")},
            "seconds": round(self.seconds, 1),
        }

    def records(self) -> list[dict[str, Any]]:
        """One dict per decision, as `pandas.DataFrame` takes them."""
        return [
            {
                "trial": decision.trial,
                "image": decision.sample.name,
                "object": decision.sample.object,
                "label": decision.sample.label,
                "predicted": decision.predicted,
                "score": round(decision.score, 4),
                "margin": round(decision.margin, 4),
                "known": decision.known,
                "right": decision.right,
            }
            for decision in self.decisions
        ]

    def numpy(self) -> dict[str, np.ndarray]:
        """The columns of `records` as arrays."""
        rows = self.records()
        return {column: np.array([row[column] for row in rows]) for column in rows[0]}

    def plot(self) -> "Figure":
        """The confusion matrix; of very many categories, those with the most errors."""
        from gpuvis.plot.evaluation import plot_confusion

        return plot_confusion(self.confusion, MOST_DRAWN_CATEGORIES)

    def save(self, folder: str | PathLike[str]) -> Path:
        """Writes index.html, metrics.json and decisions.csv. Returns the page's path."""
        from gpuvis.evaluation.page import render

        rows = self.records()
        with replacing(Path(folder, PAGE)) as page, replacing(Path(folder, METRICS)) as figures:
            page.write_text(render(self), "utf-8", "backslashreplace")
            figures.write_text(json.dumps(self.metrics(), indent=1) + "\n", "utf-8")
            write_table(Path(folder, DECISIONS), rows, list(rows[0]))
        return Path(folder, PAGE)
