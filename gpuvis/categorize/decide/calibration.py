"""`Calibration`: every number that puts distances, scores and confidences on one scale.

`python -m benchmarks.calibrate` derives them from labelled pictures, and writes calibration.json.
"""

import json
from functools import cache
from importlib.resources import files
from typing import Any

import torch
from torch import Tensor

from gpuvis.categorize.decide.weights import WeightTable
from gpuvis.categorize.locate.regions import Kind
from gpuvis.core.stage import Stage

STEEPNESS = 3  # power of the distance in a score; copies then score near 1, and rivals well below


class Calibration(Stage):
    """Each argument defaults to what calibration.json holds.

    Args:
        weights: where `fit` starts: for each term, its weight for each `Kind` of region.
        borderline: the terms of a match that lies between an object's own category and the
            nearest other one. It scores 0.5.
        trust: the coefficients of a logistic regression, from `Decider`'s facts about a decision
            to the probability that it is right.
        scenes: factors on some weights for objects in scenes, which lie at any distance.
        objects: for each of `Detector`'s kinds of proposal, the coefficients of a logistic
            regression to the probability that it is an object.
    """

    def __init__(
        self,
        weights: WeightTable | None = None,
        borderline: dict[str, float] | None = None,
        trust: dict[str, float] | None = None,
        scenes: dict[str, float] | None = None,
        objects: dict[str, dict[str, float]] | None = None,
    ) -> None:
        super().__init__()
        self.weights = weights or _derived()["weights"]
        self.borderline = borderline or _derived()["borderline"]
        self.trust = trust or _derived()["trust"]
        self.scenes = scenes or _derived()["scenes"]
        self.objects = objects or _derived()["objects"]

    def settings(self) -> dict[str, Any]:
        """Only what differs from calibration.json, so that a saved model follows a new one."""
        return {n: None if v == _derived()[n] else v for n, v in super().settings().items()}

    def in_scenes(self, weights: WeightTable, free: list[str]) -> WeightTable:
        """The weights for `detect`, in which only the `free` terms' differ."""
        changed = self.scenes.keys() & free
        return weights | {name: [w * self.scenes[name] for w in weights[name]] for name in changed}

    def scale(self, weights: WeightTable) -> float:
        """The distance, in nats, that scores 0.5."""
        terms = self.borderline.items()
        return sum(weights[name][Kind.MASKED] * value for name, value in terms if name in weights)

    def scores(self, distances: Tensor, weights: WeightTable) -> Tensor:
        """Distances as scores in 0..1."""
        return torch.exp2(-((distances.clamp(min=0) / self.scale(weights)) ** STEEPNESS))

    def distances(self, scores: Tensor, weights: WeightTable) -> Tensor:
        """The inverse of `scores`."""
        return (-scores.clamp(1e-30, 1).log2()) ** (1 / STEEPNESS) * self.scale(weights)

    def confidence(self, facts: dict[str, Tensor]) -> Tensor:
        """(B,) probabilities, from (B,) facts. However good a match is, a tie gets at most half."""
        return _logistic(self.trust, facts).minimum((1 + facts["lead"].relu()) / 2)

    def objectness(self, kind: str, facts: dict[str, Tensor]) -> Tensor:
        """(N,) probabilities, from (N,) facts about proposals of one kind."""
        return _logistic(self.objects[kind], facts)


def _logistic(coefficients: dict[str, float], facts: dict[str, Tensor]) -> Tensor:
    """A fact that is missing, such as that of a cue which is turned off, counts as 0."""
    terms = [values * coefficients[name] for name, values in facts.items() if name in coefficients]
    return torch.stack(terms).sum(0).add_(coefficients["base"]).sigmoid_()


@cache
def _derived() -> dict[str, Any]:
    return json.loads(files(__package__).joinpath("calibration.json").read_text("utf-8"))
