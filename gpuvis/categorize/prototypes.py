"""`Prototypes`: all that a categorizer keeps of its examples, apart from the hierarchy's state."""

from typing import Any

import torch
from torch import Tensor

from gpuvis.categorize.describing import describe_canvases, describe_scenes
from gpuvis.categorize.framing import Frames, straight
from gpuvis.categorize.gallery import Gallery
from gpuvis.categorize.parts import Parts
from gpuvis.categorize.sought import chance_scores
from gpuvis.core.stage import Stage


class Prototypes(Stage):
    """P prototypes, of which U came without a mask and are also kept as whole pictures.

    Attributes:
        labels, names: each prototype's label, and the file that it came from.
        canvas: (P, 4, S, S) uint8; see `Frames`, also for `masked` and `to_scene`.
        chance: (P, 2) see `chance_scores`.
        objects: the P canvases, described.
        bare: (U,) the prototypes that came without a mask.
        scene: (U, 4, S, S) uint8 whole pictures of these.
        wholes: those, described.
    """

    canvas: Tensor
    masked: Tensor
    to_scene: Tensor
    chance: Tensor
    bare: Tensor
    scene: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.labels: list[str] = []
        self.names: list[str] = []
        self.objects, self.wholes = Gallery(), Gallery()
        self.register_fitted("canvas", "masked", "to_scene", "chance", "bare", "scene")

    def __len__(self) -> int:
        return len(self.labels)

    def add(self, parts: Parts, frames: Frames, labels: list[str], names: list[str]) -> None:
        """Appends one prototype for each frame."""
        objects = describe_canvases(parts, frames)
        self.objects.add(objects)
        bare = (frames.guessed | ~frames.masked).nonzero()[:, 0]
        if len(bare):
            whole = frames.take(bare)
            self.wholes.add(describe_scenes(parts, whole))
            self.append(bare=bare + len(self), scene=quantized(whole.scene))
        self.append(
            canvas=quantized(frames.canvas),
            masked=frames.masked,
            to_scene=frames.to_scene,
            chance=chance_scores(parts, objects, frames.canvas.shape[-1]),
        )
        self.labels, self.names = self.labels + labels, self.names + names

    def picture(self, index: int) -> Tensor:
        """One prototype's canvas as (4, S, S) RGBA in 0..1."""
        return straight(self.canvas[index, None] / 255, self.masked[index, None])[0]

    def get_extra_state(self) -> dict[str, list[str]]:
        return {"labels": self.labels, "names": self.names}

    def set_extra_state(self, state: Any) -> None:
        self.labels, self.names = list(state["labels"]), list(state["names"])

    def clear(self) -> None:
        super().clear()
        self.labels, self.names = [], []


def quantized(canvas: Tensor) -> Tensor:
    """Values in 0..1 as uint8."""
    return (canvas * 255).round_().to(torch.uint8)
