"""The demo: draw objects, fit on one of each category, categorize others and count a tray."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch
from PIL import Image

from gpuvis.categorize import Categorizer
from gpuvis.datasets.demo import DEMO_CATEGORIES, demo_pictures, save_pictures
from gpuvis.datasets.tray import demo_tray
from gpuvis.errors import GpuvisError
from gpuvis.io.atomic import replacing

QUERIES = 5  # per category
TRAY_OBJECTS = 12
FIGURE_DPI = 150
NOTE = "SYNTHETIC.txt"  # also marks a folder that the demo may write into again


def run_demo(folder: Path, seed: int, device: torch.device) -> Iterator[str]:
    """Writes pictures, a model and two figures into `folder`, and yields what to print."""
    if folder.is_dir() and any(folder.iterdir()) and not (folder / NOTE).exists():
        raise GpuvisError(f"{folder}: holds files that are not the demo's; name another with -o")
    with replacing(folder / NOTE) as note:
        note.write_text(
            "`gpuvis demo` drew these pictures, and replaces them when it runs again.\n"
        )
    prototypes, labels = demo_pictures(1, 2 * seed, upright=True)
    queries, truth = demo_pictures(QUERIES, 2 * seed + 1, surface=True)
    known = save_pictures(folder / "prototypes", prototypes, labels)
    images = save_pictures(folder / "images", queries, truth)
    yield f"These pictures are synthetic: {len(labels)} prototypes, one of each category, and"
    yield f"{len(queries)} other objects that lie at any angle on a table, without masks."
    yield ""

    model = Categorizer().to(device).fit(prototypes, labels)
    result = model(queries)
    answers = list(zip(truth, result.labels, result.confidence.tolist(), strict=True))
    yield f"{'drawn':10}labels given, with confidences"
    for category in DEMO_CATEGORIES:
        cells = [
            f"{label or 'none'} {confidence:.2f}{'' if label == drawn else '*'}"
            for drawn, label, confidence in answers
            if drawn == category
        ]
        yield f"{category:10}" + "".join(f"{cell:15}" for cell in cells).rstrip()
    wrong = sum(label != drawn for drawn, label, _ in answers)
    yield ""
    yield f"{len(queries) - wrong} of {len(queries)} right." + " A star marks an error." * (
        wrong > 0
    )

    model_file, picture = folder / "model.safetensors", folder / "explanation.png"
    model.save(model_file)
    model.explain(queries[0]).save(picture)
    yield f"{picture} shows which parts of the first {truth[0]} matched."
    yield ""
    tray = folder / "tray.png"
    yield from _count_tray(model, seed, tray, folder / "tray-objects.png")
    yield ""
    yield "The same steps as commands, for your own folders:"
    yield "  " + shlex.join(["gpuvis", "fit", str(known), "-o", str(model_file)])
    yield "  " + shlex.join(["gpuvis", "categorize", str(model_file), str(images)])
    yield "  " + shlex.join(["gpuvis", "detect", str(model_file), str(tray)])
    yield "  " + shlex.join(["gpuvis", "evaluate", str(images), "--model", str(model_file)])


def _count_tray(model: Categorizer, seed: int, file: Path, figure: Path) -> Iterator[str]:
    """Writes a tray to `file` and its outlined objects to `figure`."""
    tray, truth, _ = demo_tray(TRAY_OBJECTS, seed)
    found = model.detect(tray)[0]
    with replacing(file) as scratch:
        Image.fromarray(tray).save(scratch, compress_level=1)
    with replacing(figure) as scratch:
        found.plot(tray).savefig(scratch, dpi=FIGURE_DPI)
    yield f"The same model on a tray of {len(truth)} more objects:"
    for name, labels in (("drawn", truth), ("found", found.labels)):
        counts = sorted(Counter(label or "unknown" for label in labels).items())
        yield f"{name:10}" + ", ".join(f"{count} {label}" for label, count in counts)
    yield f"{figure} shows where they are."
