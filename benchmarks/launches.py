"""What a GPU launches and waits for in one chunk. Without a GPU, a pretend one is counted."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial

import torch

import gpuvis as gv
from benchmarks.harness import Row, Setup, Side, Skipped, case
from benchmarks.pictures import KINDS, cluttered, examples, on_device
from benchmarks.pretend import PretendCuda
from gpuvis.core.counting import OperationCount
from gpuvis.datasets import demo_pictures, demo_tray

CAPACITY = 80 * 2**30  # bytes of the pretend GPU


def counted(run: Callable[[], object], gpu: PretendCuda | None) -> str:
    """The operations and syncs of a run. On a real GPU, torch reports the syncs."""
    run()  # constants are made once
    if gpu is not None:
        gpu.meter.reset()
        run()
        return f"{gpu.meter.operations:,} operations, {gpu.meter.syncs} syncs"
    with warnings.catch_warnings(record=True, action="always") as caught, OperationCount() as count:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            run()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    syncs = sum("called a synchronizing" in str(warning.message) for warning in caught)
    return f"{count.operations:,} operations, {syncs} syncs"


def calls(device: torch.device, repeats: int) -> Iterator[tuple[str, Callable[[], object]]]:
    """Yields a title and a call for each way through the categorizer."""
    for kind in KINDS:
        known, asked = examples(kind)
        model, batch = gv.Categorizer().to(device).fit(*known), on_device(asked * repeats, device)
        yield f"`Categorizer`, {len(batch)} pictures, {kind}", partial(model, batch)
    model = gv.Categorizer().to(device).fit(*demo_pictures(surface=True))
    batch = on_device((examples("on a surface")[1][:4] + cluttered(4)) * repeats, device)
    title = f"`Categorizer`, {len(batch)} mixed pictures, prototypes without masks"
    yield title, partial(model, batch)
    model = gv.Categorizer().to(device).fit(*demo_pictures())
    yield "`detect`, a tray of twelve", partial(model.detect, demo_tray()[0])


@case
def chunk_launches(setup: Setup) -> Iterator[Row]:
    real = setup.device.type == "cuda"
    if torch.cuda.is_available() and not real:
        raise Skipped("there is a GPU to count on: pass --device cuda")
    with nullcontext() if real else PretendCuda(CAPACITY) as gpu:
        device = setup.device if real else torch.device("cuda")
        counts = [
            (title, counted(run, gpu)) for title, run in calls(device, setup.size(4, trial=1))
        ]
    for title, count in counts:
        yield Row(title, Side(partial(str, count), quality=str), timed=False)
