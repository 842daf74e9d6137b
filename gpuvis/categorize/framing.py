"""`Framing`: taking position and size out of an object's picture."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuvis.categorize.geometry import (
    cell_centres,
    cell_points,
    composed,
    resampled,
    scaling,
    smoothed,
)
from gpuvis.categorize.views import Views, inside
from gpuvis.core.images import luma
from gpuvis.core.stage import Stage
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError

OUTLINE = 0.3  # brightness added inside a mask, so that dark parts keep their outline
OVERHANG = 1.05  # an object with a long, thin part is reduced until it reaches this far
DARK = 0.5  # a darker picture, such as 12 bits kept in 16, is brightened to reach this
LEAST_AREA = 8  # working pixels; a smaller mask is no object


@dataclass(frozen=True, eq=False, repr=False)
class Frames(Table):
    """Images made ready for matching.

    Attributes:
        canvas: (B, 4, S, S) colours times alpha, and alpha: the object centred and at one size,
            or else the scene.
        masked: (B,) whether the canvas shows an object cut out by a mask.
        guessed: (B,) whether that mask is automatic.
        evidence: (B,) False where there is nothing to categorize.
        scene: (B, 4, S, S) the whole picture; alpha is 0 on the padding around it.
        to_scene: (B, 2, 3) from the canvas to the scene, in unit coordinates.
        to_original: (B, 2, 3) from the scene's unit coordinates to the original's pixels.
        index: (B,) each image's position in its `Images`.
    """

    canvas: Tensor
    masked: Tensor
    guessed: Tensor
    evidence: Tensor
    scene: Tensor
    to_scene: Tensor
    to_original: Tensor
    index: Tensor


class Framing(Stage):
    """Centres a masked object on a square canvas, at a fixed root mean square radius.

    Args:
        side: the canvas, in pixels.
        radius: the object's radius on it, in pixels.
        working_side: images are first brought to this many pixels, after a cut to their mask.
            Raise it for small objects in large pictures without masks.
    """

    def __init__(self, side: int = 96, radius: float = 22.0, working_side: int = 256) -> None:
        super().__init__()
        if side < 32 or working_side < side or not 4 <= radius <= side / 2:
            raise GpuvisError(
                "framing needs a side of 32 or more, a working side no smaller, "
                "and a radius from 4 to half the side"
            )
        self.side = side
        self.radius = radius
        self.working_side = working_side

    def forward(self, views: Views, masking: nn.Module | None = None) -> Frames:
        """Frames the views; `masking` gives masks to those that have none."""
        given, bare = views.masked, (~views.masked).nonzero()[:, 0]
        pixels, guessed = views.pixels, torch.zeros_like(given)
        whole, extent = _exposed(pixels.index_select(0, bare)), views.extent[bare]
        shown = inside(extent, self.side)[:, None]
        pictures = torch.cat([smoothed(whole[:, :3], self.side, 1.0), shown], 1)
        if masking is not None and len(bare):
            mask, guessed[bare] = masking(whole[:, :3], extent)
            pixels = pixels.index_copy(0, bare, whole.mul_(mask))
        masked = given | guessed
        area, centre, radius = _moments(pixels[:, 3])
        scale = radius * (self.side / 2 / self.radius)
        scale = scale.maximum(_reach(pixels[:, 3:], centre) / OVERHANG).where(masked, 1)[:, None]
        centre = centre * masked[:, None]
        objects = resampled(pixels, centre, scale, self.side).clamp_(0, 1)
        cut = scaling(scale, centre)
        # Nothing lies around an object that came with a mask, so its canvas is all of its scene.
        scene = F.pad(objects[:, :3], (0, 0, 0, 0, 0, 1), value=1).index_copy_(0, bare, pictures)
        identity = torch.eye(2, 3, device=self.device)
        return Frames(
            canvas=objects.where(masked[:, None, None, None], scene),
            masked=masked,
            guessed=guessed,
            evidence=views.structured & (~masked | (area >= LEAST_AREA)),
            scene=scene,
            to_scene=cut.where(~given[:, None, None], identity),
            to_original=composed(views.to_original, cut.where(given[:, None, None], identity)),
            index=views.index,
        )


def _exposed(pixels: Tensor) -> Tensor:
    """Makes (B, 4, S, S) pictures without a mask opaque, and brightens very dark ones, in place."""
    colours, alpha = pixels.div_(pixels[:, 3:].amax((2, 3), keepdim=True)).split(3, 1)
    colours.addcmul_(alpha.sub_(1), colours.mean((2, 3), keepdim=True), value=-1)
    colours /= (colours.amax((1, 2, 3), keepdim=True) / DARK).clamp_(1e-6, 1)
    alpha.fill_(1)
    return pixels


def outlined(canvas: Tensor, masked: Tensor) -> Tensor:
    """(B, 4, S, S) canvases as (B, 3, S, S) colours; where (B,) `masked`, never black inside."""
    return torch.lerp(canvas[:, :3], canvas[:, 3:], OUTLINE * masked[:, None, None, None])


def intensity(canvas: Tensor, masked: Tensor) -> Tensor:
    """`outlined` as (B, 1, S, S) grey values."""
    return luma(outlined(canvas, masked))


def straight(canvas: Tensor, masked: Tensor) -> Tensor:
    """(B, 4, S, S) canvases as ordinary RGBA, whose colours are not multiplied by alpha."""
    alpha = canvas[:, 3:]
    colours = canvas[:, :3] / alpha.clamp(min=1e-3).where(masked[:, None, None, None], 1)
    return torch.cat([colours.clamp_(max=1), alpha], 1)


def _moments(mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The (B,) area in pixels, (B, 2) centroid and (B,) RMS radius of (B, S, S) masks."""
    profiles = torch.stack([mask.sum(1), mask.sum(2)], 1)
    area = profiles[:, 0].sum(1)
    shares = profiles / area.clamp(min=1e-6)[:, None, None]
    places = cell_centres(mask.shape[-1], mask.device)
    centre = (shares * places).sum(2)
    variance = (shares * (places - centre[..., None]).square()).sum((1, 2))
    return area, centre, variance.sqrt().clamp(min=2 / mask.shape[-1])


def _reach(mask: Tensor, centre: Tensor) -> Tensor:
    """(B,) how far (B, 1, S, S) masks reach from their (B, 2) centres, not counting hairlines."""
    solid = F.avg_pool2d(mask, 4).flatten(1) > 0.5
    offsets = cell_points(mask.shape[-1] // 4, mask.device)[:2] - centre[..., None]
    return (offsets.square_().sum(1) * solid).amax(1).sqrt()
