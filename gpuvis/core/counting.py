"""Counting what makes CUDA code slow, on any device: dispatched operations and host syncs."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

SYNCING = frozenset(
    {
        "_local_scalar_dense",
        "_linalg_check_errors",
        "_linalg_eigh",
        "_linalg_svd",
        "_unique2",
        "bincount",
        "equal",
        "masked_select",
        "nonzero",
        "unique_consecutive",
        "unique_dim",
    }
)


class OperationCount(TorchDispatchMode):
    """Inside `with OperationCount() as count`, counts kernels launched and waits for the device.

    Views launch nothing and are not counted. `tolist` and `cpu` dispatch nothing on a CPU, so
    they are not seen there.
    """

    operations = 0
    syncs = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        self.operations += not func.is_view
        if name in ("index", "index_put", "index_put_"):
            self.syncs += any(i is not None and i.dtype == torch.bool for i in args[1])
        elif name == "repeat_interleave":
            self.syncs += kwargs.get("output_size") is None
        else:
            self.syncs += name in SYNCING
        return func(*args, **kwargs)
