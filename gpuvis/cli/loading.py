"""Opening the model that a command names."""

from pathlib import Path
from typing import TYPE_CHECKING

from gpuvis.errors import GpuvisError

if TYPE_CHECKING:
    from gpuvis.categorize import Categorizer


def load_categorizer(path: Path, device: str | None) -> "Categorizer":
    """The fitted `Categorizer` in a model file, on the named device or the default one."""
    from gpuvis.categorize import Categorizer
    from gpuvis.core.device import checked_device
    from gpuvis.loading import load

    target = checked_device(device)
    model = load(path)
    if not isinstance(model, Categorizer) or not model.fitted:
        raise GpuvisError(f"{path}: holds no fitted Categorizer; make one with `gpuvis fit`")
    return model.to(target)
