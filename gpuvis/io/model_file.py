"""Model files: safetensors, with a format number and a JSON description as metadata."""

import hashlib
import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from gpuvis.errors import GpuvisError
from gpuvis.io.atomic import replacing

FORMAT = 2
MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit


def write_model(
    path: str | PathLike[str], description: dict[str, Any], tensors: dict[str, Tensor]
) -> None:
    """Writes the file atomically."""
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    described = json.loads(json.dumps({"format": FORMAT, **description}))  # as it will be read
    described["checksum"] = checksum(described, copies)
    with replacing(path) as scratch:
        scratch.write_bytes(save(copies, {"gpuvis": json.dumps(described)}))


def read_model(path: str | PathLike[str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Returns the description and the tensors that `write_model` was given."""
    if not Path(path).is_file():
        raise GpuvisError(f"{path}: no such model file; make one with `gpuvis fit`")
    try:
        with Path(path).open("rb") as file:
            description = _read_description(file)
            if description["format"] > FORMAT:
                raise GpuvisError(
                    f"{path}: model format {description['format']} is newer than this gpuvis "
                    f"reads ({FORMAT}); upgrade gpuvis"
                )
            file.seek(0)
            tensors = load(file.read())
        if description.pop("checksum") != checksum(description, tensors):
            raise ValueError("the checksum differs")
    except GpuvisError:
        raise
    except OSError as error:
        raise GpuvisError(f"{path}: cannot be read: {error.strerror}") from error
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise GpuvisError(
            f"{path}: damaged, or not a gpuvis model; copy it again or fit a new one"
        ) from error
    return description, tensors


def _read_description(file: BinaryIO) -> Any:
    """Reads only the header, so that a large file of another kind is refused at once."""
    length = int.from_bytes(file.read(8), "little")
    header = json.loads(file.read(length) if length <= MAX_HEADER_BYTES else b"")
    return json.loads(header["__metadata__"]["gpuvis"])


def checksum(*contents: Mapping[str, Any]) -> str:
    """The SHA-256 of named tensors and JSON values, whatever their order and device."""
    digest = hashlib.sha256()
    for content in contents:
        for name, value in sorted(content.items()):
            if isinstance(value, Tensor):
                digest.update(json.dumps([name, str(value.dtype), value.shape]).encode())
                if value.numel():
                    raw = value.flatten().contiguous().view(torch.uint8)
                    digest.update(raw.numpy(force=True).data)
            else:
                digest.update(json.dumps([name, value], sort_keys=True).encode())
    return digest.hexdigest()
