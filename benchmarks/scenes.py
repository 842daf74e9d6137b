"""Pictures of several objects with their true boxes, and fitting `detect` to them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from PIL.ImageFilter import GaussianBlur
from torch import Tensor
from torchvision.ops import box_iou

from benchmarks.accuracy_suites import SUITES, VIEWS, prepare
from benchmarks.logistic import logistic_regression
from gpuvis.categorize import Calibration, Categorizer
from gpuvis.categorize.decide.learning import Trials, learned_weights
from gpuvis.categorize.detect.detector import KINDS, Detector, Proposals, chosen
from gpuvis.categorize.detect.scene import Scene
from gpuvis.datasets.changes import on_surface, read_array, turned
from gpuvis.datasets.labelled import Sample
from gpuvis.io.find import find_images

HEAPS = {"trays": 1, "pairs": 2, "piles": 12, "clutter": 1}  # objects that lie together
SIZE, OBJECTS, SCENES = (960, 720), 12, 4  # of a tray or pile; those for each view of ETH-80
TILES = 3  # photographs along each side of a cluttered scene
FOUND, RIGHT, WRONG = 0.5, 0.6, 0.45  # overlaps with a true box: for the F1, and for fitting
MATCHED = ("mismatch", "shape", "colour")
FACTS = {
    "blob": (*MATCHED, "texture", "own_doubt", "plain", "remains"),
    "piece": (*MATCHED, "stretch", "shown", "inside", "rim"),
    "window": (*MATCHED, "peak", "chance", "shown"),
}
RESCALED = ["size", "tied_size", "texture", "colour", "doubt", "stretch", "common"]

# A picture, its objects' labels, and their (N, 4) boxes.
Labelled = tuple[object, list[str], Tensor]


@dataclass(frozen=True)
class Proposed:
    """One scene's N proposals, and their (N, M) overlap and agreement with M true objects."""

    proposals: Proposals
    overlap: Tensor
    named: Tensor
    trials: Trials


def names(data: Path) -> list[str]:
    """The sets: ETH-80's objects apart, touching and in clutter, and each folder of real scenes."""
    return [*HEAPS, *(folder.name for folder in sorted(data.glob("scenes/*/")))]


def proposed(name: str, data: Path) -> list[Proposed]:
    """Runs the detector on one set."""
    torch.set_grad_enabled(False)
    found, count = [], 0
    for model, pictures in _sets(name, data):
        gallery, detector = model.gallery(), Detector(model.flow(), RESCALED)
        for picture, labels, boxes in pictures:
            parts = list(
                detector(Scene.of_picture(model.read(picture, scene=True), model.device), gallery)
            )
            truth, trials = torch.tensor([model.categories.index(label) for label in labels]), []
            for proposals, evidence in parts:
                overlap, nearest = box_iou(proposals.boxes(), boxes).max(1)
                own = Trials.of(evidence, truth[nearest], count)
                trials.append(
                    own.take(
                        ((overlap > RIGHT) & (proposals.probability > 0.5))[own.picture - count]
                    )
                )
                count += len(proposals)
            proposals = Proposals.cat([part[0] for part in parts])
            named = gallery.category[proposals.scores.argmax(1), None] == truth
            found.append(
                Proposed(proposals, box_iou(proposals.boxes(), boxes), named, Trials.cat(trials))
            )
    return found


def objectness(sets: Mapping[str, list[Proposed]]) -> dict[str, dict[str, float]]:
    """`Calibration.objects`, for each kind of proposal of which the sets have enough."""
    every = [scene for some in sets.values() for scene in some]
    facts, kind = (
        torch.cat([getattr(s.proposals, name) for s in every]) for name in ("facts", "kind")
    )
    overlap, fitted = torch.cat([scene.overlap.amax(1) for scene in every]), {}
    for number, name in enumerate(KINDS):
        rows = (kind == number) & ((overlap > RIGHT) | (overlap < WRONG))
        columns = {fact: facts[rows, every[0].proposals.names.index(fact)] for fact in FACTS[name]}
        if min((overlap[rows] > RIGHT).sum(), (overlap[rows] < WRONG).sum()) > 4 * len(columns):
            fitted[name] = logistic_regression(columns, overlap[rows] > RIGHT)
    return fitted


def factors(sets: Mapping[str, list[Proposed]]) -> dict[str, float]:
    """`Calibration.scenes`."""
    parts, count = [], 0
    for some in sets.values():
        trials = Trials.cat([scene.trials for scene in some])
        parts.append(replace(trials, picture=trials.picture + count))
        count += int(trials.picture.max()) + 1
    before = Calibration().weights
    after = learned_weights(Trials.cat(parts), before, RESCALED)
    return {name: round(sum(after[name]) / max(sum(before[name]), 1e-6), 2) for name in RESCALED}


def figures(scenes: list[Proposed], objects: dict[str, dict[str, float]]) -> str:
    """The F1 in percent of the objects that are found, and of those that are named rightly too."""
    calibration, hits, total = Calibration(objects=objects), np.zeros(2), 0
    for scene in scenes:
        found = scene.proposals
        facts = dict(zip(found.names, found.facts.T, strict=True))
        each = torch.stack([calibration.objectness(kind, facts) for kind in KINDS], 1)
        rows = chosen(replace(found, probability=each.gather(1, found.kind[:, None])[:, 0]))
        on = scene.overlap[rows] >= FOUND
        hits += [int(on.any(0).sum()), int((on & scene.named[rows]).any(0).sum())]
        total += sum(on.shape)
    return " / ".join(f"{200 * hit / total:.0f}" for hit in hits)


def _sets(name: str, data: Path) -> Iterator[tuple[Categorizer, list[Labelled]]]:
    if name in HEAPS:
        trials, rng = prepare(SUITES["upright"], data, VIEWS)[1], np.random.default_rng(0)
        for trial in trials[5 :: len(trials) // len(VIEWS)]:
            known = [read_array(sample.source, sample.mask) for sample in trial.prototypes]
            model = Categorizer().fit(known, [sample.label for sample in trial.prototypes])
            photographs = find_images(data / "photos") * (name == "clutter")
            count = SCENES // 2 if photographs else SCENES
            yield (
                model,
                [_laid_out(trial.queries, HEAPS[name], photographs, rng) for _ in range(count)],
            )
        return
    folder = data / "scenes" / name
    truth = json.loads((folder / "boxes.json").read_text("utf-8")).items()
    yield (
        Categorizer().fit(folder / "prototypes"),
        [
            (
                folder / "images" / file,
                [box[0] for box in boxes],
                torch.tensor([box[1:] for box in boxes]).float(),
            )
            for file, boxes in truth
        ],
    )


def _laid_out(
    samples: list[Sample], heap: int, photographs: list[Path], rng: np.random.Generator
) -> Labelled:
    """Objects with soft shadows, in heaps of so many, on a surface or on photographs."""
    layer, labels, boxes = Image.new("RGBA", SIZE), [], []
    for number in rng.permutation(len(samples))[: OBJECTS // 3 if photographs else OBJECTS]:
        pixels = read_array(samples[number].source, samples[number].mask)
        cutout = Image.fromarray(turned(read_array(pixels, None, 208), rng))
        cutout = cutout.crop(cutout.getbbox())
        shape, taken = np.array(cutout)[..., 3] > 127, np.array(layer)[..., 3] > 0
        for left, top in rng.integers(12, np.subtract(SIZE, cutout.size) - 12, (1000, 2)).tolist():
            right, bottom = left + cutout.width, top + cutout.height
            covered = taken[top:bottom, left:right][shape].mean()
            near = taken[top - 12 : bottom + 12, left - 12 : right + 12].any()
            if 0 < covered < 0.1 if len(boxes) % heap else not near:
                layer.alpha_composite(cutout, (left, top))
                labels.append(samples[number].label)
                boxes.append((left, top, right, bottom))
                break
    scene, shadow = Image.new("RGBA", SIZE), layer.getchannel("A").filter(GaussianBlur(4))
    scene.putalpha(shadow.point(lambda a: a // 4))
    if photographs:
        tile = SIZE[0] // TILES, SIZE[1] // TILES
        for row, column in np.ndindex(TILES, TILES):
            photograph = Image.open(photographs[rng.integers(len(photographs))])
            scene.paste(photograph.convert("RGBA").resize(tile), (column * tile[0], row * tile[1]))
    scene.alpha_composite(layer)
    return on_surface(np.array(scene), rng), labels, torch.tensor(boxes).float()
