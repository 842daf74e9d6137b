"""`Prototypes`: what the user gave. All else in a model is derived from it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import compress
from operator import index
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gpuvis.categorize.locate.views import DARK
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError
from gpuvis.io.decode import Picture
from gpuvis.io.model_file import checksum
from gpuvis.io.pixels import shrunk

KEPT_SIDE = 320  # pixels


class Prototypes(Stage):
    """P labelled pictures.

    Attributes:
        labels, names: each one's label, and the file that it came from.
        pixels: uint8; the pictures one after the other, each as (C, H, W). Where C is 2 or 4, the
            last channel is the mask that came with it.
        shapes: (P, 3) C, H and W.
        boxes: (P, 4) left, top, width and height of what they show, in their originals' pixels.
    """

    pixels: Tensor
    shapes: Tensor
    boxes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.labels: list[str] = []
        self.names: list[str] = []
        self.register_fitted("pixels", "shapes", "boxes")

    def __len__(self) -> int:
        return len(self.labels)

    def add(self, pictures: Sequence[Picture], labels: Sequence[str]) -> None:
        """Appends pictures, as `as_kept` gives them."""
        if not pictures:
            return
        self.append(
            pixels=torch.cat([picture.pixels.flatten() for picture in pictures]).to(self.device),
            shapes=torch.tensor([picture.pixels.shape for picture in pictures], device=self.device),
            boxes=torch.tensor([picture.box for picture in pictures], device=self.device).float(),
        )
        self.labels = [*self.labels, *labels]
        self.names = [*self.names, *(picture.name for picture in pictures)]

    def keep(self, kept: Sequence[bool]) -> None:
        """Drops the other pictures, and their pixels with them."""
        pictures, labels = list(compress(self.pictures(), kept)), list(compress(self.labels, kept))
        self.clear()
        self.add(pictures, labels)

    def labelled(self, label: str) -> list[bool]:
        """Flags the pictures of a label, which some must have."""
        if label not in self.labels:
            nearest = get_close_matches(label, sorted(set(self.labels)), n=8, cutoff=0)
            raise GpuvisError(f"no prototype has the label {label!r}; try one such as {nearest}")
        return [own == label for own in self.labels]

    def select(self, which: Iterable[str | int | PathLike[str]]) -> list[bool]:
        """Flags the pictures that have one of these labels, numbers or files."""
        flags = [False] * len(self)
        for wanted in which:
            if not isinstance(wanted, str | PathLike):
                rows = [index(wanted)] if 0 <= index(wanted) < len(self) else []
            else:
                rows = [row for row, label in enumerate(self.labels) if label == wanted]
                file = Path(wanted).resolve()
                rows = rows or [
                    row
                    for row, name in enumerate(self.names)
                    if name and Path(name).resolve() == file
                ]
            if not rows:
                raise GpuvisError(
                    f"no prototype has the label, file or number {str(wanted)!r}; "
                    "see `gpuvis inspect`"
                )
            for row in rows:
                flags[row] = True
        return flags

    def pictures(self) -> list[Picture]:
        """All pictures, which share the memory of `pixels`."""
        shapes = self.shapes.tolist()
        parts = self.pixels.split([c * h * w for c, h, w in shapes]) if shapes else ()
        rows = zip(parts, shapes, self.boxes.tolist(), self.names, strict=True)
        return [Picture(part.view(shape), tuple(box), name) for part, shape, box, name in rows]

    def get_extra_state(self) -> dict[str, list[str]]:
        return {"labels": self.labels, "names": self.names}

    def set_extra_state(self, state: Any) -> None:
        self.labels, self.names = list(state["labels"]), list(state["names"])

    def clear(self) -> None:
        super().clear()
        self.labels, self.names = [], []


def as_kept(picture: Picture, side: int) -> Picture:
    """A picture as uint8 on the CPU, with at most `KEPT_SIDE` or `side` pixels."""
    pixels = shrunk(picture.pixels[None], max(side, KEPT_SIDE))[0]
    if pixels.dtype != torch.uint8:
        # Faint alpha and dark colours are stretched as in `Views`, before rounding loses them.
        peak = pixels[-1].amax() if len(pixels) % 2 == 0 else (pixels.amax() / DARK).clamp(max=1)
        pixels = pixels.clone()
        pixels[-1 if len(pixels) % 2 == 0 else slice(None)] /= peak.clamp(min=1e-6)
        pixels = pixels.mul_(255).round_().to(torch.uint8)
    return Picture(pixels.cpu().contiguous(), picture.box, picture.name)


def unusable(name: object, label: str) -> GpuvisError:
    """The error for a prototype that shows nothing."""
    return GpuvisError(
        f"the prototype {name} of {label!r} has no regions: it is blank, noise or masked away; "
        "use a picture that shows the object"
    )


def identity(picture: Picture, label: str) -> str:
    """A hash that is the same for the same picture under the same label."""
    return checksum({"pixels": picture.pixels, "label": label, "box": [*map(float, picture.box)]})
