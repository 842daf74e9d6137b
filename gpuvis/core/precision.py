"""Computing in true float32, whatever the calling program has set in torch.

At torch's default settings nothing process-wide is written. TF32 products and another default
dtype, which a program must ask for, have no switch for one call or thread. They are set aside while
gpuvis computes.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial, wraps
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gpuvis.io.override import Override


def full_precision() -> AbstractContextManager[object]:
    """Inside the block, this thread's `conv2d` calls do without TF32, which is CUDA's default."""
    if torch.compiler.is_compiling() or not torch.cuda.is_initialized():
        return nullcontext()
    return _ExactConvolutions()


class _ExactConvolutions(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_exact_conv2d if func is torch.conv2d else func)(*args, **(kwargs or {}))


def _exact_conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d`, through the operator beneath it, which takes cuDNN's settings as arguments."""
    if input.ndim == 3:
        return _exact_conv2d(input[None], weight, bias, stride, padding, dilation, groups)[0]
    if padding == "same":
        down, across = (d * (k - 1) for d, k in zip(_pair(dilation), weight.shape[2:], strict=True))
        input = F.pad(input, (across // 2, across - across // 2, down // 2, down - down // 2))
    cudnn = torch.backends.cudnn
    return torch._convolution(
        input,
        weight,
        bias,
        _pair(stride),
        _pair(0 if isinstance(padding, str) else padding),
        _pair(dilation),
        transposed=False,
        output_padding=(0, 0),
        groups=groups,
        benchmark=cudnn.benchmark,
        deterministic=cudnn.deterministic or torch.are_deterministic_algorithms_enabled(),
        cudnn_enabled=cudnn.enabled,
        allow_tf32=False,
    )


def _pair(value: Any) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def _set_precision(operation: Any, precision: str) -> None:
    # torch reports an inherited value like an own one, and writing it back would end inheritance.
    operation.fp32_precision = "none"
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision


def _without_shortcuts(operation: Any) -> Override[str]:
    return Override(
        lambda: operation.fp32_precision,
        partial(_set_precision, operation),
        "ieee",
        needed=lambda own: own in ("tf32", "bf16"),
    )


_mkldnn: Any = torch.backends.mkldnn
_OVERRIDES: tuple[Override[Any], ...] = (
    *map(_without_shortcuts, (torch.backends.cuda.matmul, _mkldnn.matmul, _mkldnn.conv)),
    Override(
        torch.get_default_dtype,
        torch.set_default_dtype,
        torch.float32,
        needed=lambda own: own != torch.float32,
    ),
)


def at_float32[**Arguments, Answer](
    function: Callable[Arguments, Answer],
) -> Callable[Arguments, Answer]:
    """Shields a function from the caller's autocast, reduced precision and default dtype."""

    @wraps(function)
    def shielded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        with ExitStack() as undo:
            for kind in ("cpu", "cuda"):
                if torch.is_autocast_enabled(kind):
                    undo.enter_context(torch.autocast(kind, enabled=False))
            if not torch.compiler.is_compiling():  # it cannot trace locks or these settings
                for override in _OVERRIDES:
                    undo.enter_context(override)
            return function(*args, **kwargs)

    return shielded
