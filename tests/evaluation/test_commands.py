import json
import re
import shlex

import pytest
from PIL import Image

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
    commands = re.findall(r"^  gpuvis (.*)", printed, re.MULTILINE)
    assert [run(*shlex.split(command)) for command in commands] == [0, 0, 0]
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
