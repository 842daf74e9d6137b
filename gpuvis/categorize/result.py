"""`Result`: what a categorizer says about a batch of images."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.categorize.selection import least_by
from gpuvis.core.device import upload

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The scores of B images, in the order in which they were given.

    Attributes:
        scores: (B, categories) in 0..1; all 0 for an image with no evidence.
        prototype_scores: (B, P) the same for each prototype.
        counts: (B, P, levels) the hierarchy's matches on H1 and up; -1 where it was not tried.
        categories: the labels that the columns of `scores` stand for, sorted.
        prototype_labels: the label of each prototype.
        names: the file of each image, or "".
        confidence: (B,) the probability that the best category is right.
        box: (B, 4) x0, y0, x1, y1 around the object, in the original's pixels.
        angle, mirrored: (B,) the object is its prototype, with left and right swapped where
            `mirrored`, and then turned by `angle` radians.
        several: (B,) whether the image shows more objects than the one that is labelled.
        min_score, min_confidence: a lower score or confidence gives no label.
    """

    scores: Tensor
    prototype_scores: Tensor
    counts: Tensor
    categories: list[str]
    prototype_labels: list[str]
    names: list[str]
    confidence: Tensor
    box: Tensor
    angle: Tensor
    mirrored: Tensor
    several: Tensor
    min_score: float = 0.0
    min_confidence: float = 0.0

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        common = Counter(self.labels).most_common()
        shown = [f"{count} {label!r}" for label, count in common[:5]] + ["..."] * (len(common) > 5)
        return f"Result({len(self)} images{': ' * bool(shown)}{', '.join(shown)})"

    @cached_property
    def _two_best(self) -> tuple[Tensor, Tensor]:
        values, order = F.pad(self.scores, (0, 1)).sort(dim=1, descending=True, stable=True)
        return values[:, :2], order[:, :2]

    def _named(self, rank: int, least: float) -> list[str | None]:
        scores, columns = (part[:, rank].tolist() for part in self._two_best)
        pairs = zip(scores, columns, strict=True)
        return [
            self.categories[at] if score > 0 and score >= least else None for score, at in pairs
        ]

    @cached_property
    def labels(self) -> list[str | None]:
        """The best category of each image; None with no evidence, or below either minimum."""
        sure = (self.confidence >= self.min_confidence).tolist()
        pairs = zip(self._named(0, self.min_score), sure, strict=True)
        return [label if kept else None for label, kept in pairs]

    @cached_property
    def runners_up(self) -> list[str | None]:
        """The next best after each label: the second category, or the first if that fell short."""
        choices = zip(self.labels, self._named(0, 0), self._named(1, 0), strict=True)
        return [first if label is None else second for label, first, second in choices]

    @property
    def score(self) -> Tensor:
        """(B,) the best category's score."""
        return self._two_best[0][:, 0]

    @property
    def margin(self) -> Tensor:
        """(B,) by how much the best category leads the second."""
        return self.score - self._two_best[0][:, 1]

    @property
    def prototype(self) -> Tensor:
        """(B,) the best prototype of the best category."""
        own = (
            category_numbers(self.prototype_labels, self.scores.device) == self._two_best[1][:, :1]
        )
        return self.prototype_scores.where(own, -1).argmax(1)

    def numpy(self) -> dict[str, np.ndarray]:
        """Labels and tensors as NumPy arrays."""
        names = ["score", "margin", "prototype", "scores", "prototype_scores", "counts"]
        names += ["confidence", "box", "angle", "mirrored", "several"]
        arrays = {name: getattr(self, name).numpy(force=True) for name in names}
        return {"labels": np.array(self.labels, dtype=object), **arrays}

    def records(self) -> list[dict[str, Any]]:
        """One dict per image, as `pandas.DataFrame` takes them."""
        pairs = zip(self.prototype.tolist(), self.labels, strict=True)
        columns = {
            "path": self.names,
            "label": self.labels,
            "score": self.score.tolist(),
            "runner_up": self.runners_up,
            "margin": self.margin.tolist(),
            "prototype": [None if label is None else number for number, label in pairs],
            "confidence": self.confidence.tolist(),
            **dict(zip(("x0", "y0", "x1", "y1"), self.box.T.tolist(), strict=True)),
            "angle": self.angle.tolist(),
            "mirrored": self.mirrored.tolist(),
            "several": self.several.tolist(),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def plot(self, images: Any = None) -> "Figure":
        """Draws the first `images` with their labels, or without them the table of scores."""
        from gpuvis.plot.result import plot_result

        return plot_result(self, images)

    def _repr_png_(self) -> bytes | None:
        from gpuvis.plot.result import plot_result

        return plot_result(self)._repr_png_() if len(self) else None


def category_numbers(labels: list[str], device: torch.device) -> Tensor:
    """(P,) each label's place among the sorted, distinct labels."""
    places = {label: place for place, label in enumerate(sorted(set(labels)))}
    category = torch.tensor([places[label] for label in labels], dtype=torch.long, device="cpu")
    return upload(category, device)


def category_scores(prototype_scores: Tensor, labels: list[str]) -> Tensor:
    """(B, categories) the best of each category's (B, P) scores."""
    category = category_numbers(labels, prototype_scores.device)
    return -least_by(-prototype_scores, category, len(set(labels)))
