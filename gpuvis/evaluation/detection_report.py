"""`DetectionReport`: found objects beside the true ones, their figures, and its files."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuvis.datasets.coco import AnnotatedImage
from gpuvis.evaluation.boxes import Comparison, Ranking, ranking
from gpuvis.evaluation.confidence import LEVELS
from gpuvis.evaluation.files import COUNTS, DECISIONS, ERRORS, save_report
from gpuvis.evaluation.provenance import versions
from gpuvis.evaluation.screening import Skipped
from gpuvis.evaluation.settings import Settings
from gpuvis.evaluation.spelling import some_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_PICTURES = 6
COLUMNS = ("image", "outcome", "label", "predicted", "confidence", "x0", "y0", "x1", "y1")
COUNT_COLUMNS = ("image", "label", "true", "found")
FAULTS = ("wrong label", "no label", "false", "missed")  # the outcomes that are errors


@dataclass(frozen=True, eq=False, repr=False)
class DetectionReport:
    """What `evaluate_detection` found. A match has the right label and an IoU of 0.5 or more.

    Attributes:
        categories: the model's.
        images, comparisons: the pictures that were tested, and the objects of each.
        settings, ..., respelt: as in `Report`.
    """

    settings: Settings
    data: str
    model: dict[str, Any]
    device: str
    categories: list[str]
    images: list[AnnotatedImage]
    comparisons: list[Comparison]
    skipped: list[Skipped]
    seconds: float
    respelt: dict[str, str]

    def __repr__(self) -> str:
        return f"DetectionReport(precision {self.precision:.1%}, recall {self.recall:.1%})"

    @cached_property
    def _named(self) -> Ranking:
        return ranking(self.comparisons, set(self.categories))

    @cached_property
    def _located(self) -> Ranking:
        return ranking(self.comparisons)

    @cached_property
    def _by_category(self) -> dict[str, Ranking]:
        return {label: ranking(self.comparisons, {label}) for label in self.categories}

    @cached_property
    def _average_precision(self) -> np.ndarray:
        rankings = self._by_category.values()
        return np.mean([one.average_precision() for one in rankings if one.objects], 0)

    @property
    def precision(self) -> float:
        """The share of the labelled objects that match a true one."""
        return self._named.at()[0]

    @property
    def recall(self) -> float:
        """The share of the true objects of the model's categories that are matched."""
        return self._named.at()[1]

    @property
    def ap(self) -> float:
        """COCO's average precision: the mean over categories and over IoUs from 0.5 to 0.95."""
        return float(self._average_precision.mean())

    @property
    def ap50(self) -> float:
        """The average precision at an IoU of 0.5."""
        return float(self._average_precision[0])

    @cached_property
    def min_confidence(self) -> float:
        """The lowest threshold with the best F1 score."""
        precision, recall = np.transpose([self._named.at(level) for level in LEVELS])
        return float(LEVELS[(precision * recall / (precision + recall).clip(1e-12)).argmax()])

    @cached_property
    def unknown_labels(self) -> list[str]:
        """The data's labels that the model lacks."""
        labels = {label for one in self.comparisons for label in one.truth.label}
        return sorted(labels - set(self.categories))

    @cached_property
    def _counts(self) -> np.ndarray:
        """(pictures, 2, categories) the true and the found numbers, outside of crowds."""
        rows = []
        for one in self.comparisons:
            in_crowd = np.append(one.truth.crowd, False)[one.named[:, 0]]
            both = Counter(one.truth.label[~one.truth.crowd]), Counter(one.found.label[~in_crowd])
            rows.append([[counts[label] for label in self.categories] for counts in both])
        return np.array(rows)

    @cached_property
    def _surplus(self) -> np.ndarray:
        return self._counts[:, 1] - self._counts[:, 0]

    @property
    def count_error(self) -> float:
        """By how many objects a picture's total is off, on average."""
        return float(np.abs(self._surplus.sum(1)).mean())

    def summary(self) -> list[str]:
        """The main figures, as a few lines of text."""
        figures = self.metrics()
        located, best = figures["any_label"], figures["at_suggested_min_confidence"]
        lines = [
            f"precision {self.precision:.1%} and recall {self.recall:.1%} for "
            f"{figures['objects']} objects in {len(self.images)} pictures of {self.data}",
            f"AP {self.ap:.1%}, and {self.ap50:.1%} at an IoU of 0.5",
            f"whatever the label: precision {located['precision']:.1%} and recall "
            f"{located['recall']:.1%}",
            f"a picture's count is off by {self.count_error:.2f} on average; "
            f"{figures['exact_counts']:.0%} of the pictures have every label's count right",
        ]
        if self.min_confidence:
            lines.append(
                f"--min-confidence {self.min_confidence} gives precision {best['precision']:.1%} "
                f"and recall {best['recall']:.1%}"
            )
        if self.unknown_labels:
            lines.append(
                f"objects with a label that the model lacks ({some_of(self.unknown_labels)}) "
                "do not count for recall"
            )
        return lines

    def metrics(self) -> dict[str, Any]:
        """The figures with all that is needed to repeat them, as JSON values."""
        errors = np.abs(self._surplus).mean(0).tolist()
        return {
            **_shares(self._named),
            "ap": self.ap,
            "ap50": self.ap50,
            "count_error": self.count_error,
            "exact_counts": float((self._surplus == 0).all(1).mean()),
            "any_label": _shares(self._located),
            "suggested_min_confidence": self.min_confidence,
            "at_suggested_min_confidence": _shares(self._named, self.min_confidence),
            "pictures": len(self.images),
            "objects": self._named.objects,
            "categories": [
                {"label": label, "objects": one.objects, **_shares(one), "count_error": error}
                | {"ap": float(one.average_precision().mean()) if one.objects else None}
                for (label, one), error in zip(self._by_category.items(), errors, strict=True)
            ],
            "unknown_labels": self.unknown_labels,
            "respelt_labels": self.respelt,
            "skipped": [asdict(skipped) for skipped in self.skipped],
            "data": self.data,
            "settings": {n: getattr(self.settings, n) for n in ("protocol", "prototypes", "seed")},
            "model": self.model,
            "device": self.device,
            "versions": versions(),
            "seconds": round(self.seconds, 1),
        }

    @cached_property
    def _rows(self) -> list[list[dict[str, Any]]]:
        return [
            [dict(zip(COLUMNS, (image.name, *row), strict=True)) for row in self._outcomes(one)]
            for image, one in zip(self.images, self.comparisons, strict=True)
        ]

    def _outcomes(self, one: Comparison) -> Iterator[tuple[Any, ...]]:
        """All `COLUMNS` but the first, for each found object and then for each missed one."""
        found, truth, named = one.found, one.truth, one.named[:, 0]
        located = one.located[:, 0]
        taken = np.isin(located, named)
        spare = np.where(taken, -1, located)
        match = np.where(named >= 0, named, spare)
        for at, label, confidence, box in zip(
            match, found.label, found.confidence, found.box, strict=True
        ):
            true = truth.label[at] if at >= 0 else None
            if at >= 0 and not truth.crowd[at] and true in self.categories:
                outcome = "right" if label == true else "wrong label" if label else "no label"
            else:
                outcome = "ignored" if label in (None, true) else "wrong label" if true else "false"
            yield outcome, true, label, round(float(confidence), 4), *box.round(1).tolist()
        for at in np.setdiff1d(np.flatnonzero(~truth.crowd), match):
            if truth.label[at] in self.categories:
                yield "missed", truth.label[at], None, None, *truth.box[at].round(1).tolist()

    def records(self) -> list[dict[str, Any]]:
        """One dict per found or missed object, as `pandas.DataFrame` takes them."""
        return [dict(row) for rows in self._rows for row in rows]

    def counts(self) -> list[dict[str, Any]]:
        """One dict per picture and label that is in it or was found there."""
        return [
            dict(zip(COUNT_COLUMNS, (image.name, label, true, found), strict=True))
            for image, counts in zip(self.images, self._counts.tolist(), strict=True)
            for label, true, found in zip(self.categories, *counts, strict=True)
            if true or found
        ]

    def plot(self) -> "Figure":
        """Precision against recall, as `min_confidence` falls."""
        from gpuvis.plot.evaluation import plot_precision_recall

        rankings = {"with the right label": self._named, "whatever the label": self._located}
        curves = {name: [part[:, 0] for part in one.curve()] for name, one in rankings.items()}
        return plot_precision_recall(curves, self._named.at(self.min_confidence))

    def plot_worst(self) -> list[tuple[str, "Figure"]]:
        """The names of the pictures with the most errors, each with its boxes drawn."""
        from gpuvis.plot.evaluation import plot_outcomes

        errors = np.array([sum(row["outcome"] in FAULTS for row in rows) for rows in self._rows])
        worst = [at for at in np.argsort(-errors, kind="stable")[:SHOWN_PICTURES] if errors[at]]
        return [
            (self.images[at].name, plot_outcomes(self.images[at].path, self._rows[at]))
            for at in worst
        ]

    def save(self, folder: str | PathLike[str]) -> Path:
        """Writes the page, the metrics and the tables. Returns the page's path."""
        rows = self.records()
        tables = {
            DECISIONS: (rows, COLUMNS),
            ERRORS: ([row for row in rows if row["outcome"] in FAULTS], COLUMNS),
            COUNTS: (self.counts(), COUNT_COLUMNS),
        }
        return save_report(self, "detection.html", tables, Path(folder))


def _shares(objects: Ranking, min_confidence: float = 0) -> dict[str, float]:
    return dict(zip(("precision", "recall"), objects.at(min_confidence), strict=True))
