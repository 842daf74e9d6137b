"""`evaluate`: running a protocol's trials and gathering the report."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from os import PathLike
from typing import Any

from gpuvis.categorize import Categorizer
from gpuvis.core.images import ImagesLike, MasksLike
from gpuvis.core.stage import describe
from gpuvis.datasets.demo import demo_pictures
from gpuvis.datasets.labelled import Sample, labelled_samples
from gpuvis.errors import GpuvisError
from gpuvis.evaluation.baseline import NearestHistogram
from gpuvis.evaluation.matches import MatchCounts, count_matches
from gpuvis.evaluation.metrics import Decision, decide
from gpuvis.evaluation.mistakes import Mistake, worst_mistakes
from gpuvis.evaluation.protocols import Trial, grouped, plan, wanted_views
from gpuvis.evaluation.provenance import device_name
from gpuvis.evaluation.reading import Reader, in_chunks
from gpuvis.evaluation.report import MOST_DRAWN_CATEGORIES, Report
from gpuvis.evaluation.screening import UNUSABLE, Skipped, screen, usable_prototypes
from gpuvis.evaluation.settings import Settings
from gpuvis.evaluation.spelling import check_shared_labels, model_spellings

DEMO_OBJECTS = 6  # per category, where no data is given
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
        data: a folder (see `labelled_samples`), a torch data set, or images with `labels`.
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
    if chosen.paper_figures and model.hierarchy is None:
        raise GpuvisError("the paper's figures need a model with a hierarchy; leave them out")
    samples, source = _samples(data, labels, masks)
    samples = wanted_views(samples, chosen)
    respelt = {}
    if chosen.protocol == "model":
        respelt = model_spellings({sample.label for sample in samples}, model.categories)
        samples = [replace(s, label=respelt.get(s.label, s.label)) for s in samples]
    run = _Run(model, chosen, progress)
    run.total = len(samples) + sum(map(len, run.plan(samples)))
    samples, skipped = screen(samples, run.reader, run.advance)
    trials = run.plan(samples)
    run.total = run.done + sum(map(len, trials))
    for number, trial in enumerate(trials):
        run.hold(number, trial)
    if not run.decisions:
        raise GpuvisError(f"no trial is left, since {run.unusable[0].name} {UNUSABLE}; replace it")
    figures = chosen.paper_figures
    if figures is None:
        figures = model.decision != "verified" or chosen.protocol == "paper"
    matches = (
        run.match_counts(samples, trials[0]) if figures and model.hierarchy is not None else None
    )
    return Report(
        settings=chosen,
        data=source,
        model=describe(model),
        device=device_name(model.device),
        decisions=run.decisions,
        baseline_labels=run.baseline_labels,
        mistakes=run.mistakes,
        matches=matches,
        skipped=skipped + [Skipped(sample.name, UNUSABLE) for sample in run.unusable],
        seconds=time.perf_counter() - started,
        respelt=respelt,
        examples=sum(sample.example for sample in trials[0].prototypes),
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
    source = str(data) if isinstance(data, str | PathLike) else "given images"
    return labelled_samples(data, labels, masks), source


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
        self.unusable: list[Sample] = []

    def advance(self, count: int) -> None:
        self.done += count
        if self.progress:
            self.progress(self.done, self.total)

    def plan(self, samples: Sequence[Sample]) -> list[Trial]:
        if self.settings.protocol == "model":
            if not samples:
                raise GpuvisError("every image shows a prototype of the model; give other objects")
            check_shared_labels({sample.label for sample in samples}, self.model.categories)
        return plan(samples, self.settings)

    def hold(self, number: int, trial: Trial) -> None:
        """Runs one trial."""
        model, reader, planned = self.model, self.reader, len(trial)
        trial = self._fitted(trial) if trial.prototypes else trial
        queries = trial.queries
        self.advance(planned - len(queries))
        if not queries:
            return
        baseline = self._baseline(trial) if self.settings.baseline else None
        together = self.settings.propagate
        decisions = []
        if together:
            decisions = decide(
                number, queries, model.propagate(reader.collection(queries)), model.names
            )
        for chunk in in_chunks(queries):
            pictures = reader.queries(chunk) if baseline or not together else []
            decisions += [] if together else decide(number, chunk, model(pictures), model.names)
            self.baseline_labels += baseline.decide(baseline.likeness(pictures)) if baseline else []
            self.advance(len(chunk))
        self.decisions += decisions
        self.mistakes = worst_mistakes(self.mistakes, decisions, model, reader)

    def match_counts(self, samples: Sequence[Sample], first: Trial) -> MatchCounts | None:
        """Figures 7 and 8, from one trial with one prototype per category, as in the paper."""
        model, settings = self.model, self.settings
        samples = [sample for sample in samples if sample not in self.unusable]
        if settings.protocol == "leave-one-out" or settings.prototypes > 1:
            settings = replace(settings, protocol="prototypes", prototypes=1)
        try:
            trial = plan(samples, settings)[0]
        except GpuvisError:  # no view shows two objects of a category
            trial = first
        by_label, firsts = grouped(trial.queries, "label"), grouped(trial.prototypes, "label")
        shown = sorted(by_label.keys() & set(firsts or model.categories))[:MOST_DRAWN_CATEGORIES]
        if trial.prototypes:
            codebook = [sample for sample in trial.codebook if sample.label in shown]
            kept = self._fitted(Trial([firsts[label][0] for label in shown], [], codebook))
            shown = [sample.label for sample in kept.prototypes]
        elif len(model.labels) > MOST_DRAWN_CATEGORIES:
            pictures = [model.prototype_picture(model.labels.index(label)) for label in shown]
            model = copy.deepcopy(model)
            usable = usable_prototypes(model, pictures)
            if shown := list(compress(shown, usable)):
                model.fit(list(compress(pictures, usable)), shown)
        elif (
            model.decision == "verified"
        ):  # counting fits its hierarchy, and the model is the caller's
            model = copy.deepcopy(model)
        queries = [sample for label in shown for sample in _spread(by_label[label])]
        return count_matches(model, queries, self.reader) if queries else None

    def _fitted(self, trial: Trial) -> Trial:
        """Fits the model, and returns the trial without the prototypes that it refuses.

        A category that is left without a prototype sits the trial out.
        """
        try:
            fit_trial(self.model, trial, self.reader)
            return trial
        except GpuvisError:
            usable = usable_prototypes(self.model, self.reader.prototypes(trial.prototypes))
            if all(usable):
                raise
        prototypes = list(compress(trial.prototypes, usable))
        self.unusable += [
            sample
            for sample, good in zip(trial.prototypes, usable, strict=True)
            if not good and sample not in self.unusable
        ]
        labels = {sample.label for sample in prototypes}
        if len(labels) < 2:
            return Trial()
        queries, codebook = (
            [s for s in some if s.label in labels] for some in (trial.queries, trial.codebook)
        )
        return self._fitted(Trial(prototypes, queries, codebook))

    def _baseline(self, trial: Trial) -> NearestHistogram:
        model = self.model
        pictures = self.reader.prototypes(trial.prototypes) or model.prototypes.pictures()
        return NearestHistogram(pictures, model.labels, model.device)


def _spread(samples: Sequence[Sample]) -> list[Sample]:
    count = min(COUNTED_QUERIES, len(samples))
    return [samples[step * len(samples) // count] for step in range(count)]
