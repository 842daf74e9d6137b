"""What differs between CPU and CUDA: availability, chunk sizes, uploads and precision."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from gpuvis.errors import GpuvisError

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

CPU_CHUNK_BYTES = 16 * 2**20  # a chunk's working set stays inside the last-level cache
CUDA_CHUNK_SHARE = 0.2  # of the memory that is free
CUDA_CHUNK_BYTES = 8 * 2**30  # at most, since some kernels index with 32 bits


def checked_device(name: str | torch.device | None = None) -> torch.device:
    """The named device if it exists; without a name, CUDA where there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise GpuvisError(f"unknown device {name!r}; use cpu, cuda or cuda:N") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise GpuvisError(
            f"there is no CUDA device {name!r} (torch sees {torch.cuda.device_count()}); "
            "use the device cpu, or install a driver and a CUDA build of torch"
        )
    return device


def chunk_size(bytes_each: int, device: torch.device, requested: int | None = None) -> int:
    """How many items to work on at once: `requested`, or what suits the device's memory."""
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


@contextmanager
def full_precision() -> Iterator[None]:
    """Turns TF32 off for CUDA convolutions inside the block."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = convolutions.fp32_precision
    convolutions.fp32_precision = "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


def at_float32(function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """Shields a function from the caller's autocast, TF32 products and default dtype."""

    @wraps(function)
    def shielded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        with ExitStack() as undo:
            for kind in ("cpu", "cuda"):
                if torch.is_autocast_enabled(kind):
                    undo.enter_context(torch.autocast(kind, enabled=False))
            products = torch.backends.cuda.matmul
            # torch.compile cannot trace this look-up.
            if not torch.compiler.is_compiling() and products.fp32_precision == "tf32":
                products.fp32_precision = "ieee"
                undo.callback(setattr, products, "fp32_precision", "tf32")
            if (default := torch.get_default_dtype()) != torch.float32:
                torch.set_default_dtype(torch.float32)
                undo.callback(torch.set_default_dtype, default)
            return function(*args, **kwargs)

    return shielded


def constant(function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """Caches tensors that depend on settings and a device alone. Callers must not change them."""
    # A tensor first made in inference mode could not be used with gradients later.
    cached: Any = lru_cache(maxsize=512)(torch.inference_mode(False)(function))
    return cached


@constant
def numbers(count: int, device: torch.device, dtype: torch.dtype = torch.int64) -> Tensor:
    """A constant `torch.arange(count)`, which spares short loops a kernel."""
    return torch.arange(count, dtype=dtype, device=device)
