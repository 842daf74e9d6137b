"""`Explanation`: why one image got its label."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from gpuvis.categorize.aligned import aligned_maps
from gpuvis.categorize.candidates import Candidates
from gpuvis.categorize.comparison import Comparison, Route
from gpuvis.categorize.describing import describe, features_of
from gpuvis.categorize.framing import Frames, intensity, straight
from gpuvis.categorize.geometry import composed, from_pixels
from gpuvis.categorize.parts import Parts
from gpuvis.categorize.prototypes import Prototypes
from gpuvis.categorize.sought import sought_maps
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError
from gpuvis.features.geometry import determinant, inverted
from gpuvis.hierarchy import Trace
from gpuvis.io.atomic import replacing
from gpuvis.io.decode import Picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FAINT_BLOCK = 0.05  # of the strongest block's energy; fainter ones are not listed


@dataclass(frozen=True, eq=False, repr=False)
class Blocks(Table):
    """The blocks that verification compared.

    Attributes:
        xy: (N, 2) their centres on the image's canvas, in pixels.
        likeness: (N,) in 0..1, with the best block near that place in the other picture.
        weight: (N,) their shares of the score.
    """

    xy: Tensor
    likeness: Tensor
    weight: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """One image beside the prototype that it matches best.

    Attributes:
        label: the image's label, or the one that was asked about; None where none fits.
        score: of the prototype.
        prototype_label, prototype_index: which prototype is shown.
        prototype, image: (4, S, S) RGBA canvases, in whose pixels `pose`, `trace` and `blocks` lie.
        picture: the whole image.
        to_original: (2, 3) from the image's canvas to the pixels of the original.
        mask_kind: the mask on the image's canvas.
        pose: (2, 3) from the prototype's canvas to the image's; None if none was verified.
        trace: the hierarchy's matches on every level; None without one, or with no match.
        blocks: None if no pose was verified.
    """

    label: str | None
    score: float
    prototype_label: str
    prototype_index: int
    prototype: Tensor
    image: Tensor
    picture: Picture
    to_original: Tensor
    mask_kind: Literal["given", "automatic", "none"]
    pose: Tensor | None
    trace: Trace | None
    blocks: Blocks | None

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

    def __repr__(self) -> str:
        return f"Explanation({self.label!r}, score={self.score:.3f}, mask={self.mask_kind!r})"

    def plot(self) -> "Figure":
        """Draws the pose, the blocks and the matches of each level."""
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
        return self.plot()._repr_png_()  # type: ignore[attr-defined]


def explained(
    parts: Parts,
    prototypes: Prototypes,
    picture: Picture,
    frames: Frames,
    best: Comparison,
    min_score: float,
    decided_by_hierarchy: bool,
) -> Explanation:
    """Gathers what led to one image's `best` match."""
    route, index, score = Route(int(best.route)), int(best.prototype), float(best.scores.amax())
    canvas, masked, to_original = frames.scene, torch.zeros_like(frames.masked), frames.to_original
    if route == Route.OBJECT and frames.evidence:
        canvas, masked = frames.canvas, frames.masked
        to_original = composed(to_original, frames.to_scene)
    to_unit = from_pixels(canvas.shape[-1], canvas.device)
    pose, blocks, trace = None, None, None
    if score > 0 and not decided_by_hierarchy:
        unit_pose = (
            composed(best.pose, prototypes.to_scene[index]) if route == Route.WHOLE else best.pose
        )
        pose = composed(inverted(to_unit), composed(unit_pose[0], to_unit))
        blocks = _blocks(parts, prototypes, canvas, masked, to_original, best)
    if parts.hierarchy is not None and (score > 0 or (decided_by_hierarchy and frames.evidence)):
        grey, mirrored = intensity(canvas, masked), determinant(best.pose)[:, None] < 0
        if decided_by_hierarchy:  # then the counts that are drawn must be those that decided
            trace = parts.hierarchy(grey, best.prototype[:, None], mirrored).pair(0)
        else:
            trace = parts.hierarchy.trace(grey[0], index, bool(mirrored))
    return Explanation(
        label=prototypes.labels[index] if score > 0 and score >= min_score else None,
        score=score,
        prototype_label=prototypes.labels[index],
        prototype_index=index,
        prototype=prototypes.picture(index),
        image=straight(canvas, masked)[0],
        picture=picture,
        to_original=composed(to_original[0], to_unit),
        mask_kind="none" if not masked else "automatic" if frames.guessed else "given",
        pose=pose,
        trace=trace,
        blocks=blocks,
    )


def _blocks(
    parts: Parts,
    prototypes: Prototypes,
    canvas: Tensor,
    masked: Tensor,
    to_original: Tensor,
    best: Comparison,
) -> Blocks:
    image = describe(parts, canvas, masked, to_original)
    gallery, row, pose = prototypes.objects.rows, best.prototype[:, None], best.pose[:, None]
    to_canvas = inverted(from_pixels(canvas.shape[-1], canvas.device))
    if best.route == Route.WHOLE:
        gallery, row = prototypes.wholes.rows, torch.searchsorted(prototypes.bare, row)
    if best.route == Route.SOUGHT:  # the blocks are the prototype's
        maps, to_canvas = (
            sought_maps(parts, features_of(parts, canvas, masked), gallery, row, pose),
            composed(to_canvas, best.pose[0]),
        )
    else:
        one = Candidates(row, pose, best.edge[:, None], weight=pose.new_ones(1, 1))
        maps = aligned_maps(parts, image, gallery, one)
    likeness, energy = (part.flatten() for part in parts.verifier.blocks(*maps))
    blocks = Blocks((to_canvas @ parts.verifier.centres()).T, likeness, energy / energy.sum())
    return blocks.take(energy > FAINT_BLOCK * energy.amax())
