"""The accuracy suites, and the subjects that take them: gpuvis and its peers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from benchmarks.embeddings import Embedding, square
from gpuvis.categorize import Categorizer
from gpuvis.datasets.changes import read_array
from gpuvis.datasets.labelled import Sample, labelled_samples
from gpuvis.evaluation.baseline import NearestHistogram
from gpuvis.evaluation.metrics import auroc
from gpuvis.evaluation.protocols import Trial, plan, wanted_views
from gpuvis.evaluation.reading import Changer, Reader, in_chunks
from gpuvis.evaluation.run import fit_trial
from gpuvis.evaluation.settings import Settings

VIEWS = ("090-000", "090-045", "066-027", "045-180")
FIELD_TRIALS = 3
PEER_TURNS = 8  # rotations of each prototype that a peer stores where objects lie at any angle


@dataclass(frozen=True)
class Suite:
    """A data set under `gpuvis evaluate`'s settings, and the help that the peers get on it."""

    folder: str = "eth80"
    settings: Settings = Settings()  # noqa: RUF009 (frozen)
    peer_turns: int = 1
    peer_mirror: bool = False


SUITES = {
    "upright": Suite(),
    "turned": Suite(settings=Settings(turn=True), peer_turns=PEER_TURNS),
    "occluded": Suite(settings=Settings(occlude=True)),
    "unmasked": Suite(settings=Settings(unmask=True, change_prototypes=True)),
    "tabletop": Suite(
        settings=Settings(tabletop=True, change_prototypes=True), peer_turns=PEER_TURNS
    ),
    "cluttered": Suite(settings=Settings(clutter="photos")),
    "network": Suite(settings=Settings(propagate=True)),
    "any-view": Suite(settings=Settings(protocol="leave-one-out", views="all")),
    "silhouettes": Suite("silhouettes", peer_turns=PEER_TURNS, peer_mirror=True),
    "photos": Suite("photos"),
}


def field_suites(data: Path, **settings: Any) -> dict[str, Suite]:
    """One suite for each folder in `field/`, with three choices of prototypes."""
    chosen = Settings(**{"trials": FIELD_TRIALS, **settings})
    return {f.name: Suite(f"field/{f.name}", chosen) for f in sorted(data.glob("field/*/"))}


def prepare(suite: Suite, data: Path, views: Sequence[str]) -> tuple[Suite, list[Trial]]:
    """The suite with its views and folders filled in, and its trials."""
    settings = suite.settings
    settings = replace(
        settings,
        views=settings.views or (views if suite.folder == "eth80" else ()),
        clutter=settings.clutter and data / settings.clutter,
    )
    samples = labelled_samples(data / suite.folder)
    if suite.folder == "silhouettes":
        samples = [replace(sample, source=_self_masked(sample)) for sample in samples]
    return replace(suite, settings=settings), plan(wanted_views(samples, settings), settings)


def _self_masked(sample: Sample) -> np.ndarray:
    """(H, W, 2): a white shape on black, as grey values and as alpha."""
    return read_array(sample.source)[..., :2].copy()


@dataclass(frozen=True)
class Outcome:
    """(Q,) each: whether a query's label is right, its score, and the best of other categories."""

    right: np.ndarray
    score: np.ndarray
    rival: np.ndarray

    @classmethod
    def of(
        cls,
        queries: Sequence[Sample],
        columns: Sequence[str],
        scores: torch.Tensor,
        labels: Sequence[str | None] | None = None,
    ) -> "Outcome":
        """From (Q, columns) scores. Without `labels`, the best column wins."""
        values, truth = scores.numpy(force=True), np.array([s.label for s in queries], object)
        given = np.take(columns, values.argmax(1)) if labels is None else np.array(labels, object)
        rivals = np.where(truth[:, None] == columns, -np.inf, values)
        return cls(given == truth, values.max(1), rivals.max(1))

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        """The queries of all parts."""
        return cls(*(np.concatenate([vars(p)[name] for p in parts]) for name in vars(parts[0])))

    @property
    def auroc(self) -> float:
        """For a query whose category is left out of the prototypes, against the known ones."""
        return auroc(self.score, self.rival)


type Subject = Callable[[Suite, Sequence[Trial]], list[Outcome]]


def categorizer_subject(build: Callable[[], Categorizer], device: str) -> Subject:
    """gpuvis, by the same steps as `gpuvis evaluate`."""

    def take(suite: Suite, trials: Sequence[Trial]) -> list[Outcome]:
        model, outcomes = build().to(device), []
        reader = Reader(model, suite.settings)
        for trial in trials:
            fit_trial(model, trial, reader)
            call = model.propagate if suite.settings.propagate else model
            result = call(reader.queries(trial.queries))
            outcomes.append(
                Outcome.of(trial.queries, result.categories, result.scores, result.labels)
            )
        return outcomes

    return take


def visual_words_subject(device: str) -> Subject:
    """The baseline of `gpuvis evaluate`."""

    def take(suite: Suite, trials: Sequence[Trial]) -> list[Outcome]:
        reader, outcomes = Reader(Categorizer(), suite.settings), []
        for trial in trials:
            labels = [sample.label for sample in trial.prototypes]
            words = NearestHistogram(reader.prototypes(trial.prototypes), labels, device)
            likeness = words.likeness(reader.queries(trial.queries))
            outcomes.append(Outcome.of(trial.queries, labels, likeness, words.decide(likeness)))
        return outcomes

    return take


def embedding_subject(embed: Embedding) -> Subject:
    """The nearest prototype by cosine. Each picture is embedded once for all trials and suites."""
    vectors: dict[tuple[object, ...], torch.Tensor] = {}

    def embedded(
        suite: Suite, samples: Sequence[Sample], changed: bool, degrees: float, mirror: bool
    ) -> torch.Tensor:
        changes = tuple(suite.settings.changes) if changed else ()
        change = Changer(suite.settings) if changes else None
        keys = {sample: (suite.folder, sample.name, changes, degrees, mirror) for sample in samples}
        for chunk in in_chunks([sample for sample in samples if keys[sample] not in vectors]):
            arrays = (change(s) if change else read_array(s.source, s.mask) for s in chunk)
            squares = [
                square(Image.fromarray(array), suite.folder.startswith("field")) for array in arrays
            ]
            squares = [ImageOps.mirror(image) for image in squares] if mirror else squares
            rows = embed([image.rotate(degrees, Image.Resampling.BILINEAR) for image in squares])
            vectors.update(zip([keys[sample] for sample in chunk], rows, strict=True))
        return torch.stack([vectors[key] for key in keys.values()])

    def take(suite: Suite, trials: Sequence[Trial]) -> list[Outcome]:
        poses = [
            (360 * turn / suite.peer_turns, mirror)
            for mirror in (False, True)[: 1 + suite.peer_mirror]
            for turn in range(suite.peer_turns)
        ]
        changed, outcomes = suite.settings.change_prototypes, []
        for trial in trials:
            known = torch.cat([embedded(suite, trial.prototypes, changed, *pose) for pose in poses])
            labels = [sample.label for sample in trial.prototypes] * len(poses)
            asked = embedded(suite, trial.queries, True, *poses[0])
            outcomes.append(Outcome.of(trial.queries, labels, asked @ known.T))
        return outcomes

    return take
