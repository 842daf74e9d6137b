"""Derives gpuvis/categorize/decide/calibration.json from labelled pictures.

python -m benchmarks.calibrate pictures    # the weights, the scale of scores, the confidence
python -m benchmarks.calibrate scenes      # what `detect` takes for an object, and its weights
python -m benchmarks.calibrate embedding   # the weight of an embedding

The matches that are fitted to depend on the numbers in force, so run a step again after a large
change. Each step prints its figures, also with each set left out of the fit.
"""

import argparse
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from benchmarks import scenes
from benchmarks.accuracy_suites import SUITES, VIEWS, Suite, field_suites, prepare
from benchmarks.logistic import logistic_regression
from benchmarks.markdown import header, row
from gpuvis.categorize import Calibration, Categorizer
from gpuvis.categorize.decide import calibration
from gpuvis.categorize.decide.decider import Decider
from gpuvis.categorize.decide.learning import Trials, conditional_logit
from gpuvis.categorize.locate.regions import Kind
from gpuvis.categorize.selection import least_of_each
from gpuvis.core.images import Images
from gpuvis.evaluation.reading import Reader
from gpuvis.evaluation.run import fit_trial
from gpuvis.io.find import find_images

FILE = Path(calibration.__file__).with_suffix(".json")
OTHERS = (
    "upright",
    "turned",
    "occluded",
    "unmasked",
    "tabletop",
    "cluttered",
    "silhouettes",
    "photos",
)
TRIALS, QUERIES = 10, 640  # for each set, at most
EMBEDDED_QUERIES = 72
UNKNOWN = 20  # unrelated photographs for each field set
UNKNOWN_SHARE = 6.0  # how much one of them counts in the confidence, beside a query
WHOLE_PICTURE = ("keypoints", "embedding")  # terms with one weight for all kinds of region
UNFITTED = ("secondary", "embedding")  # terms that no match of the step `pictures` has
BORDERLINE = ("shape", "mismatch", "common", "colour", "texture")
START, SPREAD = 3.0, 10.0  # nats; this prior only holds weights that the data says nothing about
STEPS = 60
LEAST_TURN = 0.8  # nats, so that an upright pose beats a turned or mirrored one that fits as well


@dataclass(frozen=True)
class Matched:
    """One set's N queries: their verified matches, and (N,) facts about each one's decision."""

    trials: Trials
    facts: dict[str, Tensor]
    right: Tensor
    unknown: Tensor


def matched(name: str, suite: Suite, options: argparse.Namespace) -> Matched:
    """Runs the flow on one set."""
    torch.set_grad_enabled(False)
    suite, trials = prepare(suite, options.data, VIEWS)
    trials, rng = trials[:: max(1, len(trials) // TRIALS)], np.random.default_rng(0)
    model = Categorizer(embedding=options.embedding)
    reader, each = Reader(model, suite.settings), QUERIES // len(trials)
    if options.embedding:
        trials, each = trials[:1], EMBEDDED_QUERIES
    photographs = find_images(options.data / "photos") * (
        name not in OTHERS and not options.embedding
    )
    parts, facts, right, truths = [], [], [], []
    for trial in trials:
        fit_trial(model, trial, reader)
        queries = [trial.queries[n] for n in rng.permutation(len(trial.queries))[:each]]
        unknown = [
            photographs[n] for n in rng.permutation(len(photographs))[: UNKNOWN // len(trials)]
        ]
        waiting = [model.categories.index(sample.label) for sample in queries] + [-1] * len(unknown)
        flow, gallery = model.flow(), model.gallery()
        decider = Decider(model.calibration, flow.matcher.describer)
        for located in flow.locator.chunks(Images([*reader.queries(queries), *unknown])):
            truth, waiting = (
                torch.tensor(waiting[: len(located.views)]),
                waiting[len(located.views) :],
            )
            evidence = flow(located, gallery)
            parts.append(Trials.of(evidence, truth, sum(map(len, truths))))
            facts.append(decider.facts(evidence, *decider.best_matches(evidence)))
            right.append(gallery.category[evidence.distances().argmin(1)] == truth)
            truths.append(truth)
    joined = {fact: torch.cat([some[fact] for some in facts]) for fact in facts[0]}
    return Matched(Trials.cat(parts), joined, torch.cat(right), torch.cat(truths) < 0)


def design(trials: Trials) -> Tensor:
    """(N, T * kinds) each term once for each kind of region, or once for all kinds."""
    shared = torch.tensor([name in WHOLE_PICTURE for name in trials.names])
    column = trials.kind[:, None].where(~shared, 0)
    return (trials.terms[..., None] * one_hot(column, len(Kind))).flatten(1).nan_to_num()


def fitted_weights(
    sets: Mapping[str, Matched],
    free: Callable[[str], bool],
    without: Sequence[str] = (),
    spread: float = SPREAD,
) -> Tensor:
    """(T, kinds) weights under which every set counts alike. The terms `without` get none."""
    parts, shares, count = [], [], 0
    for some in sets.values():
        parts.append(replace(some.trials, picture=some.trials.picture + count))
        shares.append(torch.full((len(some.trials),), QUERIES / len(some.right)))
        count += len(some.right)
    trials, table = Trials.cat(parts), Calibration().weights
    start = torch.tensor(
        [table[name] if name not in without else [0.0] * 3 for name in trials.names]
    ).flatten()
    columns = torch.tensor(
        [free(name) and name not in without for name in trials.names]
    ).repeat_interleave(len(Kind))
    terms = design(trials)
    # The fit starts afresh, or a set that is left out would count through the weights in force.
    offset, prior = terms[:, ~columns] @ start[~columns], torch.full_like(start[columns], START)
    start[columns] = conditional_logit(
        trials,
        offset,
        terms[:, columns],
        prior,
        torch.full_like(prior, spread),
        torch.cat(shares),
        STEPS,
    )
    weights = start.view(-1, len(Kind))
    for name in {"turned", "mirrored"} - set(without):
        weights[trials.names.index(name)].clamp_(min=LEAST_TURN)
    return weights


def percent_right(some: Matched, weights: Tensor) -> float:
    """Of one set's queries, if its verified matches are weighed so."""
    best = least_of_each(
        design(some.trials) @ weights.flatten(), some.trials.picture, len(some.right)
    )
    right = torch.cat([some.trials.right, torch.tensor([False])])[best]
    return 100 * float(right[~some.unknown].float().mean())


def borderline(sets: Mapping[str, Matched], weights: Tensor) -> dict[str, float]:
    """The median terms of the right and the nearest wrong masked match, at their distance."""
    terms, distances = [], []
    for some in sets.values():
        trials = some.trials.take(
            (some.trials.kind == Kind.MASKED) & ~some.unknown[some.trials.picture]
        )
        for side in (trials.take(trials.right), trials.take(~trials.right)):
            if len(side):
                distance = design(side) @ weights.flatten()
                best = least_of_each(distance, side.picture, len(some.right))
                best = best[best < len(side)]
                terms.append(side.terms[best].median(0).values)
                distances.append(distance[best].median())
    typical = torch.stack(terms).mean(0) * torch.tensor(
        [name in BORDERLINE for name in trials.names]
    )
    typical *= torch.stack(distances).mean() / (typical @ weights[:, Kind.MASKED])
    return {
        name: round(value, 3)
        for name, value in zip(trials.names, typical.tolist(), strict=True)
        if value
    }


def as_table(names: Sequence[str], weights: Tensor) -> dict[str, list[float]]:
    """Weights as calibration.json holds them."""
    rows = zip(names, weights.tolist(), strict=True)
    return {
        n: [round(w, 2) for w in (own[:1] * len(Kind) if n in WHOLE_PICTURE else own)]
        for n, own in rows
    }


def pictures(options: argparse.Namespace, numbers: dict[str, Any]) -> Iterator[str]:
    """Percent right among the verified matches: as fitted, with a set left out, without a cue."""
    sets = _all_matched(options)
    names = next(iter(sets.values())).trials.names
    fit = partial(fitted_weights, free=lambda name: name not in UNFITTED)
    weights = fit(sets)
    numbers["weights"] |= as_table(names, weights)
    numbers["borderline"] = borderline(sets, weights)
    known = list(sets.values())
    facts = {name: torch.cat([some.facts[name] for some in known]) for name in known[0].facts}
    right, unknown = (
        torch.cat([some.right for some in known]),
        torch.cat([some.unknown for some in known]),
    )
    numbers["trust"] = logistic_regression(facts, right, torch.where(unknown, UNKNOWN_SHARE, 1.0))

    field = [name for name in sets if name not in OTHERS]
    left_out = {
        name: fit({n: some for n, some in sets.items() if n != name and not _same_objects(n, name)})
        for name in sets
    }
    rows = {"all cues": dict.fromkeys(sets, weights), "set left out": left_out}
    for cue in ("texture", "colour", "size", "tied_size", "keypoints", "common", "turned"):
        rows[f"without {cue}"] = dict.fromkeys(sets, fit(sets, without=[cue]))
    yield from header(["", "field mean", *sets])
    for title, chosen in rows.items():
        percent = {name: percent_right(some, chosen[name]) for name, some in sets.items()}
        yield row(
            [
                title,
                *(f"{p:.1f}" for p in [np.mean([percent[n] for n in field]), *percent.values()]),
            ]
        )


def embedding(options: argparse.Namespace, numbers: dict[str, Any]) -> Iterator[str]:
    """Percent right with the embedding's weight as fitted, halved and doubled."""
    options.embedding = "facebook/dinov2-small"
    sets = _all_matched(options)
    names = next(iter(sets.values())).trials.names
    weights = fitted_weights(sets, lambda name: name == "embedding", spread=10 * SPREAD)
    numbers["weights"]["embedding"] = as_table(names, weights)["embedding"]
    yield from header(["weight", *sets])
    for factor in (0, 0.5, 1, 2):
        tried = weights * torch.tensor([[factor if name == "embedding" else 1] for name in names])
        yield row(
            [f"{factor} times", *(f"{percent_right(some, tried):.1f}" for some in sets.values())]
        )


def in_scenes(options: argparse.Namespace, numbers: dict[str, Any]) -> Iterator[str]:
    """F1 of the objects that are found and of those that are named rightly."""
    sets = _in_processes(
        scenes.proposed, [(name, options.data) for name in scenes.names(options.data)], options
    )
    numbers["objects"], numbers["scenes"] = scenes.objectness(sets), scenes.factors(sets)
    yield from header(["", *sets])
    yield row(["as fitted", *(scenes.figures(some, numbers["objects"]) for some in sets.values())])
    without = {
        name: numbers["objects"] | scenes.objectness({n: s for n, s in sets.items() if n != name})
        for name in sets
    }
    yield row(
        ["set left out", *(scenes.figures(some, without[name]) for name, some in sets.items())]
    )


def _same_objects(first: str, second: str) -> bool:
    return {first, second} <= set(OTHERS) and SUITES[first].folder == SUITES[second].folder


def _all_matched(options: argparse.Namespace) -> dict[str, Matched]:
    suites = field_suites(options.data) | {name: SUITES[name] for name in OTHERS}
    return _in_processes(
        matched, [(name, suite, options) for name, suite in suites.items()], options
    )


def _in_processes(
    work: Callable[..., Any], jobs: list[tuple[Any, ...]], options: argparse.Namespace
) -> dict[str, Any]:
    """Each job's result, by the job's first argument."""
    if options.keep and options.keep.exists():
        return torch.load(options.keep, weights_only=False)
    with get_context("spawn").Pool(options.jobs, torch.set_num_threads, [1]) as pool:
        results = dict(
            zip([job[0] for job in jobs], pool.starmap(work, jobs, chunksize=1), strict=True)
        )
    if options.keep:
        torch.save(results, options.keep)
    return results


def main() -> None:
    """Runs one step, and rewrites its part of the file."""
    steps = {"pictures": pictures, "scenes": in_scenes, "embedding": embedding}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("step", choices=steps)
    add("--data", type=Path, default=os.environ.get("GPUVIS_DATA"), help="default: $GPUVIS_DATA")
    add("--jobs", type=int, default=os.cpu_count(), help="processes")
    add("--keep", type=Path, help="a file for the matches; if it is there, they are not made again")
    options = parser.parse_args(namespace=argparse.Namespace(embedding=None))
    if options.data is None:
        parser.error("give --data or set GPUVIS_DATA")
    numbers = json.loads(FILE.read_text("utf-8"))
    print(*steps[options.step](options, numbers), sep="\n")
    lines = (
        f'  "{name}": {{\n'
        + ",\n".join(f'    "{k}": {json.dumps(v)}' for k, v in part.items())
        + "\n  }"
        for name, part in numbers.items()
    )
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main()
