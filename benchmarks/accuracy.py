"""Prints the accuracy figures of gpuvis and its peers as Markdown tables.

python -m benchmarks.accuracy                     # everything; hours on a small CPU
python -m benchmarks.accuracy suites --subjects gpuvis hog --suites upright turned
python -m benchmarks.accuracy imbalance claim ablations --trials 2 --views 090-000
"""

import argparse
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.accuracy_suites import (
    SUITES,
    VIEWS,
    Outcome,
    Subject,
    Suite,
    categorizer_subject,
    embedding_subject,
    field_suites,
    prepare,
    visual_words_subject,
)
from benchmarks.embeddings import EMBEDDINGS, Embedding
from benchmarks.markdown import header, row
from gpuvis.categorize import Categorizer
from gpuvis.datasets.labelled import CANONICAL_VIEW, labelled_samples
from gpuvis.errors import GpuvisError
from gpuvis.evaluation.matches import count_matches, leads
from gpuvis.evaluation.protocols import Trial, grouped
from gpuvis.evaluation.reading import Reader
from gpuvis.evaluation.run import fit_trial
from gpuvis.evaluation.settings import Settings

SUBJECTS = {"gpuvis": "gpuvis", "words": "visual words", **EMBEDDINGS}
ABLATION_SUITES = ("upright", "turned", "occluded", "unmasked", "silhouettes")
DOMINANT_SHARE = 0.6  # of the images, in the test of `propagate` on unequal categories


def suites(options: argparse.Namespace) -> Iterator[str]:
    """Percent right, and the AUROC for a category left out of the upright suite's prototypes."""
    subjects = {SUBJECTS[name]: _subject(name, options) for name in options.subjects}
    return _accuracy_table(subjects, options.suites or list(SUITES), options)


def field(options: argparse.Namespace) -> Iterator[str]:
    """Percent right on real pictures. A peer gets the better of upright and turned prototypes."""
    chosen = field_suites(options.data, prototypes=options.shots, propagate=options.propagate)
    prepared = [prepare(suite, options.data, ()) for suite in chosen.values()]
    yield from header(["", "mean", *chosen])
    for name in options.subjects:
        take, turns = _subject(name, options), (1, 4) if name in EMBEDDINGS else (1,)
        outcomes = [
            [Outcome.joined(take(replace(suite, peer_turns=n), trials)) for n in turns]
            for suite, trials in prepared
        ]
        percent = [max(100 * outcome.right.mean() for outcome in tried) for tried in outcomes]
        yield row([SUBJECTS[name], *(f"{p:.1f}" for p in [np.mean(percent), *percent])])


def suggestions(options: argparse.Namespace) -> Iterator[str]:
    """Percent of a field set that is right after labelling as many images as it has categories."""
    chosen, rng, rows = field_suites(options.data), np.random.default_rng(0), []
    for suite in chosen.values():
        samples = [s for s in labelled_samples(options.data / suite.folder) if not s.example]
        model, labels = Categorizer().to(options.device), np.array([s.label for s in samples])
        pictures, count = Reader(model, suite.settings).queries(samples), len(set(labels))
        picks = [model.suggest(pictures, count)]
        picks += [rng.permutation(len(samples))[:count] for _ in range(options.draws)]
        given = [
            model.fit([pictures[n] for n in some], labels[some])(pictures).labels for some in picks
        ]
        percent = 100 * np.mean(np.array(given) == labels, 1)
        rows.append((percent[0], percent[1:].mean()))
    yield from header(["", "mean", *chosen])
    for title, figures in zip(("`suggest`", "at random"), np.transpose(rows), strict=True):
        yield row([title, *(f"{p:.1f}" for p in [figures.mean(), *figures])])


def ablations(options: argparse.Namespace) -> Iterator[str]:
    """Percent right with one part of the method changed."""
    from benchmarks.ablations import ABLATIONS

    names = options.ablations or list(ABLATIONS)
    if unknown := set(names) - set(ABLATIONS):
        raise GpuvisError(f"no ablation {min(unknown)!r}; use {', '.join(map(repr, ABLATIONS))}")
    subjects = {name: categorizer_subject(ABLATIONS[name], options.device) for name in names}
    return _accuracy_table(subjects, options.suites or ABLATION_SUITES, options)


def imbalance(options: argparse.Namespace) -> Iterator[str]:
    """Percent right where one category is 60% of the queries, with the views pooled."""
    suite, trials = _prepared(SUITES["upright"], options)
    turns = len(trials) // len(options.views)
    model, rng = Categorizer().to(options.device), np.random.default_rng(0)
    reader = Reader(model, suite.settings)
    right: dict[str, list[np.ndarray]] = {}
    for turn in range(turns):
        prototypes = [sample for trial in trials[turn::turns] for sample in trial.prototypes]
        queries = [sample for trial in trials[turn::turns] for sample in trial.queries]
        fit_trial(model, Trial(prototypes), reader)
        plain = dict(zip(queries, model(reader.queries(queries)).labels, strict=True))
        for label, many in grouped(queries, "label").items():
            others = [sample for sample in queries if sample.label != label]
            few = rng.permutation(len(others))[: round(len(many) * (1 / DOMINANT_SHARE - 1))]
            mixed = many + [others[index] for index in few]
            together = model.propagate(reader.queries(mixed)).labels
            pairs = zip(mixed, together, strict=True)
            rows = [
                (plain[sample] == sample.label, given == sample.label) for sample, given in pairs
            ]
            right.setdefault(label, []).append(np.mean(rows, 0))
    means = {label: np.mean(shares, 0) for label, shares in right.items()}
    means["mean"] = np.mean(list(means.values()), 0)
    yield from header(["60% of the queries", *means])
    for index, call in enumerate(("plain call", "`propagate`")):
        yield row([call, *(f"{100 * shares[index]:.1f}" for shares in means.values())])


def claim(options: argparse.Namespace) -> Iterator[str]:
    """Mean H5 matches of the paper's model in the paper's experiment, prototype by category."""
    paper = Suite(settings=Settings(protocol="paper", views=CANONICAL_VIEW))
    suite, trials = _prepared(paper, options)
    model = Categorizer.paper().to(options.device)
    reader, means, right = Reader(model, suite.settings), [], []
    for trial in trials:
        fit_trial(model, trial, reader)
        means.append(count_matches(model, trial.queries, reader).mean[..., -1])
        labels = model(reader.queries(trial.queries)).labels
        right += [
            given == sample.label for given, sample in zip(labels, trial.queries, strict=True)
        ]
    leading = np.sum([leads(mean) for mean in means], 0)
    yield from header(["prototype", *model.categories, "own category leads"])
    for own, counts in enumerate(np.mean(means, 0)):
        cells = [
            f"**{count:.1f}**" if count == counts.max() else f"{count:.1f}" for count in counts
        ]
        yield row([model.categories[own], *cells, f"{leading[own]} of {len(trials)}"])
    yield (
        f"\n{leading.sum()} of {len(leading) * len(trials)} prototypes have the most matches with "
        f"their own category. The count labels {np.mean(right):.1%} of the queries rightly."
    )


TABLES = {
    table.__name__: table for table in (field, suggestions, suites, imbalance, claim, ablations)
}


def _subject(name: str, options: argparse.Namespace) -> Subject:
    if name in EMBEDDINGS:
        return embedding_subject(Embedding(name, options.device, options.cache))
    if name == "words":
        return visual_words_subject(options.device)
    return categorizer_subject(partial(Categorizer, embedding=options.embedding), options.device)


def _prepared(suite: Suite, options: argparse.Namespace) -> tuple[Suite, list[Trial]]:
    if suite.settings.protocol == "leave-one-out":  # fewer turns would leave more objects out
        suite, trials = prepare(suite, options.data, options.views)
        return suite, trials[: options.trials]
    fewer = replace(suite, settings=replace(suite.settings, trials=options.trials))
    return prepare(fewer, options.data, options.views)


def _accuracy_table(
    subjects: dict[str, Subject], names: Sequence[str], options: argparse.Namespace
) -> Iterator[str]:
    prepared = {name: _prepared(SUITES[name], options) for name in names}
    with_auroc = "upright" in names
    yield from header(["", *names, *["left-out AUROC"] * with_auroc])
    for title, take in subjects.items():
        outcomes = {name: Outcome.joined(take(*prepared[name])) for name in names}
        cells = [f"{100 * outcome.right.mean():.1f}" for outcome in outcomes.values()]
        yield row([title, *cells, *([f"{outcomes['upright'].auroc:.3f}"] if with_auroc else [])])
    counts = (sum(len(trial.queries) for trial in trials) for _, trials in prepared.values())
    yield row(["decisions", *map(str, counts), *[""] * with_auroc])


def main(arguments: Sequence[str] | None = None) -> None:
    """Prints each row as soon as it is known."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("tables", nargs="*", help=f"any of {', '.join(TABLES)}; default: all")
    add("--subjects", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    add("--suites", nargs="+", choices=SUITES)
    add("--ablations", nargs="+", metavar="NAME")
    add("--shots", type=int, default=1, help="prototypes for each category of a field set")
    add("--propagate", action="store_true", help="on the field sets")
    add("--embedding", metavar="NAME", help="for gpuvis")
    add("--draws", type=int, default=2, help="random choices that `suggest` is compared with")
    add("--views", nargs="+", default=VIEWS, help="of ETH-80")
    add("--trials", type=int, default=Settings.trials, help="per view")
    add("--data", type=Path, default=os.environ.get("GPUVIS_DATA"), help="default: $GPUVIS_DATA")
    add("--cache", type=Path, help="a folder that keeps the peers' embeddings between runs")
    add("--device", default="cpu")
    options = parser.parse_args(arguments)
    if options.data is None:
        parser.error(
            "give --data or set GPUVIS_DATA: a folder with field, eth80, silhouettes and photos"
        )
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"no table {min(unknown)!r}; use {', '.join(TABLES)}")
    try:
        for name in options.tables or TABLES:
            print(f"\n{TABLES[name].__doc__}\n")
            for line in TABLES[name](options):
                print(line, flush=True)
    except GpuvisError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
