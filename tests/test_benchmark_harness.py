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
    monkeypatch.syspath_prepend(ROOT)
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


@pytest.mark.skipif(sys.platform != "linux", reason="the script is for Linux")
def test_the_gpu_script_times_even_after_a_failed_test(tmp_path):
    python = tmp_path / "python3"
    python.write_text('#!/bin/sh\necho "$@" "$GPUVIS_DATA"\n[ "$2" != pytest ]\n')
    python.chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GPUVIS_DATA": "."}
    done = subprocess.run([ROOT / "benchmarks/gpu.sh", "my report"], cwd=tmp_path, env=environment)
    assert done.returncode == 1
    assert "pytest" in (tmp_path / "my report/tests.txt").read_text()
    timed = (tmp_path / "my report/benchmarks.md").read_text()
    assert timed == f"-m benchmarks --device cuda {tmp_path}\n"
