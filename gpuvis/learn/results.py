"""Room for a large dense result."""

import math

import numpy as np
import torch
from torch import Tensor

from gpuvis.errors import GpuvisError

MAX_VALUES = 2**33  # 32 GiB


def new_result(shape: tuple[int, ...], device: torch.device, remedy: str) -> Tensor:
    """An empty float32 tensor, or a refusal that ends with `remedy`."""
    if (count := math.prod(shape)) > MAX_VALUES:
        raise GpuvisError(f"the result would take {4 * count / 2**30:,.0f} GiB; {remedy}")
    if device.type == "cpu":  # NumPy asks for huge pages, which take far fewer faults to fill
        return torch.from_numpy(np.empty(shape, np.float32))
    return torch.empty(shape, dtype=torch.float32, device=device)
