"""`Regions`: hypotheses of where a picture's object is, each on a canvas of one size."""

from dataclasses import dataclass, replace
from enum import IntEnum

import torch
from torch import Tensor

from gpuvis.categorize.pose import box_under
from gpuvis.categorize.sampling import box_around
from gpuvis.categorize.selection import least_of_each
from gpuvis.core.images import luma
from gpuvis.core.table import Table

OUTLINE = 0.45  # brightness added inside a mask, so that dark parts keep their outline
TRUSTED = 0.5  # doubt up to which a mask counts as its picture's object
SUBJECT_CELLS = 24  # per side of `Regions.subject`


class Kind(IntEnum):
    """What a region's canvas shows."""

    MASKED = 0  # an object that a mask cuts out, centred and at one size
    WHOLE = 1  # a whole picture
    WINDOW = 2  # the place where a sliding search found an object, with the clutter around it


@dataclass(frozen=True, eq=False, repr=False)
class Regions(Table):
    """R regions.

    Attributes:
        canvas: (R, 4, S, S) colours and alpha. A mask's alpha is multiplied into the colours;
            otherwise alpha is 0 only beyond the picture.
        subject: (R, s, s) how much each cell belongs to the object, in 0..1.
        kind: (R,) see `Kind`.
        owner: (R,) the picture that each lies in.
        to_original: (R, 2, 3) from the canvas's unit coordinates to the original's pixels.
        doubt: (R,) in 0..1; 0 for a mask that is certain, and for regions without a mask.
        given: (R,) whether the mask came with the picture.
    """

    canvas: Tensor
    subject: Tensor
    kind: Tensor
    owner: Tensor
    to_original: Tensor
    doubt: Tensor
    given: Tensor

    @classmethod
    def none(cls, side: int, device: torch.device) -> "Regions":
        """A table with no rows."""
        empty = torch.zeros(0, device=device)
        canvas, subject = empty.view(0, 4, side, side), empty.view(0, SUBJECT_CELLS, SUBJECT_CELLS)
        return cls(
            canvas, subject, empty.long(), empty.long(), empty.view(0, 2, 3), empty, empty > 0
        )

    @property
    def masked(self) -> Tensor:
        """(R, 1, 1, 1) whether a mask cuts the object out."""
        return (self.kind == Kind.MASKED)[:, None, None, None]

    def colours(self, outline: float = OUTLINE) -> Tensor:
        """(R, 3, S, S) the canvases, this share nearer to white inside a mask."""
        return torch.lerp(self.canvas[:, :3], self.canvas[:, 3:], outline * self.masked)

    def of_picture(self, index: int) -> "Regions":
        """The regions of one picture, as if it were the only one."""
        own = self.take(self.owner == index)
        return replace(own, owner=torch.zeros_like(own.owner))

    def is_main(self) -> Tensor:
        """(R,) marks each picture's best mask if that is trusted, else the whole picture."""
        cost = self.doubt.where(self.kind == Kind.MASKED, TRUSTED)
        best = least_of_each(cost, self.owner, int(self.owner.max()) + 1)
        return best[self.owner] == torch.arange(len(self), device=best.device)

    def boxes(self) -> Tensor:
        """(R, 4) x0, y0, x1, y1 around each object, in the original's pixels."""
        window = (self.kind == Kind.WINDOW)[:, None]
        box = box_around(self.subject).where(window, box_around(self.canvas[:, 3]))
        return box_under(self.to_original, box)

    def grey(self, outline: float = OUTLINE) -> Tensor:
        """(R, 1, S, S) `colours` as grey values."""
        return luma(self.colours(outline))

    def rgba(self) -> Tensor:
        """(R, 4, S, S) ordinary RGBA, whose colours are not multiplied by alpha."""
        alpha = self.canvas[:, 3:]
        colours = self.canvas[:, :3] / alpha.clamp(min=1e-3).where(self.masked, 1)
        return torch.cat([colours.clamp_(max=1), alpha], 1)
