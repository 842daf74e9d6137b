"""What runs inside Ray: a worker around `RowMaker`, and a record of the work that killed one."""

import json
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from gpuvis.batch.rows import RowMaker
from gpuvis.errors import GpuvisError
from gpuvis.io.find import Found
from gpuvis.io.tables import Row

TRIES_ALONE = 2  # for a file, since a worker may also die of something else
KILLED = "its worker process died on it each time; it may be damaged, or too large for the memory"


class Attempts:
    """Outlives the workers, and so knows which work was begun before.

    Ray gives the task of a dead worker to another, without end and without telling it.
    """

    def __init__(self) -> None:
        self._begun: Counter[int | Found] = Counter()
        self._rows: dict[Found, list[Row]] = {}

    def begin(self, work: int | Found) -> int:
        """How often this task, or this file alone, was begun before."""
        self._begun[work] += 1
        return self._begun[work] - 1

    def keep(self, file: Found, rows: list[Row]) -> None:
        """Notes the rows of a file that was done alone."""
        self._rows[file] = rows

    def kept(self) -> dict[Found, list[Row]]:
        """All such rows."""
        return self._rows


class Worker:
    """Turns tasks into rows. An error comes back as text, which Ray would bury in tracebacks."""

    def __init__(self, maker: RowMaker, device: str, folder: Path, attempts: Any) -> None:
        import ray

        own_node = ray.get_runtime_context().get_node_id()
        resources = next(n["Resources"] for n in ray.nodes() if n["NodeID"] == own_node)
        torch.set_num_threads(threads_per_worker(resources, device))
        with suppress(OSError):  # absolute paths work without it
            os.chdir(folder)
        self.maker, self.attempts, self.failure = maker, attempts, ""
        try:
            maker.model.to(device)
        except Exception as error:
            self.failure = _described(error)

    def __call__(self, tasks: dict[str, Any]) -> dict[str, list[str]]:
        rows, failure = [], self.failure
        try:
            for number, files in () if failure else map(json.loads, tasks["json"]):
                rows += self._rows(number, [Found(*fields) for fields in files])
        except Exception as error:
            failure = _described(error)
        return {"json": [json.dumps([rows, failure])]}

    def _rows(self, task: int, files: list[Found]) -> list[Row]:
        """A task that has killed a worker is done file by file, to find the file at fault."""
        import ray

        if not ray.get(self.attempts.begin.remote(task)):
            return [row for rows in self.maker.rows(files) for row in rows]
        kept = ray.get(self.attempts.kept.remote())
        for file in files:
            if file in kept:
                continue
            if ray.get(self.attempts.begin.remote(file)) < TRIES_ALONE:
                [kept[file]] = self.maker.rows([file])
            else:
                kept[file] = [self.maker.blank_row(file) | {"error": KILLED}]
            ray.get(self.attempts.keep.remote(file, kept[file]))
        return [row for file in files for row in kept[file]]


def threads_per_worker(node_resources: dict[str, float], device: str) -> int:
    """A GPU's share of the cores of its own machine. On CPUs, each core has a worker."""
    if device != "cuda":
        return 1
    return max(1, int(node_resources.get("CPU", 0) // node_resources["GPU"]))


def _described(error: Exception) -> str:
    return str(error) if isinstance(error, GpuvisError) else f"{type(error).__name__}: {error}"
