"""Declaring and measuring benchmark cases.

A case is a generator in any module of this package. It yields one `Row` for each input:

    @case
    def pca(setup: Setup) -> Iterator[Row]:
        x = ...
        yield Row(
            "`PCA(16)`, 100,000 x 128",
            Side(lambda: gv.PCA(16).to(setup.device).fit(x), quality=explained),
            Side(lambda: sklearn_pca(x), "scikit-learn", quality=explained),
        )

Import and download peers inside the case: one that is missing then skips the rest of that case.
If it is missing inside the peer's `run`, gpuvis is still timed.
"""

import ctypes
import gc
import platform
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

from gpuvis.core.memory import release_spare

ROW_SECONDS = 1.5  # the sides take turns until this has passed
TURN_SECONDS = 0.1  # a side runs again and again for at least this long
PAUSE_SECONDS = 0.12  # before a turn; the other side's idle threads spin for about 0.1 s
SLOW_SECONDS = 5.0  # a side that takes longer is timed only once
LONG_SECONDS = 60.0  # and from here on, its warm-up counts as that one run
SAMPLE_SECONDS = 0.002  # between two looks at the memory in use
DOWNLOADERS = ("huggingface_hub", "httpx", "requests", "urllib")  # whose errors mean no download


class Skipped(Exception):
    """Raised by a case that cannot run here, with the reason."""


@dataclass(frozen=True)
class Setup:
    """What a case is given: the device, and an empty folder that is removed afterwards.

    A `trial` only shows that the case runs, so it may take tiny inputs.
    """

    device: torch.device
    scratch: Path
    data_folder: Path | None
    trial: bool = False

    def size(self, usual: int, *, trial: int, cuda: int | None = None) -> int:
        """The one of these sizes that suits the run. A GPU may need more to keep it busy."""
        if self.trial:
            return trial
        return cuda if cuda is not None and self.device.type == "cuda" else usual

    @property
    def data(self) -> Path:
        """The folder of real images. Without one, asking for it skips the rest of the case."""
        if self.data_folder is None:
            raise Skipped("needs real images: pass --data or set GPUVIS_DATA")
        return self.data_folder


@dataclass(frozen=True)
class Side:
    """One way to do a row's job.

    Attributes:
        run: goes from the input to the answer, and returns it.
        name: the peer's name.
        quality: describes an answer in a few words, such as "8.1% bad". It is not timed.
    """

    run: Callable[[], Any]
    name: str = "gpuvis"
    quality: Callable[[Any], str] | None = None


@dataclass(frozen=True)
class Row:
    """A job and its input in Markdown, how gpuvis does it, and how the peer does, if any.

    With a number of `images`, the row also says how many gpuvis does in a second. A row that is
    not `timed` shows only its quality.
    """

    title: str
    ours: Side
    peer: Side | None = None
    images: int = 0
    timed: bool = True


@dataclass(frozen=True)
class Measure:
    """A side's median time, its peak memory beyond the input in bytes, and its quality."""

    seconds: float
    memory: int
    quality: str


type Case = Callable[[Setup], Iterator[Row]]
CASES: list[Case] = []
LONG_CASES: set[Case] = set()


def case(function: Case) -> Case:
    """Registers a case under its function's name."""
    CASES.append(function)
    return function


def long_case(function: Case) -> Case:
    """Registers a case that takes minutes, and so runs only when it is named."""
    LONG_CASES.add(function)
    return case(function)


def why_missing(error: BaseException | None) -> str | None:
    """One line on the data, library or download that `error` lacked; None if it is a real fault."""
    if error is None:
        return None
    library = isinstance(error, ImportError) and not (error.name or "").startswith("gpuvis")
    download = isinstance(error, ConnectionError) or type(error).__module__.startswith(DOWNLOADERS)
    if library or download or isinstance(error, Skipped):
        return "cannot download: " * download + str(error).strip().partition("\n")[0]
    return why_missing(error.__cause__)


def threaded(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Maps `work` over `items`, which gives a peer as many cores as torch has."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(work, items))


def command(*arguments: object) -> Callable[[], str]:
    """A `Side.run` that starts a program and returns what it prints."""
    words = [str(argument) for argument in arguments]
    return lambda: subprocess.run(words, check=True, capture_output=True, text=True).stdout


def measure(row: Row, once: bool = False) -> list[Measure]:
    """Runs the sides to warm up, for their memory, and in turns for their time; or only `once`."""
    sides, first = [row.ours], [_watched(row.ours)]
    if row.peer:
        try:
            first.append(_watched(row.peer))
            sides.append(row.peer)
        except Exception as error:
            if not (reason := why_missing(error)):
                raise
            print(f"{row.peer.name} skipped for {row.title}: {reason}", file=sys.stderr)
    for index, side in enumerate(sides):
        if first[index].seconds < LONG_SECONDS and not once:
            first[index] = _watched(side)
    quick = [index for index, run in enumerate(first) if run.seconds < SLOW_SECONDS and not once]
    times: list[list[float]] = [[] for _ in sides]
    end = time.perf_counter() + ROW_SECONDS
    while quick and time.perf_counter() < end:
        for index in quick:
            times[index] += _turn(sides[index].run)
    return [
        Measure(statistics.median(seconds or [run.seconds]), run.memory, run.quality)
        for run, seconds in zip(first, times, strict=True)
    ]


def _turn(run: Callable[[], Any]) -> list[float]:
    time.sleep(PAUSE_SECONDS)
    end = time.perf_counter() + TURN_SECONDS
    times = [_timed(run)[0]]
    while time.perf_counter() < end:
        times.append(_timed(run)[0])
    return times


def _timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = run()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, answer


def _watched(side: Side) -> Measure:
    """One run, while a thread samples the memory. CUDA memory counts too."""
    gc.collect()
    release_spare()  # or a result in that block would seem to take no memory
    if platform.libc_ver()[0] == "glibc":  # freed blocks that malloc keeps would hide the peak
        ctypes.CDLL(None).malloc_trim(0)
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
    samples, on_device, done = [_resident()], torch.cuda.memory_allocated(), threading.Event()

    def sample() -> None:
        while not done.wait(SAMPLE_SECONDS):
            samples.append(_resident())

    watcher = threading.Thread(target=sample)
    watcher.start()
    try:
        seconds, answer = _timed(side.run)
    finally:
        done.set()
        watcher.join()
    memory = max(*samples, _resident()) - samples[0] + torch.cuda.max_memory_allocated() - on_device
    return Measure(seconds, memory, side.quality(answer) if side.quality else "")


def _resident() -> int:
    """Bytes in use by this process and those that it has started."""
    total, own = 0, psutil.Process()
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total
