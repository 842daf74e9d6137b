"""Things on a surface: from what deviates from it to masked regions."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gpuvis.categorize.locate.components import connected_components
from gpuvis.categorize.locate.masking import Surface, dilated, mean_under
from gpuvis.categorize.locate.regions import TRUSTED
from gpuvis.categorize.sampling import box_around, cell_points, resampled
from gpuvis.core.device import numbers
from gpuvis.core.ragged import segment_topk
from gpuvis.core.table import Table

SPECK = 0.03  # of the main part's mass; a smaller part is dropped
NEAR = 1.6  # a small part belongs to the main one within this many times the sum of their radii
SIZEABLE = 0.2  # of the main part's mass; so large a part belongs wherever it lies
OFF_CENTRE = 0.6  # in unit coordinates, where a part's claim to be the main one has fallen to 60%
OUTLINE = 0.35  # the outline lies at this share of the step from surface to object
SOFTNESS = 0.6  # width of the mask's soft edge, as a share of the level at which it lies
TEXTURE = 1.0  # steps up to this many times the mean of the surface are its texture
SHARP = 5.0  # an outline is sharp where its step is this many times that mean
LEAST_PIECE = 6  # cells of a piece that may be an object
MOST_PIECES = 6  # such pieces that are tried in a picture
MARGIN = 2  # cells around a thing that are cut out with it


@dataclass(frozen=True, eq=False, repr=False)
class Things(Table):
    """N coarse masks.

    Attributes:
        found: (N, 1, s, s) 1 on the thing, else 0.
        owner: (N,) the picture that each lies in.
        doubt: (N,) see `doubts`.
    """

    found: Tensor
    owner: Tensor
    doubt: Tensor

    def are_first(self) -> Tensor:
        """(N,) marks the first of each picture's."""
        return self.owner.diff(prepend=self.owner[:1] - 1) != 0


def main_things(deviation: Tensor, rim: Tensor) -> Tensor:
    """(B, 1, s, s) 0 or 1: the heaviest central part above 1, and the parts that belong to it."""
    labels, count = connected_components(deviation[:, 0] > 1)
    labels, (x, y, _) = labels.flatten(1), cell_points(deviation.shape[-1], deviation.device)
    weight = (deviation.flatten(1) - 0.5).clamp_(0, 2) * (labels > 0)
    cells = torch.stack([weight, weight * x, weight * y, weight * (x * x + y * y), rim.flatten(1)])
    sums = cells.new_zeros(5, count).index_add_(1, labels.flatten(), cells.flatten(1))
    mass, centre, touches = sums[0], (sums[1:3] / sums[0].clamp(min=1e-6)).T, sums[4] > 0
    off = centre.square().sum(1)
    radius = (sums[3] / mass.clamp(min=1e-6) - off).clamp_(min=0).sqrt_()
    claim = mass * (off / (-2 * OFF_CENTRE**2)).exp() * (1 - 0.7 * touches)
    main = labels.gather(1, claim[labels].argmax(1, keepdim=True))
    main = torch.zeros_like(mass, dtype=torch.long).scatter_(
        0, labels.flatten(), main.expand_as(labels).flatten()
    )
    near = (centre - centre[main]).norm(dim=1) < NEAR * (radius + radius[main])
    share = mass / mass[main]
    kept = (near & (share > SPECK)) | (~touches & (share > SIZEABLE))
    kept[:1] = False
    return kept[labels].view_as(deviation).float()


def separate_pieces(things: Things) -> tuple[Things, Tensor]:
    """The large pieces of each picture's first thing, if it has several; and their (N,) things."""
    labels, count = connected_components(things.found[:, 0] > 0)
    cells = things.found.flatten(1) * (things.are_first() & (things.doubt < TRUSTED))[:, None]
    area = cells.new_zeros(count).index_add_(0, labels.flatten(), cells.flatten())
    # A piece has the number of its first run, so each thing's numbers follow each other.
    last = labels.flatten(1).amax(1).cummax(0).values
    own = torch.searchsorted(last, numbers(count, last.device)).clamp_(max=len(things) - 1)
    largest = torch.zeros_like(things.doubt).scatter_reduce_(0, own, area, "amax")
    large = area > (SIZEABLE * largest[own]).clamp(min=LEAST_PIECE)
    large &= torch.zeros_like(largest).index_add_(0, own, large.float())[own] > 1
    if len(number := large.nonzero()[:, 0]):
        number = number[segment_topk(area[number], own[number], MOST_PIECES)]
    whole = own[number]
    found = (labels[whole] == number[:, None, None]).float()[:, None]
    return Things(found, things.owner[whole], things.doubt[whole]), whole


def doubts(steps: Tensor, shown: Tensor, rim: Tensor, found: Tensor, roughness: float) -> Tensor:
    """(N,) in 0..1: how much speaks against masks. All maps are (N, 1, s, s).

    A good mask holds the picture's edges, leaves a smooth surface, and stays clear of the rim.
    """
    around = shown * (1 - dilated(dilated(found)))
    rough = mean_under(steps, around)
    edges = (steps - TEXTURE * rough[:, None, None, None]).relu_().square_().mul_(shown)
    held = mean_under(1 - around, edges)
    smooth = 1 / (1 + (rough / roughness).square())
    outline = dilated(found) + dilated(-found)
    sharp = mean_under(
        (dilated(steps) / (SHARP * rough[:, None, None, None] + 1e-3)).clamp_(max=1), outline
    )
    return 1 - held * sharp * smooth * (1 - mean_under(found, rim))


def crop_of(found: Tensor) -> tuple[Tensor, Tensor]:
    """The (N, 2) centres and (N,) half sides of squares around (N, 1, s, s) masks."""
    box = box_around(found[:, 0])
    half = (box[:, 2:] - box[:, :2]).amax(1) / 2 + MARGIN * 2 / found.shape[-1]
    return (box[:, :2] + box[:, 2:]) / 2, half


def cut_out(
    crops: Tensor, things: Things, surface: Surface, centre: Tensor, half: Tensor
) -> Tensor:
    """(N, 4, S, S) `crops` at these places, masked at their own resolution."""
    found, rows = things.found, numbers(len(things), crops.device)
    guides = torch.cat([surface.colour, dilated(found), -dilated(-found)], 1)
    size = centre.new_full(centre.shape, found.shape[-1])
    widest = 1 + MARGIN * 2 / found.shape[-1]  # see `crop_of`
    guides = resampled(guides, size, rows, centre, half, crops.shape[-1], widest)
    colour, near, interior = guides.split([3, 1, 1], 1)
    fine = replace(surface, colour=colour).deviation(crops[:, :3])
    level = (dilated(dilated(fine)) * OUTLINE).clamp_(min=1)
    mask = fine.div_(level).sub_(1 - SOFTNESS / 2).div_(SOFTNESS).clamp_(0, 1).mul_(near)
    return crops * mask.maximum(interior.mul(2).sub_(1)).mul_(crops[:, 3:])
