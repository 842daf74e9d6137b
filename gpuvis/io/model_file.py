"""Model files: safetensors, with a format number and a JSON description as metadata."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from gpuvis.errors import GpuvisError
from gpuvis.io.atomic import replacing

FORMAT = 1


def write_model(
    path: str | PathLike[str], description: dict[str, Any], tensors: dict[str, Tensor]
) -> None:
    """Writes the file atomically."""
    metadata = {"gpuvis": json.dumps({"format": FORMAT, **description})}
    copies = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(copies, metadata))


def read_model(path: str | PathLike[str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Returns the description and the tensors that `write_model` was given."""
    if not Path(path).is_file():
        raise GpuvisError(f"{path}: no such model file; make one with `gpuvis fit`")
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})["gpuvis"])
            newer = description["format"] > FORMAT
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise GpuvisError(
            f"{path}: damaged, or not a gpuvis model; copy it again or fit a new one"
        ) from error
    if newer:
        raise GpuvisError(
            f"{path}: model format {description['format']} is newer than this gpuvis reads "
            f"({FORMAT}); upgrade gpuvis"
        )
    return description, tensors
