"""Large CPU tensors without the page faults, which take as long as the blurs that fill them."""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

HEAP_BYTES = 31 * 2**20  # glibc reuses blocks up to about this size, and never larger ones
SPARE_BYTES = 128 * 2**20  # the most that stays allocated after a call

# Until it has seen a block this large freed, glibc hands each temporary back to the kernel.
torch.empty(HEAP_BYTES, dtype=torch.uint8, device="cpu")

_spare: deque[np.ndarray] = deque(maxlen=1)


def recycled_empty(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """As `torch.empty` of float32. A large CPU block serves again once no view of it is left."""
    count = math.prod(shape)
    if device.type != "cpu" or 4 * count <= HEAP_BYTES:
        return torch.empty(shape, device=device)
    block = None
    with suppress(IndexError):
        block = _spare.pop()
    if block is None or len(block) < count:
        block = np.empty(count, np.float32)  # unlike torch, NumPy asks Linux for huge pages
    lent = block[:count]  # the tensor's storage keeps this very object alive
    if block.nbytes <= SPARE_BYTES:
        weakref.finalize(lent, _spare.append, block)
    return torch.from_numpy(lent).view(shape)
