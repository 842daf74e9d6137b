"""What to ask of a device first: whether its labels are the CPU's, and its images a second."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gpuvis as gv
from benchmarks.harness import Row, Setup, Side, long_case
from benchmarks.pictures import KINDS, examples, on_device
from gpuvis.datasets import demo_pictures

# Prototypes, their labels, and the pictures to ask about.
Task = tuple[list[Any], list[str], list[Any]]


def field_task(folder: Path) -> Task:
    """A category's prototype is the picture beside its folder, or else the first one in it."""
    clean = {path.stem: path for path in folder.iterdir() if path.is_file()}
    files = {
        path.name: sorted(path.iterdir()) for path in sorted(folder.iterdir()) if path.is_dir()
    }
    known = [clean.get(label) or own.pop(0) for label, own in files.items()]
    return known, list(files), [file for own in files.values() for file in own]


def tasks(setup: Setup) -> tuple[str, dict[str, Task]]:
    """What the pictures are, and their sets by name: the field sets, or else drawn ones."""
    folders = sorted(setup.data_folder.glob("field/*/")) if setup.data_folder else []
    if folders:
        return "field", {folder.name: field_task(folder) for folder in folders}
    drawn = {kind: (*known, asked) for kind in KINDS for known, asked in [examples(kind)]}
    for kind in ("masked", "on a surface"):
        drawn[kind][2].extend(demo_pictures(12, seed=2, surface=kind != "masked")[0])
    return "synthetic", drawn


@long_case
def agreement(setup: Setup) -> Iterator[Row]:
    """Each device fits its own models, so a difference in `fit` shows too."""
    source, sets = tasks(setup)
    expected, models = {}, {}
    for name, (known, labels, asked) in sets.items():
        if setup.trial:
            known, labels, asked = known[:2], labels[:2], asked[:2]
        expected[name] = gv.Categorizer().fit(known, labels)(asked).labels
        models[name] = gv.Categorizer().to(setup.device).fit(known, labels), asked

    def labelled() -> dict[str, list[str | None]]:
        return {name: model(asked).labels for name, (model, asked) in models.items()}

    def agreeing(found: dict[str, list[str | None]]) -> str:
        same = {name: np.array(found[name]) == np.array(expected[name]) for name in found}
        worst = min(same, key=lambda name: same[name].mean())
        overall = np.concatenate(list(same.values())).mean()
        return f"{overall:.1%} of labels as on the CPU (least: {worst}, {same[worst].mean():.1%})"

    count = sum(map(len, expected.values()))
    title = f"`Categorizer`, {count:,} pictures of {len(sets)} {source} sets"
    yield Row(title, Side(labelled, quality=agreeing), images=count)


@long_case
def throughput(setup: Setup) -> Iterator[Row]:
    """The pictures are on the device already, so no decoder holds it back."""
    for kind in KINDS:
        known, asked = examples(kind)
        model = gv.Categorizer().to(setup.device).fit(*known)
        repeats = setup.size(16, cuda=1024 if kind == "masked" else 256, trial=1)
        batch = on_device(asked, setup.device).repeat(repeats, 1, 1, 1)
        yield Row(
            f"`Categorizer`, a tensor of {len(batch):,} x 256 x 256, {kind}",
            Side(lambda model=model, batch=batch: model(batch).labels),
            images=len(batch),
        )
