"""`Explanation`: why one image got its label."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from gpuvis.categorize.pose import composed
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError
from gpuvis.features.geometry import inverted, mapped
from gpuvis.hierarchy import Trace
from gpuvis.io.atomic import replacing
from gpuvis.io.decode import Picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAME_PLACE = 0.2  # of the canvas's side: the most that two matches of one object lie apart
SPREAD = 0.045  # of the canvas's side: the standard deviation with which a block is spread out


@dataclass(frozen=True, eq=False, repr=False)
class Blocks(Table):
    """The N blocks, or larger parts, on one level of the match that decided.

    Attributes:
        xy: (N, 2) their centres on the image's canvas, in pixels.
        prototype_xy: (N, 2) likewise on the prototype's canvas.
        likeness: (N,) in 0..1.
        weight: (N,) their shares of the shape's score.
    """

    xy: Tensor
    prototype_xy: Tensor
    likeness: Tensor
    weight: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """One image beside the prototype that it matches best.

    Attributes:
        label: the image's label, or the one that was asked about; None where none fits.
        score: of the prototype.
        prototype_label, prototype_index, prototype_name: which prototype is shown, and its file.
        prototype, image: (4, S, S) RGBA canvases, in whose pixels `pose`, `trace` and `levels` lie.
        picture: the whole image.
        to_original: (2, 3) from the image's canvas to the pixels of the original.
        mask_kind: the mask on the image's canvas.
        pose: (2, 3) from the prototype's canvas to the image's; None if none was verified.
        levels: the parts that gave the shape its score, from the blocks upwards.
        costs: what each term adds to the distance, in nats. "agreement" is what the category's
            other prototypes add, and is negative where they match too. The score follows from the
            sum, and is raised further where keypoints recognize the picture.
        trace: the matches of the paper's hierarchy, where that decided or proposed poses.
        confidence: that the label is right; None if another label was asked about.
        runner_up: the same for the nearest other category.
    """

    label: str | None
    score: float
    prototype_label: str
    prototype_index: int
    prototype_name: str
    prototype: Tensor
    image: Tensor
    picture: Picture
    to_original: Tensor
    mask_kind: Literal["given", "automatic", "none"]
    pose: Tensor | None = None
    levels: tuple[Blocks, ...] = ()
    costs: dict[str, float] | None = None
    trace: Trace | None = None
    confidence: float | None = None
    runner_up: "Explanation | None" = None

    @property
    def blocks(self) -> Blocks | None:
        """The lowest of the `levels`; None if no pose was verified."""
        return self.levels[0] if self.levels else None

    @property
    def corners(self) -> Tensor | None:
        """(4, 2) the corners of the prototype's canvas in the original image."""
        if self.pose is None:
            return None
        low, high = -0.5, self.prototype.shape[-1] - 0.5
        square = self.pose.new_tensor(
            [[low, low, 1], [high, low, 1], [high, high, 1], [low, high, 1]]
        )
        return square @ composed(self.to_original, self.pose).T

    def advantage(self) -> Tensor | None:
        """(S, S) where on the image's canvas the prototype fits better than the runner-up.

        It is the difference of their blocks' mismatches, in -1..1, and fades where neither has
        much weight. None unless both were verified, at the same place in the picture.
        """
        other, side = self.runner_up, self.image.shape[-1]
        if self.blocks is None or other is None or other.blocks is None:
            return None
        to_canvas = composed(inverted(self.to_original), other.to_original)
        both = self.blocks, replace(other.blocks, xy=mapped(to_canvas, other.blocks.xy))
        if (both[0].xy.mean(0) - both[1].xy.mean(0)).norm() > SAME_PLACE * side:
            return None
        pixels, mismatches, weights = torch.arange(side, device=self.image.device), [], []
        for blocks in both:
            offsets = (pixels - blocks.xy.T[..., None]) / (SPREAD * side)
            across, down = offsets.square().div(-2).exp()
            weights.append((down.T * blocks.weight) @ across)
            mismatches.append((down.T * (blocks.weight * (1 - blocks.likeness))) @ across)
        return (mismatches[1] - mismatches[0]) / torch.stack(weights).amax().clamp(min=1e-9)

    def __repr__(self) -> str:
        return f"Explanation({self.label!r}, score={self.score:.3f}, mask={self.mask_kind!r})"

    def plot(self) -> "Figure":
        """Draws the pose, the mask, the `levels` and the `costs`, beside the runner-up."""
        from gpuvis.plot.explanation import plot_explanation

        return plot_explanation(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes `plot` in the format that the ending names."""
        figure, ending = self.plot(), Path(path).suffix[1:].lower()
        if ending not in figure.canvas.get_supported_filetypes():
            raise GpuvisError(f"{path}: not a picture's ending; use .png, .svg or .pdf")
        with replacing(path) as scratch:
            figure.savefig(scratch, format=ending)

    def _repr_png_(self) -> bytes:
        from gpuvis.plot.explanation import plot_explanation

        return plot_explanation(self)._repr_png_()
