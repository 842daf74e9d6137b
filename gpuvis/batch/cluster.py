"""Spreading `RowMaker` over the GPUs or CPUs of a Ray cluster, with Ray Data."""

import copy
import json
import logging
import math
import os
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpuvis.batch.rows import RowMaker
from gpuvis.batch.worker import Attempts, Worker
from gpuvis.errors import GpuvisError
from gpuvis.io.find import Found
from gpuvis.io.tables import Row

BATCHES_PER_TASK = 4  # decoding overlaps with computing only inside a task
TASKS_PER_WORKER = 4  # at least, so that a small job is spread evenly
PRIVATE_RAY = "2.61"  # the release in which `start_private_ray` is known to contact no other host


def check_ray(device: str | None) -> None:
    """Refuses what cannot work, before anything is written."""
    if find_spec("ray") is None:
        raise GpuvisError(
            f"--ray needs Ray; install it with: pip install 'ray[data]=={PRIVATE_RAY}.*'"
        )
    if device not in (None, "cpu", "cuda"):
        raise GpuvisError(f"Ray's workers choose their own GPUs; use cpu or cuda, not {device!r}")


def rows_on_ray(
    maker: RowMaker, files: Sequence[Found], device: str | None
) -> Generator[list[Row], None, None]:
    """Yields what `maker.rows(files)` would. Every machine must see the files at the same paths."""
    if not files:
        return
    with _connected() as ray:
        resources = ray.cluster_resources()
        device = device or ("cuda" if resources.get("GPU") else "cpu")
        resource = "GPU" if device == "cuda" else "CPU"
        workers = min(int(resources.get(resource, 0)), len(files))
        if not workers:
            raise GpuvisError(f"the Ray cluster has no {resource}; add one, or use another device")
        batch = maker.batch_length(device)
        length = min(BATCHES_PER_TASK * batch, math.ceil(len(files) / workers / TASKS_PER_WORKER))
        # As JSON, because Ray's tables cannot hold file names that are not UTF-8.
        tasks = [
            {"json": json.dumps([start, [*map(astuple, files[start : start + length])]])}
            for start in range(0, len(files), length)
        ]
        portable = copy.deepcopy(maker)
        portable.model.cpu()
        attempts = _on_this_node(ray, Attempts)
        dataset = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map_batches(
            Worker,
            fn_constructor_args=(portable, device, Path.cwd(), attempts),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=workers),
            num_cpus=0 if device == "cuda" else 1,  # machines differ in their CPUs for each GPU
            num_gpus=int(device == "cuda"),
        )
        dataset.context.execution_options.preserve_order = True
        dataset.context.enable_progress_bars = False
        try:
            for result in dataset.iter_rows():
                rows, failure = json.loads(result["json"])
                if failure:
                    raise _failed(failure)
                yield rows
        except (ray.exceptions.RayError, ray.data.exceptions.ExecutionTimeoutError) as error:
            raise _failed(_without_frames(str(error))) from error
        finally:
            ray.kill(attempts)


def _on_this_node(ray: Any, actor_class: type) -> Any:
    """An actor beside the driver, which the loss of another machine does not take along."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    return ray.remote(num_cpus=0, scheduling_strategy=here)(actor_class).remote()


def _without_frames(message: str) -> str:
    """One of Ray's messages without colours and the indented frames of its tracebacks."""
    lines = re.sub(r"\x1b\[\d+m", "", message).splitlines()
    return " ".join(line for line in lines if not line.startswith(("  ", "Traceback")))


def _failed(cause: str) -> GpuvisError:
    return GpuvisError(f"a Ray worker failed ({' '.join(cause.split())}); continue with --resume")


@contextmanager
def _connected() -> Iterator[Any]:
    """Yields Ray: as the caller has started it, at RAY_ADDRESS, or else on this machine alone."""
    import ray.data

    if ray.is_initialized():
        yield ray
        return
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if os.environ.get("RAY_ADDRESS", "local") == "local":
            start_private_ray(**quiet)
        else:
            ray.init(**quiet)
    except ConnectionError as error:
        raise GpuvisError(
            "no Ray cluster answers at RAY_ADDRESS; start it, or unset that"
        ) from error
    logger = logging.getLogger("ray.data")  # it narrates every run, across the progress bar
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield ray
    finally:
        logger.setLevel(level)
        ray.shutdown()


def start_private_ray(**options: Any) -> None:
    """`ray.init` for a cluster that listens on loopback only and contacts no other host.

    By default Ray listens on every interface. And with usage reporting off, its dashboard process
    still asks the cloud providers' metadata services where it runs. No option prevents that, so
    that process, which has no other job here, is not started. That takes Ray's private names, so
    a release that has not been checked is refused.
    """
    if not version("ray").startswith(f"{PRIVATE_RAY}."):
        raise GpuvisError(
            f"gpuvis can keep only Ray {PRIVATE_RAY} off the network, not {version('ray')}; "
            "install that, or start a cluster with `ray start --head` and set RAY_ADDRESS=auto"
        )
    from unittest.mock import patch

    import ray
    from ray._private import node, ray_constants

    settings = {"RAY_USAGE_STATS_ENABLED": "0", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    with (
        patch.dict(os.environ, settings),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(node.Node, "start_api_server"),
    ):
        ray.init("local", include_dashboard=False, **options)
