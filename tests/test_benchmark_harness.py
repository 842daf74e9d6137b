import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from urllib.error import URLError

import pytest
import torch

ROOT = Path(__file__).parents[1]
pytest.importorskip("psutil")


@pytest.fixture
def run(monkeypatch):
    """Runs a case of one row, whose peer calls a function in its `run`, or else before the row."""
    harness, main = import_module("benchmarks.harness"), import_module("benchmarks.__main__")
    monkeypatch.setattr(harness, "ROW_SECONDS", 0)

    def run(peer, early):
        def example(setup):
            if early:
                peer()
            yield harness.Row("job", harness.Side(lambda: None), harness.Side(peer, "rival"))

        return main.run(example, torch.device("cpu"), None)

    return run


def not_downloaded():
    raise OSError("no weights") from URLError("offline")


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("peer", [lambda: import_module("no_such_peer"), not_downloaded])
def test_a_missing_peer_is_skipped_with_one_line(run, capsys, peer, early):
    assert run(peer, early)
    table, notes = capsys.readouterr()
    assert notes.count("\n") == 1 and "skipped" in notes
    assert table.startswith("| job |") != early and "rival" not in table


@pytest.mark.parametrize("fault", [lambda: import_module("gpuvis.absent"), lambda: 1 / 0])
def test_a_fault_is_not_taken_for_a_missing_peer(run, capsys, fault):
    assert not run(fault, early=False)
    assert "example failed" in capsys.readouterr().err


def test_the_headline_needs_no_data(monkeypatch, capsys):
    monkeypatch.delenv("GPUVIS_DATA", raising=False)
    monkeypatch.setattr(sys, "argv", ["benchmarks", "--trial", "agreement"])
    assert import_module("benchmarks.__main__").main() == 0
    table = capsys.readouterr().out
    assert "synthetic" in table and "images a second, 100.0% of labels as on the CPU" in table


@pytest.fixture
def gpu_script(tmp_path):
    """Runs gpu.sh with a python3 that prints its arguments, and whose tests fail."""
    if sys.platform != "linux":
        pytest.skip("the script is for Linux")
    python = tmp_path / "python3"
    python.write_text('#!/bin/sh\necho "$@" "$GPUVIS_DATA"\n[ "$2" != pytest ]\n')
    python.chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GPUVIS_DATA": "."}
    return lambda *words: subprocess.run(
        [ROOT / "benchmarks/gpu.sh", *words],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )


def test_the_gpu_script_starts_with_the_headline_and_outlasts_a_failure(gpu_script, tmp_path):
    done = gpu_script("-o", "my report")
    ends = [line.split()[:2] for line in done.stdout.splitlines() if " after " in line]
    assert done.returncode == 1
    assert ends[:3] == [
        ["headline", "passed"],
        ["test-categorizer", "failed"],
        ["categorizer", "passed"],
    ]
    headline = (tmp_path / "my report/headline.txt").read_text()
    assert headline.startswith(f"-m benchmarks --device cuda agreement throughput {tmp_path}\n")


def test_the_gpu_script_times_every_module_of_benchmarks(gpu_script):
    main, words = import_module("benchmarks.__main__"), gpu_script().stdout.split()
    assert set(map(main.group, main.discover([]))) <= set(words)


def test_the_gpu_script_runs_only_the_named_parts(gpu_script, tmp_path):
    assert gpu_script("-d", "cpu", "detect").returncode == 0
    assert [path.name for path in (tmp_path / "report").iterdir()] == ["detect.txt"]
    refused = gpu_script("headline", "misspelt")
    assert refused.returncode == 2 and "test-toolbox" in refused.stderr and not refused.stdout
