"""Suggesting, naming, inspecting, fixing and detecting, as a user does."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image

import gpuvis as gv
from gpuvis.categorize.compare import embedding
from gpuvis.cli import console
from gpuvis.datasets import demo_pictures, demo_tray, save_pictures

CATEGORIES = ["cup", "fish", "key"]


@pytest.fixture
def tray(run):
    picture, labels, boxes = demo_tray(3, size=(384, 128), categories=CATEGORIES)
    Image.fromarray(picture).save("tray.png")
    return labels, boxes


def test_from_no_labels_to_sorted_folders(run):
    save_pictures("photos", *demo_pictures(3, seed=2, categories=CATEGORIES, side=96))
    Path("photos/broken.png").touch()
    status, _, said = run("suggest photos -n 4")
    assert status == 1 and "photos/broken.png: the file is empty" in said
    assert said.endswith("then run: gpuvis fit to-label\n")
    status, _, said = run("fit to-label -o m")
    assert status == 2 and "_unnamed: has no labels" in said
    for copy in sorted(Path("to-label/_unnamed").iterdir())[:3]:
        label = next(Path("photos").glob(f"*/{copy.name[4:]}")).parent.name
        Path("to-label", label).mkdir(exist_ok=True)
        copy.rename(f"to-label/{label}/{copy.name}")
    status, _, said = run("fit to-label -o m")
    assert status == 0 and "Left out 1 image in to-label/_unnamed" in said
    assert gv.load("m").categories == CATEGORIES
    assert "--add-to m" in run("suggest photos -n 1 --model m")[2]
    for change in ("inspect m", "remove m fish"):
        assert run(change)[0] == 0
        run("categorize m photos -o out.csv --into sorted --copy")
        assert len(list(Path("sorted").glob("*/*"))) == 9
    assert not Path("sorted/fish").exists()


def test_the_summary_names_unsure_images_and_several_objects(run, monkeypatch):
    forward = gv.Categorizer.forward

    def doubting(*args, **options):
        result = forward(*args, **options)
        return replace(result, confidence=result.confidence * 0.6, several=result.score > 0)

    monkeypatch.setattr(gv.Categorizer, "forward", doubting)
    said = run("categorize m asked --min-confidence 0.8 --into sorted")[2]
    assert "Unsure of 3 images, with a confidence below 0.8; review them in sorted/_unsure" in said
    assert "several objects in 3 images" in said and "`gpuvis detect`" in said


def test_removing_and_relabelling(run):
    Path("known/key").rename("known/0")
    save_pictures("known", *demo_pictures(2, seed=3, categories=["fish"]))
    assert run("fit known -o m")[0] == 0
    assert gv.load("m").labels == ["0", "cup", "fish", "fish"]
    assert run("relabel m 0 -n 3 --to Cup -o other")[0] == 0
    assert gv.load("other").labels == ["Cup", "cup", "fish", "Cup"]
    said = run("relabel other known/fish/000.png --to =a")[2]
    assert "#2 fish (known/fish/000.png)" in said and "'Cup' and 'cup'" in said
    assert run("remove m 0 known/fish/000.png")[0] == run("remove other -n 0 -n 3")[0] == 0
    assert gv.load("m").names == ["known/cup/000.png", "known/fish/001.png"]
    assert gv.load("other").labels == ["cup", "=a"]


def test_fit_warns_of_spellings_and_counts_what_it_does_not_list(run):
    for label in ("cups", "mug", "bowl", "jar", "pot"):
        shutil.copytree("known/cup", f"known/{label}")
    said = run("fit known -o m")[2]
    assert "`gpuvis relabel MODEL cup --to cups`" in said
    pairs = len(gv.load("m").lookalikes())
    assert said.endswith(f"  and {pairs - console.SHOWN} more\n")


def test_fit_with_an_embedding(run, monkeypatch):
    network = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten())
    monkeypatch.setattr(embedding, "_pretrained", {"some/net": network}.__getitem__)
    assert run("fit known -o m --embedding some/net")[0] == 0
    assert "embedding some/net" in run("inspect m")[1]
    assert run("categorize m asked")[0] == 0


def test_fit_from_boxes(run, tray):
    labels, boxes = tray
    coco = {
        "images": [{"id": 1, "file_name": "tray.png"}],
        "categories": [{"id": at, "name": label} for at, label in enumerate(labels)],
        "annotations": [
            {"image_id": 1, "category_id": at, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for at, (x0, y0, x1, y1) in enumerate((boxes + 0.5).tolist())
        ],
    }
    Path("boxes.json").write_text(json.dumps(coco))
    assert "is an input" in run("fit boxes.json -o boxes.json")[2]
    Path("tray.png").rename("asked/tray.png")
    assert run("fit boxes.json --images asked -o m")[0] == 0
    assert gv.load("m").labels == labels
    said = run("detect m asked/tray.png -o found.json")[2]
    assert all(f"  {label} 1\n" in said for label in CATEGORIES)
    assert run("fit found.json -o again")[0] == 0 and gv.load("again").categories == CATEGORIES


def test_detect_counts_and_keeps_text_as_text(run, tray):
    assert run("relabel m cup --to =$cup^")[0] == 0
    status, printed, said = run("detect m tray.png --draw drawn")
    labels = sorted(row["label"] for row in csv.DictReader(printed.splitlines()))
    assert (status, labels.count("'=$cup^")) == (0, 1)
    assert said.startswith(f"Found {len(labels)} objects in 1 image:\n") and "  =$cup^ 1\n" in said
    assert Image.open("drawn/tray.jpg").width >= 384


def test_explaining_one_detected_object(run, tray, monkeypatch):
    shown = []
    monkeypatch.setattr(
        gv.categorize.Explanation, "save", lambda why, path: shown.append(why.label)
    )
    rows = list(csv.DictReader(run("detect m tray.png")[1].splitlines()))
    for row in rows[1:]:
        assert run(f"explain m tray.png --object {row['object']}")[0] == 0
    assert shown == [row["label"] for row in rows[1:]]


def test_inspect_prints_and_draws(run):
    shutil.copytree("known/cup", "known/$mug^$")
    assert run("fit known -o m --mirror-counts --min-confidence 0.6")[0] == 0
    status, printed, _ = run("inspect m -o m.png")
    assert status == 0 and printed.startswith("m: 4 prototypes of 4 categories\n  $mug^$: 1\n")
    for line in (
        "min-confidence 0.6",
        "a mirror image: ruled out",
        "and #1 cup (known/cup/000.png)",
    ):
        assert line in printed
    assert "  #3 key (known/key/002.png)\n" in run("inspect m --label key -o m.png")[1]
    assert run("fit known -o m --paper")[0] == run("inspect m -o m.svg")[0] == 0
