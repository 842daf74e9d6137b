"""Opening a categorizer's file of format 1, which kept 96-pixel canvases of its prototypes."""

import math
from typing import Any

import torch
from torch import Tensor

from gpuvis.categorize.compare.verification import BlockVerifier
from gpuvis.categorize.locate.framing import MAX_WORKING_SIDE
from gpuvis.categorize.prototypes import Prototypes
from gpuvis.core.stage import Contents
from gpuvis.io.decode import Box, Picture

# A setting that was left at its default then takes today's default.
DEFAULTS: dict[str, dict[str, Any]] = {
    "Categorizer": {"mirror": True, "rotation": True, "size": True, "traced": 2},
    "SurfaceMask": {"shading": 0.25},
    "OrientationMap": {"harmonics": 3, "mean_weight": 0.7, "polarity_weight": 0.7},
    "ColourHistogram": {"weight": 0.08},
    "BlockVerifier": {"cells": 28, "block": 3.5, "reach": 3, "stiffness": 0.01},
    "Propagation": {"links": 7, "temperature": 0.1, "levelling": 0.5, "steps": 20},
}
# Settings whose unit or range has changed: a factor, then the least and the most value. A factor
# is the ratio of the two defaults when the unit changed.
CHANGED: dict[str, dict[str, tuple[float, float, float]]] = {
    "Propagation": {"temperature": (7, 0, math.inf), "levelling": (1, 0, 1)},  # score to nats
    "BlockVerifier": {"cells": (1, 4, math.inf), "block": (1, 1, math.inf), "stiffness": (8, 0, 1)},
    "Framing": {"working_side": (1, 0, MAX_WORKING_SIDE)},
}
# Format 1 kept an unmasked prototype twice: as its object's canvas, and as the whole picture. The
# picture is used where the canvas spans this share of its side, and so has hardly more detail.
LARGE_OBJECT = 0.75


def from_format_1(description: dict[str, Any], tensors: dict[str, Tensor]) -> Contents:
    """The same model in format 2. Its hierarchy stays as it is; all else is derived again."""
    state, prototypes = description["state"]["prototypes._extra_state"], Prototypes()
    old = {
        k.removeprefix("prototypes."): v for k, v in tensors.items() if k.startswith("prototypes.")
    }
    scenes = dict(zip(old["bare"].tolist(), old["scene"], strict=True))
    pictures = []
    for number, name in enumerate(state["names"]):
        side, share = 2 * float(old["objects.size"][number]), float(old["to_scene"][number, 0, 0])
        if number in scenes and share >= LARGE_OBJECT:
            pictures.append(_unmasked(scenes[number], side / share, name))
        else:
            pictures.append(Picture(_straight(old["canvas"][number]), _box(side, side), name))
    prototypes.add(pictures, state["labels"])
    new: dict[str, Any] = {k: v for k, v in tensors.items() if not k.startswith("prototypes.")}
    new |= prototypes.state_dict(prefix="prototypes.")
    new |= Prototypes().state_dict(prefix="codebook_images.")
    values = {name: new.pop(name) for name in list(new) if not torch.is_tensor(new[name])}
    values |= {"cache._extra_state": {"key": ""}, "_extra_state": {"hierarchy": None}}
    model = _converted(description["model"])
    return {"model": model, "state": description["state"] | values}, new


def _straight(canvas: Tensor) -> Tensor:
    """A (4, S, S) uint8 canvas, with its colours no longer multiplied by alpha."""
    colours = canvas[:3] * (255 / canvas[3:].clamp(min=1))
    return torch.cat([colours.clamp_(max=255).round_().to(torch.uint8), canvas[3:]])


def _unmasked(scene: Tensor, side: float, name: str) -> Picture:
    """A (4, S, S) whole picture without its padding. It spans `side` of the original's pixels."""
    shown = scene[3] > 0
    pixels = scene[:3, shown.any(1)][:, :, shown.any(0)]
    height, width = (count * side / scene.shape[-1] for count in pixels.shape[1:])
    return Picture(pixels, _box(width, height), name)


def _box(width: float, height: float) -> Box:
    return 0, 0, max(round(width), 1), max(round(height), 1)


def _converted(stage: Any) -> Any:
    """A stage's description without format 1's defaults, and in today's units and ranges."""
    if not isinstance(stage, dict) or "settings" not in stage:
        return stage
    settings, defaults = stage["settings"], DEFAULTS.get(stage["stage"], {})
    if not settings.get("searched", True):  # then only the hierarchy proposes poses
        defaults = {name: value for name, value in defaults.items() if name != "traced"}
    kept = {n: _converted(v) for n, v in settings.items() if v != defaults.get(n, ...)}
    for name in kept.keys() & CHANGED.get(stage["stage"], {}).keys():
        factor, least, most = CHANGED[stage["stage"]][name]
        kept[name] = min(max(round(kept[name] * factor, 9), least), most)
    if stage["stage"] == "BlockVerifier":
        verifier = {"cells": BlockVerifier().cells, "reach": BlockVerifier().reach} | kept
        if verifier["reach"] > verifier["cells"] // 2:
            kept["reach"] = verifier["cells"] // 2
    return {**stage, "settings": kept}
