import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import gpuvis as gv
from gpuvis.cli import main
from gpuvis.datasets import coco_prototypes, demo_pictures, demo_tray
from gpuvis.datasets.coco import AnnotatedImage
from gpuvis.evaluation import DetectionReport, Settings, evaluate_detection
from gpuvis.evaluation.boxes import Boxes, Comparison

NAMES = {"car": "car", "key": "=<b>$x$", "pear": "pear"}
LABELS = list(NAMES.values())


def boxes(labels, corners, confidence=1, crowd=False):
    count = len(labels)
    corners = np.reshape(corners, (-1, 4)).astype(float)
    confidence, crowd = np.full(count, confidence, np.float32), np.full(count, crowd)
    return Boxes(np.array(labels, object), corners, confidence, crowd)


def report_of(pairs):
    images = [AnnotatedImage(f"{at}.png", None, None, []) for at in range(len(pairs))]
    comparisons = [Comparison.of(*pair) for pair in pairs]
    return DetectionReport(Settings(), "", {}, "", LABELS, images, comparisons, [], 0, {})


def as_coco(pictures):
    annotations = [
        {"image_id": at, "category_id": LABELS.index(label), "iscrowd": int(crowd)}
        | {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": 1, "score": float(confidence)}
        for at, one in enumerate(pictures)
        for label, (x0, y0, x1, y1), confidence, crowd in zip(*vars(one).values(), strict=True)
    ]
    return {
        "images": [{"id": at, "file_name": f"{at}.png"} for at in range(len(pictures))],
        "categories": [{"id": at, "name": label} for at, label in enumerate(LABELS)],
        "annotations": [entry | {"id": at} for at, entry in enumerate(annotations, 1)],
    }


def random_picture(rng):
    """Crowded true boxes, and found ones that are shifted, doubled, misnamed or left out."""
    count = rng.integers(0, 9)
    corners = np.tile(rng.integers(0, 40, (count, 2)), 2)
    corners[:, 2:] += rng.integers(15, 40, (count, 2))
    labels = rng.choice(LABELS, count)
    picks = rng.integers(0, max(count, 1), rng.integers(0, 2 * count + 1))
    given = np.where(rng.random(len(picks)) < 0.8, labels[picks], rng.choice(LABELS, len(picks)))
    shifted = corners[picks] + rng.integers(-3, 4, (len(picks), 4))
    confidence = np.sort(rng.integers(0, 20, len(picks)))[::-1] / 20
    return boxes(given, shifted, confidence), boxes(labels, corners, 1, rng.random(count) < 0.15)


@pytest.mark.parametrize("seed", range(8))
def test_ap_and_recall_are_those_of_pycocotools(seed):
    rng = np.random.default_rng(seed)
    pairs = [random_picture(rng) for _ in range(12)]
    found, truth = COCO(), COCO()
    for coco, pictures in zip((found, truth), zip(*pairs, strict=True), strict=True):
        coco.dataset = as_coco(pictures)
        coco.createIndex()
    oracle = COCOeval(truth, found, "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    report = report_of(pairs)
    assert (report.ap, report.ap50) == pytest.approx(tuple(oracle.stats[:2]))
    recalls = [row["recall"] for row in report.metrics()["categories"]]
    assert recalls == pytest.approx(oracle.eval["recall"][0, :, 0, -1])
    outcomes = [row["outcome"] for row in report.records()]
    assert outcomes.count("right") == round(report.recall * report.metrics()["objects"])


def test_each_kind_of_error_and_the_counts():
    places = [[20 * n, 0, 20 * n + 10, 10] for n in range(8)]
    truth = boxes(["car", "car", "pear", "pear", "cow", "car"], places[:6], 1, np.arange(6) == 5)
    found = boxes(
        ["car", "pear", None, None, "car", "car", None],
        [*places[:3], *places[4:]],
        [0.9, 0.5, 0.4, 0.4, 0.3, 0.2, 0.1],
    )
    report = report_of([(found, truth), (boxes([], []), boxes([], []))])
    outcomes = [
        "right",
        "wrong label",
        "no label",
        "ignored",
        "ignored",
        "false",
        "ignored",
        "missed",
    ]
    assert [row["outcome"] for row in report.records()] == outcomes
    assert (report.precision, report.recall, report.min_confidence) == (1 / 3, 1 / 4, 0.51)
    assert [tuple(row.values())[1:] for row in report.counts()] == [("car", 2, 2), ("pear", 2, 1)]
    assert (report.count_error, report.metrics()["exact_counts"]) == (0.5, 0.5)
    assert report.metrics()["any_label"] == {"precision": 4 / 6, "recall": 4 / 5}
    assert report.unknown_labels == ["cow"]


@pytest.fixture(scope="module")
def trays(tmp_path_factory):
    """A COCO file of three trays."""
    folder, pictures = tmp_path_factory.mktemp("trays"), []
    for seed in range(3):
        picture, labels, corners = demo_tray(3, seed, (480, 160), categories=list(NAMES))
        Image.fromarray(picture).save(folder / f"{seed}.png")
        pictures.append(boxes([NAMES[label] for label in labels], corners + 0.5))
    (folder / "boxes.json").write_text(json.dumps(as_coco(pictures)))
    return folder / "boxes.json"


def test_prototypes_are_drawn_from_a_picture_that_is_then_left_out(trays):
    model = gv.Categorizer()
    report = evaluate_detection(model, trays)
    assert not model.fitted
    assert (len(report.skipped), len(report.images), report.categories) == (1, 2, sorted(LABELS))
    assert min(report.precision, report.recall, report.ap50) > 0.8
    assert len(evaluate_detection(model, trays, prototypes=2).images) == 1


def test_a_models_own_pictures_are_known_after_a_move(trays, tmp_path):
    pictures, labels = coco_prototypes(trays)
    model = gv.Categorizer().fit(pictures[3:6], labels[3:6])
    moved = shutil.copytree(trays.parent, tmp_path / "moved") / trays.name
    assert [skipped.name for skipped in evaluate_detection(model, moved).skipped] == ["1.png"]
    with pytest.raises(gv.GpuvisError, match="no object is left"):
        evaluate_detection(model.add(pictures, labels), moved)


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["evaluate", *map(str, arguments)])
    return stop.value.code


def test_the_command_reports_a_model_and_goes_on_past_a_missing_picture(trays, tmp_path, capsys):
    pictures = shutil.copytree(trays.parent, tmp_path / "pictures")
    (pictures / "2.png").unlink()
    model, out = tmp_path / "m.safetensors", tmp_path / "out"
    gv.Categorizer().fit(demo_pictures(categories=list(NAMES))[0], ["Car", "pear", LABELS[1]]).save(
        model
    )
    assert run(trays, "--model", model, "--images", pictures, "-o", out) == 1
    printed = capsys.readouterr()
    assert "recall 33.3% for 6 objects in 2 pictures" in printed.out
    assert "2.png: no such file" in printed.err
    page = (out / "index.html").read_text("utf-8")
    assert "=&lt;b&gt;$x$" in page
    assert "<b>$" not in page
    with (out / "errors.csv").open(encoding="utf-8-sig") as file:
        assert (
            sorted(row["label"] for row in csv.DictReader(file))
            == ["'" + LABELS[1]] * 2 + ["pear"] * 2
        )


def test_the_command_refuses_what_does_not_suit_boxes(trays, tmp_path, capsys):
    own = shutil.copy(trays, tmp_path / "metrics.json")
    for arguments, cause in {
        (own,): "is an input",
        (trays, "--turn"): "--turn does not go with",
        (trays, "--trials", 3): "--trials does not go with",
        (trays, "--protocol", "paper"): "takes the protocol",
        (tmp_path / "gone.json",): "No such file",
    }.items():
        assert run(*arguments, "-o", tmp_path) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line
    assert own.read_bytes() == trays.read_bytes()
