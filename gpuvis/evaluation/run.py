"""`evaluate`: running a protocol's trials and gathering the report."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from gpuvis.categorize import Categorizer
from gpuvis.core.images import ImagesLike, MasksLike
from gpuvis.core.stage import describe
from gpuvis.datasets.demo import demo_pictures
from gpuvis.datasets.labelled import Sample, labelled_samples
from gpuvis.errors import GpuvisError
from gpuvis.evaluation.baseline import NearestHistogram
from gpuvis.evaluation.matches import MatchCounts, count_matches
from gpuvis.evaluation.metrics import Decision, decide
from gpuvis.evaluation.protocols import Trial, grouped, plan, wanted_views
from gpuvis.evaluation.reading import Reader, in_chunks
from gpuvis.evaluation.report import MOST_DRAWN_CATEGORIES, Mistake, Report
from gpuvis.evaluation.screening import screen
from gpuvis.evaluation.settings import Settings

DEMO_OBJECTS = 6  # per category, where no data is given
WORST_MISTAKES = 6  # that the report explains
COUNTED_QUERIES = 10  # per category, for the paper's figures, which try every prototype


def evaluate(
    model: Categorizer,
    data: "ImagesLike | None" = None,
    labels: Sequence[str] | None = None,
    *,
    masks: MasksLike = None,
    progress: Callable[[int, int], None] | None = None,
    **settings: Any,
) -> Report:
    """Measures how well a model categorizes objects that it has not seen.

    Args:
        model: a fitted one is tested as it is. An unfitted one, or any under another
            `protocol`, lends its settings to a copy that is fitted in each trial.
        data: a folder (see `labelled_samples`), an `ETH80`, or images with `labels`.
            Without it, the demo's synthetic pictures.
        labels: one for each image.
        masks: as for `Images`.
        progress: called with the number of images done and their total.
        **settings: see `Settings`.
    """
    started = time.perf_counter()
    chosen = Settings(**{"protocol": "model" if model.fitted else "prototypes", **settings})
    if chosen.protocol == "model":
        model.require_fitted()
    samples, source = _samples(data, labels, masks)
    samples = wanted_views(samples, chosen)
    run = _Run(model, chosen, progress)
    run.total = len(samples) + sum(map(len, run.plan(samples)))
    samples, skipped = screen(samples, run.reader, run.advance)
    trials = run.plan(samples)
    run.total = run.done + sum(map(len, trials))
    for number, trial in enumerate(trials):
        run.hold(number, trial)
    return Report(
        settings=chosen,
        data=source,
        model=describe(model),
        device=_device_name(model.device),
        decisions=run.decisions,
        baseline_labels=run.baseline_labels,
        mistakes=run.mistakes,
        matches=None if model.hierarchy is None else run.match_counts(samples),
        skipped=skipped,
        seconds=time.perf_counter() - started,
    )


def fit_trial(model: Categorizer, trial: Trial, reader: Reader) -> Categorizer:
    """Fits the model on a trial's prototypes and codebook images."""
    extra = grouped(trial.codebook, "label")
    return model.fit(
        reader.prototypes(trial.prototypes),
        [sample.label for sample in trial.prototypes],
        codebook_images={label: reader.prototypes(extra[label]) for label in extra} or None,
    )


def _samples(data: Any, labels: Sequence[str] | None, masks: MasksLike) -> tuple[list[Sample], str]:
    """The labelled images, and a few words on where they are from."""
    if data is None:
        return labelled_samples(*demo_pictures(DEMO_OBJECTS)), "synthetic demo pictures"
    if isinstance(next(iter(getattr(data, "samples", ())), None), Sample):
        return list(data.samples), str(data.root)
    return labelled_samples(data, labels, masks), str(data) if labels is None else "given images"


def _device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device}, {torch.cuda.get_device_name(device)}"
    return f"{device}, {torch.get_num_threads()} threads"


class _Run:
    """What one evaluation has gathered so far."""

    def __init__(
        self, model: Categorizer, settings: Settings, progress: Callable[[int, int], None] | None
    ) -> None:
        self.settings, self.progress = settings, progress
        self.model = model if settings.protocol == "model" else copy.deepcopy(model)
        self.reader = Reader(self.model, settings)
        self.done = self.total = 0
        self.decisions: list[Decision] = []
        self.baseline_labels: list[str | None] = []
        self.mistakes: list[Mistake] = []

    def advance(self, count: int) -> None:
        self.done += count
        if self.progress:
            self.progress(self.done, self.total)

    def plan(self, samples: Sequence[Sample]) -> list[Trial]:
        if self.settings.protocol == "model":
            if not samples:
                raise GpuvisError("every image shows a prototype of the model; give other objects")
            if not (found := {sample.label for sample in samples}) & set(self.model.categories):
                raise GpuvisError(
                    f"the data has none of the model's labels: it has {min(found)!r} and the "
                    f"model {self.model.categories[0]!r}; name its folders after the labels"
                )
        return plan(samples, self.settings)

    def hold(self, number: int, trial: Trial) -> None:
        """Runs one trial."""
        model, reader, queries = self.model, self.reader, trial.queries
        if trial.prototypes:
            fit_trial(model, trial, reader)
        baseline = self._baseline(trial) if self.settings.baseline else None
        self.advance(len(trial) - len(queries))
        together = self.settings.propagate
        decisions = []
        if together:
            decisions = decide(number, queries, model.propagate(reader.collection(queries)))
        for chunk in in_chunks(queries):
            pictures = reader.queries(chunk) if baseline or not together else []
            decisions += [] if together else decide(number, chunk, model(pictures))
            self.baseline_labels += baseline.decide(baseline.likeness(pictures)) if baseline else []
            self.advance(len(chunk))
        self.decisions += decisions
        self._keep_worst(decisions)

    def match_counts(self, samples: Sequence[Sample]) -> MatchCounts:
        """Figures 7 and 8, from one trial with one prototype per category, as in the paper."""
        model, settings = self.model, self.settings
        if settings.protocol == "leave-one-out" or settings.prototypes > 1:
            settings = replace(settings, protocol="prototypes", prototypes=1)
        try:
            trial = plan(samples, settings)[0]
        except GpuvisError:  # no view shows two objects of a category
            trial = plan(samples, self.settings)[0]
        by_label = grouped(trial.queries, "label")
        shown = sorted(by_label.keys() & set(model.categories))[:MOST_DRAWN_CATEGORIES]
        if trial.prototypes:
            firsts = grouped(trial.prototypes, "label")
            codebook = [sample for sample in trial.codebook if sample.label in shown]
            fit_trial(
                model, Trial([firsts[label][0] for label in shown], [], codebook), self.reader
            )
        elif len(model.labels) > MOST_DRAWN_CATEGORIES:
            pictures = [model.prototype_picture(model.labels.index(label)) for label in shown]
            model = copy.deepcopy(model).fit(pictures, shown)
        queries = [sample for label in shown for sample in _spread(by_label[label])]
        return count_matches(model, queries, self.reader)

    def _baseline(self, trial: Trial) -> NearestHistogram:
        model = self.model
        pictures: list[Any] = self.reader.prototypes(trial.prototypes)
        pictures = pictures or [model.prototype_picture(i) for i in range(len(model.labels))]
        return NearestHistogram(pictures, model.labels, model.device)

    def _keep_worst(self, decisions: Sequence[Decision]) -> None:
        """Keeps the surest wrong labels, one per object, and explains them while the model can."""
        explained = {mistake.decision: mistake for mistake in self.mistakes}
        wrong = [*explained, *(d for d in decisions if d.known and not d.right)]
        worst: dict[str, Decision] = {}
        for decision in sorted(wrong, key=lambda d: (d.predicted is None, -d.margin)):
            worst.setdefault(decision.sample.object, decision)
        self.mistakes = [
            explained.get(decision) or self._explained(decision)
            for decision in list(worst.values())[:WORST_MISTAKES]
        ]

    def _explained(self, decision: Decision) -> Mistake:
        picture = self.reader.read(decision.sample, changed=True)
        return Mistake(decision, self.model.explain(picture, label=decision.predicted))


def _spread(samples: Sequence[Sample]) -> list[Sample]:
    count = min(COUNTED_QUERIES, len(samples))
    return [samples[step * len(samples) // count] for step in range(count)]
