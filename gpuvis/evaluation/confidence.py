"""What a `min_confidence` does: how many images keep their label, and how many rightly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuvis.evaluation.metrics import Decision

LEVELS = np.arange(101) / 100  # thresholds that are meant to be typed
TARGETS = (0.8, 0.9, 0.95, 0.99)  # accuracies for the table of thresholds
SUGGESTED_TARGET = 0.95
LEAST_KEPT = 0.1  # of the images; the accuracy of fewer is too much a matter of luck
LEAST_DECISIONS = 10  # likewise


@dataclass(frozen=True)
class OperatingPoint:
    """A `min_confidence`, the share of images that it keeps, and the accuracy on those."""

    min_confidence: float
    kept: float
    accuracy: float


def confidence_curve(decisions: Sequence[Decision]) -> list[OperatingPoint]:
    """A point for each of `LEVELS` that keeps an image. A kept unknown image is an error."""
    labelled = [decision for decision in decisions if decision.best is not None]
    right = np.array([decision.best == decision.sample.label for decision in labelled], bool)
    confidence = np.array([decision.confidence for decision in labelled], np.float32)
    kept = confidence >= LEVELS[:, None].astype(np.float32)  # as the model compares them
    return [
        OperatingPoint(level, int(flags.sum()) / len(decisions), float(right[flags].mean()))
        for level, flags in zip(LEVELS.tolist(), kept, strict=True)
        if flags.any()
    ]


def operating_points(curve: Sequence[OperatingPoint], decisions: int) -> list[OperatingPoint]:
    """No threshold at all, and then the lowest one that reaches each of `TARGETS`."""
    solid = [point for point in curve if point.kept >= max(LEAST_KEPT, LEAST_DECISIONS / decisions)]
    firsts = (next((p for p in solid if p.accuracy >= target), None) for target in TARGETS)
    return list(dict.fromkeys([*curve[:1], *filter(None, firsts)]))


def suggested(points: Sequence[OperatingPoint]) -> OperatingPoint | None:
    """The first of `operating_points` with `SUGGESTED_TARGET`, or else the best one that helps."""
    enough = [point for point in points if point.accuracy >= SUGGESTED_TARGET]
    return enough[0] if enough else points[-1] if len(points) > 1 else None
