"""Times gpuvis beside its fastest peers and prints the tables of docs/benchmarks.md."""

import argparse
import os
import pkgutil
import platform
import sys
import tempfile
import traceback
from importlib import import_module, metadata
from itertools import groupby
from pathlib import Path

import torch

from benchmarks.harness import CASES, LONG_CASES, Case, Measure, Row, Setup, measure, why_missing
from gpuvis.core.device import checked_device
from gpuvis.errors import GpuvisError

HEADER = """\
| job | gpuvis | peer | speed-up | memory, MB (peer) | quality (peer) |
| --- | ---: | --- | ---: | ---: | --- |"""
LIBRARIES = (
    *("gpuvis", "torch", "opencv-python-headless", "scikit-learn", "scikit-image"),
    *("faiss-cpu", "PyWavelets", "kornia", "timm", "transformers"),
)


def group(case: Case) -> str:
    """The name of the module that holds a case."""
    return case.__module__.rpartition(".")[2]


def discover(names: list[str]) -> list[Case]:
    """The cases with these names or in these modules; all but the long ones without a name."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not module.name.startswith("_"):
            import_module(f"benchmarks.{module.name}")
    known = {name for case in CASES for name in (case.__name__, group(case))}
    if unknown := set(names) - known:
        raise GpuvisError(f"no case {min(unknown)!r}; choose from {', '.join(sorted(known))}")
    usual = {case for case in CASES if not names or group(case) in names} - LONG_CASES
    return [case for case in CASES if case in usual or case.__name__ in names]


def machine(device: torch.device) -> str:
    """The hardware and the versions that a table holds for."""
    capabilities: dict[str, str] = getattr(torch.cpu, "get_capabilities", dict)()
    processor = capabilities.get("cpu_name", platform.machine())
    hardware = f"{processor} ({torch.backends.cpu.get_cpu_capability()})"
    hardware += f", {torch.get_num_threads()} threads"
    if device.type == "cuda":
        hardware = f"{torch.cuda.get_device_name(device)} and {hardware}"
    installed = {package.name: package.version for package in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in LIBRARIES if name in installed)
    return f"Measured on {hardware}, with Python {platform.python_version()}, {versions}."


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def table_line(row: Row, ours: Measure, peer: Measure | None = None) -> str:
    if not row.timed:
        return f"| {row.title} |  |  |  |  | {ours.quality} |"
    memory, quality, against, ratio = f"{ours.memory / 1e6:.0f}", ours.quality, "", ""
    if row.images:
        rate = f"{row.images / ours.seconds:,.0f} images a second"
        quality = f"{rate}, {quality}" if quality else rate
    if peer and row.peer:
        against = f"{row.peer.name}, {duration(peer.seconds)}"
        ratio = f"{peer.seconds / ours.seconds:.{2 if peer.seconds < 10 * ours.seconds else 0}f}x"
        memory += f" ({peer.memory / 1e6:.0f})"
        quality += f" ({peer.quality})" if peer.quality else ""
    return f"| {' | '.join([row.title, duration(ours.seconds), against, ratio, memory, quality])} |"


def run(case: Case, device: torch.device, data: Path | None, trial: bool = False) -> bool:
    """Prints a case's rows. A case that fails is reported, and the others still run."""
    try:
        with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
            for row in case(Setup(device, Path(scratch), data, trial)):
                print(table_line(row, *measure(row, once=trial or not row.timed)), flush=True)
    except Exception as error:
        if not (reason := why_missing(error)):
            print(f"{case.__name__} failed:\n{traceback.format_exc()}", file=sys.stderr)
            return False
        print(f"{case.__name__} skipped: {reason}", file=sys.stderr)
    return True


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="cases or their modules (default: all but the long cases)"
    )
    parser.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("GPUVIS_DATA") or None,
        help="the folder of real images (default: $GPUVIS_DATA)",
    )
    parser.add_argument(
        "--trial", action="store_true", help="run each row once, on tiny inputs where it has them"
    )
    arguments = parser.parse_args()
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"{arguments.data} is not a folder")
    try:
        device, cases = checked_device(arguments.device), discover(arguments.names)
    except GpuvisError as error:
        parser.error(str(error))
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    print("A trial: its figures mean nothing." if arguments.trial else machine(device))
    passed = True
    for name, members in groupby(cases, group):
        print(f"\n### {name.replace('_', ' ').capitalize()}\n\n{HEADER}")
        for case in members:
            passed &= run(case, device, arguments.data, arguments.trial)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
