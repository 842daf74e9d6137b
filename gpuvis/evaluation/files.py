"""The files of a report."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuvis.io.atomic import replacing
from gpuvis.io.tables import Row, write_table

FILES = ("index.html", "metrics.json", "decisions.csv", "errors.csv", "counts.csv")
PAGE, METRICS, DECISIONS, ERRORS, COUNTS = FILES


def save_report(
    report: Any,
    template: str,
    tables: Mapping[str, tuple[Sequence[Row], Sequence[str]]],
    folder: Path,
) -> Path:
    """Writes the page, the metrics, and each table's rows and columns. Returns the page's path."""
    from gpuvis.evaluation.page import render

    metrics = report.metrics()
    with replacing(folder / PAGE) as page, replacing(folder / METRICS) as figures:
        page.write_text(render(template, report, metrics), "utf-8", "backslashreplace")
        figures.write_text(json.dumps(metrics, indent=1) + "\n", "utf-8")
        for name, (rows, columns) in tables.items():
            write_table(folder / name, rows, columns)
    return folder / PAGE
