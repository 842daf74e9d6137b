import csv
import io
import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from PIL import Image

import gpuvis as gv
from gpuvis.cli import console
from gpuvis.core import device as devices
from gpuvis.datasets import demo_pictures, save_pictures

CATEGORIES = ("cup", "fish", "key")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gpuvis", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "numpy", "PIL", "matplotlib"}
    assert all(f"  {name} " in done.stdout for name in ("demo", "fit", "evaluate", "find"))


def test_version(run):
    assert run("--version") == (0, f"gpuvis {version('gpuvis')}\n", "")


def test_fit_categorize_and_explain(run, device):
    status, _, said = run(f"fit known -o new/m --device {device}")
    assert (status, said) == (0, "Wrote new/m: 3 prototypes of 3 categories\n")
    status, printed, _ = run(f"categorize new/m asked --device {device}")
    assert status == 0
    assert tuple(row["label"] for row in csv.DictReader(io.StringIO(printed))) == CATEGORIES
    assert run(f"explain new/m asked/cup/000.png -o why.png --device {device}")[0] == 0
    assert run("explain new/m asked/key/002.png -o why.png")[0] == 0  # replaces the earlier figure
    assert Image.open("why.png").convert("L").getextrema()[0] < 100


def test_unreadable_files_give_status_1_and_a_summary(run):
    Path("asked/\x1b[31m.png").touch()
    Path("asked/notes.txt").touch()
    Path("list").write_text("known/cup/000.png\ngone.png\n")
    status, _, said = run("categorize m asked --list list -o out.jsonl")
    assert status == 1
    assert "Passed over 1 file" in said and "Could not read 2 files" in said
    assert "asked/\\x1b[31m.png: the file is empty" in said
    rows = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert [row["label"] for row in rows] == [None, *CATEGORIES, "cup", None]


def test_fit_settings_reach_the_model(run):
    assert (
        run("fit known -o m --mirror-counts --size-counts --min-score 0.4 --min-confidence 0.7")[0]
        == 0
    )
    model = gv.load("m")
    assert (model.mirror, model.rotation, model.size, model.min_score) == (False, None, False, 0.4)
    assert model.min_confidence == 0.7
    assert run("fit known -o m --paper")[0] == 0
    assert repr(gv.load("m")) == repr(gv.Categorizer.paper().fit("known"))


def test_adding_a_lookalike_names_it(run):
    Path("more").mkdir()
    shutil.copy("known/cup/000.png", "more/=mug.png")
    Path("more/bowl.svg").touch()
    status, _, said = run("fit more --add-to m -o m")
    assert "Passed over 1 file" in said
    assert (status, gv.load("m").categories) == (0, ["=mug", *CATEGORIES])
    assert "hardly be told apart" in said and "=mug (more/=mug.png)" in said
    assert ",'=mug," in run("categorize m known/cup")[1]


def test_adding_writes_to_that_model_and_no_other(run):
    Path("model.safetensors").write_text("another")
    save_pictures("more", *demo_pictures(categories=["car"]))
    status, _, said = run("fit more --add-to m")
    assert (status, gv.load("m").categories) == (0, ["car", *CATEGORIES])
    assert said.startswith("Added 1 prototype\n")
    assert Path("model.safetensors").read_text() == "another"


def test_fit_names_what_is_no_prototype(run):
    Path("known/pear").mkdir()
    cup = Image.open("known/cup/000.png")
    cup.getchannel("A").save("known/cup/000_mask.png")
    cup.save("known/cup/scan.tif", save_all=True, append_images=[cup])
    status, _, said = run("fit known -o m")
    assert status == 0 and "warning: known/pear: has no image" in said
    assert "for masks, not prototypes: known/cup/000_mask.png" in said
    assert said.count("known/cup/scan.tif: only the first of its 2 pages") == 1


def test_a_figure_that_is_a_prototype_is_not_replaced(run, monkeypatch):
    assert (
        run("explain m asked/cup/000.png -o known/figure.png")[0] == run("fit known -o m")[0] == 0
    )
    monkeypatch.chdir("asked")
    status, _, said = run("explain ../m key/002.png -o ../known/figure.png")
    assert status == 2 and "is an input" in said


def test_find_searches_every_page(run):
    noise = torch.rand(40, 40, generator=torch.Generator().manual_seed(0))
    texture = Image.fromarray((255 * noise).byte().numpy()).resize((200, 200))
    texture.copy().save("tile.png")
    Image.new("L", (200, 200)).save("scan.tif", save_all=True, append_images=[texture])
    assert run("find tile.png scan.tif")[0] == 0
    rows = csv.DictReader(io.StringIO(Path("found/found.csv").read_text()))
    assert [(row["page"], row["label"], row["drawing"]) for row in rows] == [
        ("1", "", ""),
        ("2", "tile", "found/scan.tif.page-2.found.png"),
    ]


def test_an_old_driver_leaves_the_cpu_and_one_line(run, monkeypatch):
    def fail(device):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")

    monkeypatch.setattr(devices, "_run_a_kernel", fail)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    status, _, said = run("fit known")
    assert status == 0 and said.startswith("Using the CPU: the NVIDIA driver is too old")
    status, _, said = run("fit known --device cuda")
    assert (status, said.count("\n")) == (2, 1) and "driver is too old" in said


def test_masks_from_a_folder_act_like_alpha(run):
    wanted = run("categorize m asked")[1]
    for path in [*Path("known").glob("*/*"), *Path("asked").glob("*/*")]:
        image, mask = Image.open(path), Path(f"{path.parts[0]}-masks", *path.parts[1:])
        mask.parent.mkdir(parents=True)
        image.getchannel("A").save(mask)
        image.convert("RGB").save(path)
    assert run("fit known --masks known-masks -o m")[0] == 0
    got = run("categorize m asked --masks asked-masks")[1]
    for row, same in zip(*(csv.DictReader(io.StringIO(t)) for t in (got, wanted)), strict=True):
        assert (row["path"], row["label"]) == (same["path"], same["label"])
        assert float(row["score"]) == pytest.approx(float(same["score"]), abs=5e-4)
    assert run("explain m asked/cup/000.png --masks asked-masks")[0] == 0


def test_names_that_are_not_utf8(run):
    Path("known/cup").rename(os.fsdecode(b"known/caf\xe9"))
    assert run("fit known -o m")[0] == 0
    assert ",caf\\xe9," in run("categorize m known")[1]
    assert run(os.fsdecode(b"explain m known/caf\xe9/000.png"))[0] == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit empty -o old.csv", "no prototypes"),
        ("fit gone -o old.csv", "gone: is no folder"),
        ("fit blank -o old.csv", "blank/wall.png"),
        ("fit known --masks empty -o old.csv", "no mask in empty"),
        ("fit blank --masks small -o old.csv", "the mask is 5 x 5"),
        ("fit known -o old.csv --device cuda:99", "no CUDA device"),
        ("fit known -o old.csv --device gpu", "unknown device"),
        ("fit known -o old.csv --paper --size-counts", "cannot count"),
        ("fit known -o old.csv --add-to m --paper", "--add-to"),
        ("fit known -o empty", "is a folder"),
        ("fit known -o known/cup/000.png", "is an image"),
        ("categorize m -o old.csv", "name image files"),
        ("categorize m gone -o old.csv", "gone: no such file or folder"),
        ("categorize m empty -o old.csv", "found no images"),
        ("categorize m --list gone -o old.csv", "gone: No such file"),
        ("categorize gone asked -o old.csv", "no such model file"),
        ("categorize old.csv asked -o old.csv", "not a gpuvis model"),
        ("categorize unfitted asked -o old.csv", "no fitted Categorizer"),
        ("categorize m asked -o unfitted", "ends in .csv or .jsonl"),
        ("categorize m asked -o old.csv --into old.csv", "cannot be used as a folder"),
        ("categorize m asked -o old.csv --propagate --resume", "--propagate"),
        ("explain m old.csv -o why.png", "not an image"),
        ("explain m asked/cup/000.png -o old.csv", "old.csv"),
        ("explain m asked/cup/000.png --label dog", "dog"),
        ("explain m asked/cup/000.png -o asked/cup/000.png", "is an input"),
        ("explain m asked/cup/000.png -o known/key/002.png", "name another output"),
        ("explain m blank/wall.png --masks small -o small/wall.png", "is an input"),
        ("explain m asked/cup/000.png -o small/wall.png", "not an earlier figure"),
        ("categorize m --list old.csv -o ./old.csv", "is an input"),
        ("categorize m asked -o link.csv", "is an input"),
        ("find a.png.found.png a.png -o .", "is an input"),
        ("fit known -o old.csv --images asked", "--images is for a COCO file"),
        ("fit known -o old.csv --add-to m --embedding net", "--add-to"),
        ("fit known -o old.csv --embedding empty", "embedding"),
        ("fit gone.json -o old.csv", "gone.json"),
        ("categorize m asked -o old.csv --copy", "--into"),
        ("detect m -o old.csv", "name image files"),
        ("detect m asked -o a.txt", "for COCO, .json"),
        ("detect m asked -o link.csv", "is an input"),
        ("detect m asked -o old.csv --resume", "not a table as gpuvis wrote it"),
        ("detect m asked -o old.csv --draw asked", "an input of this command"),
        ("detect m asked -o old.csv --draw x --crops x", "two folders"),
        ("detect m asked -o old.csv --draw old.csv/x", "cannot be used as a folder"),
        ("explain m blank/wall.png --object 1", "shows 0 objects"),
        ("inspect m -o known/key/002.png", "name another output"),
        ("inspect m -o m", "ends in .png"),
        ("inspect m --label dog", "dog"),
        ("inspect m -o m.png --page 2", "no page 2"),
        ("remove m", "name a label"),
        ("remove m cup dog", "dog"),
        ("remove m 1", "use -n 1"),
        ("remove m -n 3", "'3'"),
        ("remove m cup fish key", "every prototype"),
        ("remove m cup -o known/cup/000.png", "is an image"),
        ("relabel m cup --to=", "empty"),
        ("suggest", "name image files"),
        ("suggest asked -o asked", "holds the images"),
        ("suggest asked -o old.csv", "not a folder"),
        ("fit known -o old.csv --device mps", "does not run on 'mps'"),
        ("fit known -o old.csv --working-side 100000", "4096"),
        ("fit known -o old.csv --working-side -5", "4096"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(run, line, cause):
    for name, side in (("blank", 64), ("small", 5)):
        Path(name).mkdir()
        Image.new("L", (side, side), 200).save(f"{name}/wall.png")
    Path("empty").mkdir()
    Path("old.csv").write_text("old")
    Path("link.csv").symlink_to("asked/cup/000.png")
    for name in ("a.png", "a.png.found.png"):
        shutil.copy("asked/cup/000.png", name)
    gv.Categorizer().save("unfitted")

    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = files()
    status, printed, said = run(line)
    assert (status, printed, said.count("\n")) == (2, "", 1)
    assert said.startswith("error: ") and cause in said
    assert files() == before


def test_a_crash_is_not_taken_for_status_1(run, monkeypatch):
    monkeypatch.setattr(gv.Categorizer, "fit", lambda *args: 1 / 0)
    status, _, said = run("fit known")
    assert status == 2 and "ZeroDivisionError" in said


def test_a_log_gets_the_rate_and_the_time_left(monkeypatch, capsys):
    clock = iter([0, 0, 10, 40])
    monkeypatch.setattr(console, "monotonic", lambda: next(clock))
    with console.progress() as report:
        for done in (100, 200, 500):
            report(done, 2000)
    assert capsys.readouterr().err == "500 of 2,000 images, 10.0 a second, 0:02:30 left\n"
