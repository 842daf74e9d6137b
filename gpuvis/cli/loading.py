"""The model and the device that a command names."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from gpuvis.cli.console import say
from gpuvis.errors import GpuvisError

if TYPE_CHECKING:
    import torch

    from gpuvis.categorize import Categorizer


def chosen_device(name: str | None) -> "torch.device":
    """The named device. Without a name, CUDA if it works, or else the CPU and a line on why."""
    import torch

    from gpuvis.core.device import checked_device

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"torch\.cuda")  # the error says it in one line
        if name is not None:
            return checked_device(name)
        try:
            return checked_device("cuda" if torch.cuda.device_count() else "cpu")
        except GpuvisError as error:
            say(f"Using the CPU: {error}")
            return torch.device("cpu")


def load_categorizer(path: Path, device: str | None) -> "Categorizer":
    """The fitted `Categorizer` in a model file, on the named device or the default one."""
    from gpuvis.categorize import Categorizer
    from gpuvis.loading import load

    target = chosen_device(device)
    model = load(path)
    if not isinstance(model, Categorizer) or not model.fitted:
        raise GpuvisError(f"{path}: holds no fitted Categorizer; make one with `gpuvis fit`")
    return model.to(target)
