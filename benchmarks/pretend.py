"""A pretend CUDA device, on which the code for GPUs runs without one.

Inside `with PretendCuda() as gpu`, torch reports one GPU. Its tensors are computed by the CPU, but
name cuda:0 as their device, and may not meet the host's. `gpu.meter` counts their operations, waits
and bytes. This says nothing about a real kernel's rounding, workspace or speed, and other threads
see plain CPU tensors.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any, Self
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gpuvis.core.counting import OperationCount

GPU, HOST = torch.device("cuda:0"), torch.device("cpu")
PROPERTIES = {"device": GPU, "is_cuda": True, "is_cpu": False}
# These read no more than the shape or type of their second tensor, or compute nothing.
NO_KERNEL = {
    *("expand_as", "reshape_as", "view_as", "_has_compatible_shallow_copy_type", "_parse_to"),
    *("device", "__set__", "__deepcopy__", "__reduce_ex__"),
}
FROM_HOST_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The dense tensors in nested lists, tuples and dicts."""
    if isinstance(value, Tensor):
        if value.layout == torch.strided:
            yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def on_gpu(tensor: Tensor) -> bool:
    """The mark is on the memory, so all its views share it."""
    return hasattr(tensor.untyped_storage(), "on_pretend_gpu")


class Meter(OperationCount):
    """Counts only while `active`. `live` and `peak` are the bytes of the results made then."""

    active = False
    live = peak = 0

    def reset(self) -> None:
        """Starts a new count."""
        self.operations, self.syncs, self.peak = 0, 0, self.live

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self.active:
            return func(*args, **(kwargs or {}))
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if not func.is_view:
            with torch._C.DisableTorchFunction():
                for tensor in tensors_in(result):
                    self._allocate(tensor.untyped_storage())
        return result

    def _allocate(self, memory: torch.UntypedStorage) -> None:
        if not hasattr(memory, "metered"):
            memory.metered = weakref.finalize(memory, self._free, memory.nbytes())
            self.live += memory.nbytes()
            self.peak = max(self.peak, self.live)

    def _free(self, size: int) -> None:
        self.live -= size


class PretendCuda(TorchFunctionMode):
    """A GPU with `capacity` bytes of memory."""

    def __init__(self, capacity: int = 2**31) -> None:
        super().__init__()
        self.capacity, self.meter, self._undo = capacity, Meter(), ExitStack()

    def __enter__(self) -> Self:
        import_module("torch._dynamo")  # dispatch modes import it, and it would probe the driver
        answers: dict[str, Callable[..., Any]] = {
            "is_available": lambda: True,
            "is_initialized": lambda: True,
            "device_count": lambda: 1,
            "get_device_name": lambda *_: "pretend GPU",
            "mem_get_info": lambda *_: (max(self.capacity - self.meter.live, 0), self.capacity),
            "memory_allocated": lambda *_: self.meter.live,
            "memory_reserved": lambda *_: self.meter.live,
            "max_memory_allocated": lambda *_: self.meter.peak,
            "reset_peak_memory_stats": lambda *_: self.meter.reset(),
            "is_bf16_supported": lambda *_, **__: True,
            "empty_cache": lambda: None,
            "synchronize": lambda *_: None,
        }
        self._undo.enter_context(patch.multiple(torch.cuda, **answers))
        self._undo.enter_context(self.meter)
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._undo.close()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            asked = getattr(func.__self__, "__name__", "")
            return PROPERTIES[asked] if asked in PROPERTIES and on_gpu(args[0]) else func(*args)
        if name in NO_KERNEL:
            return func(*args, **kwargs)
        if func in (Tensor.to, Tensor.cpu, Tensor.cuda):
            return self._to(args[0], *_destination(name, *args, **kwargs))
        kwargs.pop("pin_memory", None)
        if name == "copy_":
            return self._copy(*args, **kwargs)
        if kwargs.get("device") is not None:
            return self._create(func, args, kwargs)
        if not any(map(on_gpu, tensors_in((args, kwargs)))):
            return func(*args, **kwargs)
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(f"a tensor on {GPU} has no NumPy view; move it to the CPU first")
        if name == "numpy":
            return self._to(args[0].detach(), HOST).numpy(force=True)
        if name in ("__getitem__", "__setitem__"):
            self.meter.syncs += _waits_to_index(*args)
        else:
            _require_one_device(name, (args, kwargs))
            self.meter.syncs += name in ("tolist", "new_tensor")
        return self._launch(func, *args, **kwargs)

    def _launch(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a function whose new tensors lie on the GPU."""
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"a generator of the CPU cannot fill a tensor on {GPU}")
        with self._metered():
            result = func(*args, **kwargs)
        given = [tensor.untyped_storage() for tensor in tensors_in((args, kwargs))]
        for tensor in tensors_in(result):
            if not any(tensor.untyped_storage() is memory for memory in given):
                tensor.untyped_storage().on_pretend_gpu = True
        return result

    @contextmanager
    def _metered(self) -> Iterator[None]:
        before, self.meter.active = self.meter.active, True
        try:
            yield
        finally:
            self.meter.active = before

    def _create(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        device = torch.device(kwargs["device"])
        if device.type == "meta":
            return func(*args, **kwargs)
        kwargs["device"] = HOST
        if device.type == "cpu" or func.__name__ in FROM_HOST_DATA:
            result = func(*args, **kwargs)
            return self._to(result, device) if isinstance(result, Tensor) else result
        return self._launch(func, *args, **kwargs)

    def _to(
        self,
        tensor: Tensor,
        device: torch.device | None,
        options: dict[str, Any] | None = None,
    ) -> Tensor:
        options = options or {}
        if device is not None and device.type == "meta":
            return tensor.to(device, **options)
        wanted = on_gpu(tensor) if device is None else device.type == "cuda"
        if wanted != on_gpu(tensor):
            self.meter.syncs += not options.get("non_blocking")
            options["copy"] = True
        return self._launch(Tensor.to, tensor, **options) if wanted else tensor.to(**options)

    def _copy(self, target: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
        places = set(map(on_gpu, tensors_in((target, source))))
        self.meter.syncs += len(places) == 2 and not non_blocking
        return self._launch(Tensor.copy_, target, source) if any(places) else target.copy_(source)


def _destination(
    name: str, tensor: Tensor, /, *args: Any, **options: Any
) -> tuple[torch.device | None, dict[str, Any]]:
    """The device that `to`, `cpu` or `cuda` names, and its other arguments."""
    device = options.pop("device", None)
    if name != "to":
        return torch.device(name), options
    flags = iter(("non_blocking", "copy"))
    for value in args:
        if isinstance(value, Tensor):
            device, options["dtype"] = GPU if on_gpu(value) else value.device, value.dtype
        elif isinstance(value, bool):
            options[next(flags)] = value
        elif isinstance(value, torch.dtype | None):
            options["dtype"] = value
        else:
            device = value
    return None if device is None else torch.device(device), options


def _require_one_device(name: str, arguments: Any) -> None:
    """A kernel takes a single number from the host, but no more."""
    for tensor in tensors_in(arguments):
        if not on_gpu(tensor) and (tensor.ndim or name == "stack"):
            raise RuntimeError(f"{name} got tensors on two devices, {GPU} and {HOST}")


def _waits_to_index(tensor: Tensor, index: Any, value: Any = None) -> int:
    """Copies between host and GPU that `tensor[index]`, or setting it to `value`, waits for."""
    parts = index if isinstance(index, tuple) else (index,)
    arrays = [part for part in parts if isinstance(part, list) or getattr(part, "ndim", 0)]
    uploads = sum(not (isinstance(part, Tensor) and on_gpu(part)) for part in arrays)
    if not on_gpu(tensor) and uploads < len(arrays):
        raise RuntimeError(f"a tensor on {HOST} cannot be indexed from {GPU}")
    if isinstance(value, Tensor):
        if arrays and value.ndim and on_gpu(value) != on_gpu(tensor):
            raise RuntimeError(f"index_put got tensors on two devices, {GPU} and {HOST}")
        return uploads + (on_gpu(value) != on_gpu(tensor))
    # A number fills a slice, but is copied into a single element.
    single = len(parts) == tensor.ndim and all(isinstance(part, int) for part in parts)
    return uploads + (value is not None and single)
