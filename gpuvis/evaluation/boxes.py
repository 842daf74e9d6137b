"""Scoring found boxes against true ones, by the rules of the COCO benchmark."""

from dataclasses import dataclass

import numpy as np

OVERLAPS = np.linspace(0.5, 0.95, 10)  # the least IoU of a match; AP is the mean over these
RECALLS = np.linspace(0, 1, 101)  # at which precision is averaged


@dataclass(frozen=True, eq=False)
class Boxes:
    """The N found or true objects of one picture.

    Attributes:
        label: (N,) objects; a text, or None for a thing that matches no prototype.
        box: (N, 4) x0, y0, x1, y1.
        confidence: (N,) descending; 1 for true objects.
        crowd: (N,) whether a true box holds a group. What is found inside it does not count.
    """

    label: np.ndarray
    box: np.ndarray
    confidence: np.ndarray
    crowd: np.ndarray

    def __len__(self) -> int:
        return len(self.label)


def overlaps(found: Boxes, truth: Boxes) -> np.ndarray:
    """(found, true) intersection over union; for a crowd, over the found box alone."""
    first, second = found.box[:, None], truth.box[None]
    low, high = np.maximum(first, second), np.minimum(first, second)
    shared = (high[..., 2:] - low[..., :2]).clip(0).prod(-1)
    own, other = ((box[..., 2:] - box[..., :2]).prod(-1) for box in (first, second))
    return shared / np.where(truth.crowd, own, own + other - shared).clip(1e-12)


def matched(found: Boxes, truth: Boxes, by_label: bool = True) -> np.ndarray:
    """(found, OVERLAPS) the true box that each found one takes, or -1. The surest chooses first."""
    match = np.full((len(found), len(OVERLAPS)), -1)
    overlap = overlaps(found, truth)
    if by_label:
        overlap = overlap * (found.label[:, None] == truth.label)
    free, levels = np.ones((len(OVERLAPS), len(truth)), bool), np.arange(len(OVERLAPS))
    for row in np.flatnonzero((overlap >= OVERLAPS[0]).any(1)):
        possible = (overlap[row] >= OVERLAPS[:, None]) & (free | truth.crowd)
        merit = possible * (overlap[row] + ~truth.crowd)  # any single object comes before a crowd
        best = len(truth) - 1 - merit[:, ::-1].argmax(1)  # of equal ones, COCO takes the last
        match[row] = np.where(possible.any(1), best, -1)
        free[levels, best] &= ~possible.any(1)
    return match


@dataclass(frozen=True, eq=False)
class Ranking:
    """N found objects of many pictures, the surest first, and the number of true ones.

    Attributes:
        confidence: (N,).
        right, wrong: (N, OVERLAPS); an object inside a crowd is neither.
    """

    confidence: np.ndarray
    right: np.ndarray
    wrong: np.ndarray
    objects: int

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """(N, OVERLAPS) precision and recall of the objects up to each one."""
        right, wrong = self.right.cumsum(0), self.wrong.cumsum(0)
        return right / (right + wrong).clip(1), right / max(self.objects, 1)

    def at(self, min_confidence: float = 0) -> tuple[float, float]:
        """Precision and recall at an IoU of 0.5."""
        kept = self.confidence >= np.float32(min_confidence)
        right, wrong = int(self.right[kept, 0].sum()), int(self.wrong[kept, 0].sum())
        return right / max(right + wrong, 1), right / max(self.objects, 1)

    def average_precision(self) -> np.ndarray:
        """(OVERLAPS,) the mean over `RECALLS` of the best precision with at least that recall."""
        precision, recall = self.curve()
        best = np.maximum.accumulate(np.pad(precision, [(0, 1), (0, 0)])[::-1])[::-1]
        pairs = zip(best.T, recall.T, strict=True)
        return np.array([own[np.searchsorted(reached, RECALLS)].mean() for own, reached in pairs])


@dataclass(frozen=True, eq=False)
class Comparison:
    """One picture's found and true objects, `matched` by label and whatever the label."""

    found: Boxes
    truth: Boxes
    named: np.ndarray
    located: np.ndarray

    @classmethod
    def of(cls, found: Boxes, truth: Boxes) -> "Comparison":
        """Matches them."""
        return cls(found, truth, matched(found, truth), matched(found, truth, by_label=False))


def ranking(comparisons: list[Comparison], labels: set[str] | None = None) -> Ranking:
    """Of the objects with these labels; or of all, where a match needs no right label."""
    parts, objects = [], 0
    for one in comparisons:
        found, true = (
            np.array([labels is None or label in labels for label in boxes.label], bool)
            for boxes in (one.found, one.truth)
        )
        match = (one.located if labels is None else one.named)[found]
        single = np.append(~one.truth.crowd, False)  # the last stands for no match
        parts.append((one.found.confidence[found], single[match], match < 0))
        objects += int((true & ~one.truth.crowd).sum())
    confidence, right, wrong = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-confidence, kind="stable")
    return Ranking(confidence[order], right[order], wrong[order], objects)
