"""Large CPU tensors without the page faults, which take as long as the work that fills them."""

import math
import weakref
from collections import deque
from contextlib import suppress
from functools import cache

import numpy as np
import torch
from torch import Tensor

from gpuvis.errors import GpuvisError

HEAP_BYTES = 31 * 2**20  # glibc reuses blocks up to about this size, and never larger ones
SPARE_BYTES = 128 * 2**20  # the most that stays allocated after a call
MAX_RESULT_BYTES = 32 * 2**30

_spare: deque[np.ndarray] = deque(maxlen=1)


@cache
def keep_temporaries() -> None:
    """Until glibc has seen a large block freed, it hands each temporary back to the kernel.

    This frees one, untouched, as any program with a large array does sooner or later. See
    M_MMAP_THRESHOLD in mallopt(3); a threshold that the program has set stays as it is.
    """
    np.empty(HEAP_BYTES, np.uint8)


def recycled_empty(
    shape: tuple[int, ...], device: torch.device, dtype: torch.dtype = torch.float32
) -> Tensor:
    """As `torch.empty`. A large CPU block serves again once no view of it is left."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size <= HEAP_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    block = None
    with suppress(IndexError):
        block = _spare.pop()
    if block is None or len(block) < size:
        block = np.empty(size, np.uint8)  # unlike torch, NumPy asks Linux for huge pages
    lent = block[:size]  # the tensor's storage keeps this very object alive
    if len(block) <= SPARE_BYTES:
        weakref.finalize(lent, _spare.append, block)
    return torch.frombuffer(lent, dtype=dtype).view(shape)


def release_spare() -> None:
    """Frees the block that waits for its next use."""
    _spare.clear()


def new_result(shape: tuple[int, ...], device: torch.device, remedy: str) -> Tensor:
    """Room for a dense float32 result, or a refusal that ends with `remedy`."""
    if (size := 4 * math.prod(shape)) > MAX_RESULT_BYTES:
        raise GpuvisError(f"the result would take {size / 2**30:,.0f} GiB; {remedy}")
    return recycled_empty(shape, device)
