"""What differs between CPU and CUDA: availability, chunk sizes, uploads and lack of memory."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor

from gpuvis.core.memory import keep_temporaries
from gpuvis.core.precision import at_float32 as at_float32
from gpuvis.core.precision import full_precision as full_precision
from gpuvis.errors import GpuvisError

CPU_CHUNK_BYTES = 16 * 2**20  # a chunk's working set stays inside the last-level cache
CUDA_CHUNK_SHARE = 0.14  # of the free memory; with the chunks inside it, a chunk takes up to 0.2
CUDA_CHUNK_BYTES = 8 * 2**30  # at most, since some kernels index with 32 bits
# cuBLAS, cuDNN, cuFFT, cuSOLVER, the driver and the CPU's allocator raise a plain RuntimeError.
NO_MEMORY = re.compile(r"_ALLOC(ATION)?_FAILED|out of memory|DefaultCPUAllocator")


def checked_device(name: str | torch.device | None = None) -> torch.device:
    """The named device if it works; without a name, CUDA where there is one."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise GpuvisError(f"unknown device {name!r}; use cpu, cuda or cuda:N") from error
    if device.type not in ("cpu", "cuda"):
        raise GpuvisError(f"gpuvis does not run on {str(name)!r}; use cpu, cuda or cuda:N")
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise GpuvisError(
                f"there is no CUDA device {str(name)!r} (torch sees {torch.cuda.device_count()}); "
                "use the device cpu, or install a driver and a CUDA build of torch"
            )
        try:
            _run_a_kernel(device)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            raise GpuvisError(_cuda_cause(device, str(error))) from error
    return device


@cache
def _run_a_kernel(device: torch.device) -> None:
    """torch counts a GPU that it cannot use, and fails only at the first kernel."""
    torch.ones(1, device=device).item()


def _cuda_cause(device: torch.device, message: str) -> str:
    build = f"torch {torch.__version__} (CUDA {torch.version.cuda})"
    if re.search("driver.*(too old|insufficient)|unsupported toolchain", message):
        return (
            f"the NVIDIA driver is too old for {build}; "
            "update it, or install a torch that is built for an older CUDA"
        )
    if "no kernel image" in message:
        major, minor = torch.cuda.get_device_capability(device)
        return (
            f"{build} has no code for the {torch.cuda.get_device_name(device)} (compute capability "
            f"{major}.{minor}); install a build of torch that supports this card"
        )
    first_line = message.strip().partition("\n")[0]
    return f"{device} cannot be used ({first_line})"


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error means that less work at once might succeed."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and NO_MEMORY.search(str(error)) is not None


def chunk_size(bytes_each: int, device: torch.device, requested: int | None = None) -> int:
    """How many items to work on at once: `requested`, or what suits the device's memory."""
    if device.type == "cpu" and not torch.compiler.is_compiling():
        keep_temporaries()
    if requested is not None:
        if requested < 1:
            raise GpuvisError(f"batch_size is {requested}; use 1 or more")
        return requested
    budget = CPU_CHUNK_BYTES
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + cached
        budget = min(int(CUDA_CHUNK_SHARE * free), CUDA_CHUNK_BYTES)
    return max(1, budget // max(1, bytes_each))


def chunks(
    count: int, bytes_each: int, device: torch.device, requested: int | None = None
) -> Iterator[slice]:
    """Slices of `chunk_size` that cover `count` items. There is one, empty, for no items."""
    size = chunk_size(bytes_each, device, requested)
    return (slice(start, min(start + size, count)) for start in range(0, max(count, 1), size))


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Moves a tensor; from the CPU to CUDA through pinned memory, so the host does not wait."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        pinned = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
        return pinned.to(device, non_blocking=True)
    return tensor.to(device)


def constant[**Arguments, Answer](
    function: Callable[Arguments, Answer],
) -> Callable[Arguments, Answer]:
    """Caches tensors that depend on settings and a device alone. Callers must not change them."""
    # A tensor first made in inference mode could not be used with gradients later.
    cached: Any = lru_cache(maxsize=512)(torch.inference_mode(False)(function))
    return cached


@constant
def numbers(count: int, device: torch.device, dtype: torch.dtype = torch.int64) -> Tensor:
    """A constant `torch.arange(count)`, which spares short loops a kernel."""
    return torch.arange(count, dtype=dtype, device=device)


@constant
def listed(values: tuple[float, ...], device: torch.device) -> Tensor:
    """A constant `torch.tensor(values)`. Each upload of a list would wait for the GPU."""
    return torch.tensor(values, device=device)
