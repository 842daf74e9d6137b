import subprocess
import sys
from pathlib import Path

import gpuvis as gv


def test_the_benchmark_agrees_with_evaluate(data):
    arguments = "suites --subjects gpuvis hog --suites turned --views 090-000 --trials 1"
    table = subprocess.run(
        [sys.executable, "-m", "benchmarks.accuracy", *arguments.split(), "--data", data],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        check=True,
        text=True,
    ).stdout
    report = gv.evaluate(gv.Categorizer(), data / "eth80", turn=True, trials=1, baseline=False)
    assert f"| gpuvis | {100 * report.accuracy:.1f} |" in table
    assert "| decisions | 72 |" in table
