"""Pictures of each kind that takes its own way through the categorizer. None needs a download."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from gpuvis.categorize.locate.clutter import dead_leaves
from gpuvis.datasets import demo_pictures

SIDE = 256  # pixels
KINDS = ("masked", "on a surface", "cluttered", "with keypoints")
PRINT_CELLS = 28  # random dots along a printed picture's side

Labelled = tuple[list[np.ndarray], list[str]]


def cluttered(count: int, side: int = SIDE) -> list[np.ndarray]:
    """(side, side, 3) pictures that are shapes all over, with no surface."""
    return list(dead_leaves(count, side).mul(255).byte().permute(0, 2, 3, 1).numpy())


def printed(count: int) -> Labelled:
    """Patterns that are rich in keypoints, each a category."""
    dots = np.random.default_rng(0).integers(0, 256, (count, PRINT_CELLS, PRINT_CELLS, 3), np.uint8)
    pictures = [np.array(Image.fromarray(some).resize((SIDE, SIDE))) for some in dots]
    return pictures, [f"print {number}" for number in range(count)]


def examples(kind: str) -> tuple[Labelled, list[np.ndarray]]:
    """Eight prototypes with their labels, and eight pictures to ask about, of one of `KINDS`."""
    if kind == "with keypoints":
        known = printed(8)
        moved = (
            Image.fromarray(pixels).rotate(25, Image.Resampling.BILINEAR, translate=(40, 20))
            for pixels in known[0]
        )
        return known, [np.array(picture) for picture in moved]
    if kind == "cluttered":
        return demo_pictures(), cluttered(8)
    return demo_pictures(), demo_pictures(seed=1, surface=kind == "on a surface")[0]


def on_device(pictures: Sequence[np.ndarray], device: torch.device) -> torch.Tensor:
    """(B, C, H, W) uint8."""
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2).to(device)
