import json
import re
import shlex

import pytest
from PIL import Image

import gpuvis as gv
from gpuvis.cli import main
from gpuvis.datasets import demo_pictures, save_pictures


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


def test_the_demo_gets_most_right_and_its_suggested_commands_work(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run("demo", "-o", "my demo") == 0
    printed = capsys.readouterr().out
    assert "synthetic" in printed
    right = int(re.search(r"(\d+) of 40 right", printed)[1])
    assert right >= 36
    assert Image.open("my demo/explanation.png").width > 500
    assert Image.open("my demo/tray-objects.png").width > 500
    drawn, found = re.findall(r"^(?:drawn|found) +(\d.*)", printed, re.MULTILINE)
    assert len(set(drawn.split(", ")) & set(found.split(", "))) >= 6
    commands = re.findall(r"^  gpuvis (.*)", printed, re.MULTILINE)
    assert [run(*shlex.split(command)) for command in commands] == [0, 0, 0, 0]
    assert json.loads((tmp_path / "report/metrics.json").read_text())["accuracy"] == right / 40


def test_the_demo_leaves_other_peoples_folders_alone(tmp_path, capsys):
    (tmp_path / "model.safetensors").write_text("mine")
    assert run("demo", "-o", tmp_path) == 2
    assert "not the demo's" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_evaluate_needs_no_data(tmp_path, capsys):
    assert run("evaluate", "-o", tmp_path, "--trials", 1, "--no-baseline") == 0
    assert "40 decisions on synthetic" in capsys.readouterr().out
    assert json.loads((tmp_path / "metrics.json").read_text())["accuracy"] > 0.9


def test_an_unreadable_file_gives_status_1_and_a_failure_keeps_the_report(tmp_path, capsys):
    data = save_pictures(tmp_path / "data", *demo_pictures(2, categories=["car", "key"]))
    (data / "car" / "cut.png").write_bytes((data / "car" / "000.png").read_bytes()[:300])
    assert run("evaluate", data, "-o", tmp_path / "out", "--trials", 1) == 1
    assert "car/cut.png" in capsys.readouterr().err
    page = (tmp_path / "out" / "index.html").read_bytes()
    for wrong in (["-k", 2], ["--view", "090-000"], ["--protocol", "model"]):
        assert run("evaluate", data, "-o", tmp_path / "out", *wrong) == 2
        assert capsys.readouterr().err.count("\n") == 1
    assert (tmp_path / "out" / "index.html").read_bytes() == page


def test_evaluate_takes_the_switches_of_fit(tmp_path, capsys):
    data = save_pictures(tmp_path / "data", *demo_pictures(2, categories=["car", "key"], side=96))
    common = ["evaluate", data, "-o", tmp_path / "out", "--trials", 1, "--no-baseline"]

    def metrics(*switches):
        assert run(*common, *switches) == 0
        return json.loads((tmp_path / "out" / "metrics.json").read_text())

    figures = metrics("--mirror-counts", "--size-counts", "--min-confidence", 1, "--paper-figures")
    settings = figures["model"]["settings"]
    assert [settings[name] for name in ("mirror", "rotation", "size")] == [False, None, False]
    assert (figures["withheld"], figures["accuracy"]) == (2, 0)
    assert figures["matches"]
    assert "withheld 2 labels" in capsys.readouterr().out
    gv.Categorizer(rotation=False).fit(data / "car").save(model := tmp_path / "m.safetensors")
    settings = metrics("--model", model, "--protocol", "prototypes", "--min-score", 0.1)["model"]
    assert (settings["settings"]["rotation"], settings["settings"]["min_score"]) == (False, 0.1)
    capsys.readouterr()
    for wrong, cause in {
        ("--model", model, "--size-counts"): "--model keeps its settings",
        ("--embedding", " "): "--embedding is empty",
        ("--working-side", 9): "working side",
        ("--images", data): "goes with a COCO file",
    }.items():
        assert run(*common, *wrong) == 2
        assert cause in capsys.readouterr().err
