"""Where and with what an evaluation ran."""

import platform
from importlib.metadata import version

import torch


def device_name(device: torch.device) -> str:
    """The device, with its make or its number of threads."""
    if device.type == "cuda":
        return f"{device}, {torch.cuda.get_device_name(device)}"
    return f"{device}, {torch.get_num_threads()} threads"


def versions() -> dict[str, str]:
    """Of Python, and of the packages that results depend on."""
    packages = {name: version(name) for name in ("gpuvis", "torch", "numpy", "pillow")}
    return {"python": platform.python_version(), **packages}
