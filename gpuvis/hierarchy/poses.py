"""`Poses`: the similarity maps that the matches propose, ranked by the features they align.

Points and directions are complex numbers here, so that a similarity is p -> turn * p + shift.
Each picture is measured from the centre of its H0 features, in units of their RMS radius.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, view_as_real

from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError
from gpuvis.hierarchy.beams import FILLER, least, pick
from gpuvis.hierarchy.binding import H0
from gpuvis.hierarchy.matches import Matches
from gpuvis.learn.points import checked_count

CELLS = 40  # along a side of the map of a picture's directions
REACH = 2.2  # RMS radii from the centre to that map's border
SPARSE = 0.6  # density of features at which a direction on the map counts half
CATCH = 3.0  # tolerances within which refinement pairs two features of one direction
AXIS_WEIGHT = 0.75  # refinement pairs no features whose axes differ by more than 42 degrees
WEAK = 1e-3  # the least vote of a proposed pose


class Poses(Stage):
    """Turns matches into a few poses of the prototype in the image.

    Every match, on any level, proposes the similarity that maps its prototype feature onto its
    image feature. A proposal's vote is how well the H0 features of each picture then land on
    features of the other that have the same axis. The best are refined by least squares.

    Args:
        count: poses per image and prototype.
        tolerance: how near a feature must land, in RMS radii. More suits looser categories.
        apart: how much two poses must differ, as the RMS displacement in RMS radii.
        probes: features of each picture that test a proposal. More is surer and slower.
        refinements: rounds of pairing the nearest features and fitting the pose to them.
    """

    def __init__(
        self,
        count: int = 2,
        tolerance: float = 0.1,
        apart: float = 0.35,
        probes: int = 32,
        refinements: int = 2,
    ) -> None:
        super().__init__()
        if not (tolerance > 0 and apart > 0):
            raise GpuvisError(f"tolerance={tolerance}, apart={apart}: both must be positive")
        self.count, self.tolerance, self.apart = checked_count("count", count), tolerance, apart
        self.probes = checked_count("probes", probes)
        self.refinements = checked_count("refinements", refinements, 0)

    def forward(self, matches: Matches) -> tuple[Tensor, Tensor]:
        """The poses of B images with K prototypes each, best first.

        Returns:
            maps: (B, K, count, 2, 3) from the prototype's pixels to the image's; they reflect
                where `matches.mirrored` is set.
            votes: (B, K, count) in 0..1. Where there is no pose the vote is 0, and the map is the
                identity.
        """
        mine, theirs = Cloud.of(matches.prototype), Cloud.of(matches.image)
        turn, shift, real = _proposals(matches, mine, theirs)
        back = turn.conj() / _square(turn)
        support = self._support(mine, theirs, turn, shift)
        support += self._support(theirs, mine, back, -back * shift)
        turn, shift, votes = self._best(turn, shift, support.div_(2).clamp_(WEAK, 1).mul_(real))
        for _ in range(self.refinements):
            turn, shift = self._refined(mine, theirs, turn, shift)

        turn = turn * (theirs.unit / mine.unit)
        shift = shift * theirs.unit + theirs.centre - turn * mine.centre
        first = turn * torch.where(matches.mirrored, -1.0, 1.0).view(-1, 1)
        maps = view_as_real(torch.stack([first, turn * 1j, shift], 2)).mT
        maps = maps.where(votes[..., None, None] > 0, torch.eye(2, 3, device=maps.device))
        return maps.unflatten(0, matches.mirrored.shape), votes.unflatten(0, matches.mirrored.shape)

    def _support(self, source: "Cloud", target: "Cloud", turn: Tensor, shift: Tensor) -> Tensor:
        """(Q, H) mean agreement, at most 1, of the probes with the target's axes under H poses."""
        points, axes = source.points[:, : self.probes] / REACH, source.axes[:, : self.probes]
        one = torch.full_like(points, 1 / REACH)
        basis = view_as_real(torch.stack([points, points * 1j, one, one * 1j], 1)).flatten(2)
        landed = torch.cat([view_as_real(turn), view_as_real(shift)], 2) @ basis
        grid = landed.unflatten(2, (-1, 2))
        seen = F.grid_sample(target.axis_map(self.tolerance), grid, "nearest", align_corners=True)
        # The sum of seen * conj(axis), which the pose's rotation is then taken out of.
        weights = view_as_real(torch.stack([axes.conj(), axes.conj() * 1j], 1))
        agreement = torch.view_as_complex(torch.add(*(seen @ weights).unbind(1)))
        probes = source.real[:, : self.probes].sum(1, keepdim=True).clamp_(min=1)
        return (agreement * turn.conj() / turn).real / probes

    def _best(self, turn: Tensor, shift: Tensor, votes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The (Q, count) poses with the most votes that lie `apart`, of (Q, H)."""
        chosen, their_votes = [], []
        for _ in range(self.count):
            vote, best = votes.max(1, keepdim=True)
            chosen.append(best)
            their_votes.append(vote)
            own = turn.gather(1, best)
            distance = _square(turn - own) + _square(shift - shift.gather(1, best))
            votes = votes * (distance > self.apart**2 * _square(own))
        best = torch.cat(chosen, 1)
        return turn.gather(1, best), shift.gather(1, best), torch.cat(their_votes, 1)

    def _refined(
        self, mine: "Cloud", theirs: "Cloud", turn: Tensor, shift: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(Q, count) poses fitted to the image features nearest to where the prototype's land."""
        points, reach = mine.points[:, None], CATCH * self.tolerance
        landed = turn[..., None] * points + shift[..., None]
        axes = (turn / turn.conj())[..., None] * mine.axes[:, None]
        asked, offered = (
            torch.cat([view_as_real(at / reach), view_as_real(axis * AXIS_WEIGHT)], 2)
            for at, axis in ((landed.flatten(1), axes.flatten(1)), (theirs.points, theirs.axes))
        )
        distance = torch.cdist(offered, asked).add_(1 - theirs.real[..., None])
        nearest = least(distance, 1, 1)
        weight = (1 - distance.gather(1, nearest).square_()).clamp_(min=0).view(landed.shape)
        weight *= mine.real[:, None]
        # Every point also holds on to its place a little, so a pose with no pairs stays as it is.
        pull = weight * pick(theirs.points, nearest).view_as(landed) + WEAK * landed
        total = weight.add_(WEAK).sum(2)
        centre = (weight * points).sum(2) / total
        offsets = points - centre[..., None]
        turn = (offsets.conj() * pull).sum(2) / (weight * _square(offsets)).sum(2).clamp_(min=1e-9)
        return turn, pull.sum(2) / total - turn * centre


@dataclass(frozen=True)
class Cloud:
    """The H0 features of Q pictures as complex numbers.

    Attributes:
        centre, unit: (Q, 1) their mean and RMS radius, in pixels.
        points: (Q, N) in those units.
        axes: (Q, N) squared directions, so dark on bright equals bright on dark; 0 for fillers.
        real: (Q, N) 1, or 0 for a filler.
    """

    centre: Tensor
    unit: Tensor
    points: Tensor
    axes: Tensor
    real: Tensor

    @classmethod
    def of(cls, features: H0) -> "Cloud":
        """The cloud of padded features."""
        x, y, _, cos, sin = features.planes
        real = (features.words >= 0).float()
        shares = real / real.sum(1, keepdim=True).clamp_(min=1)
        points, direction = torch.complex(x, y), torch.complex(cos, sin)
        centre = (points * shares).sum(1, keepdim=True)
        points = points - centre
        unit = (_square(points) * shares).sum(1, keepdim=True).sqrt_().clamp_(min=1)
        return cls(centre, unit, points / unit, direction * direction * real, real)

    def axis_map(self, blur: float) -> Tensor:
        """(Q, 2, CELLS, CELLS) the mean axis of the features near each place, fading with them."""
        steps = torch.linspace(-REACH, REACH, CELLS, device=self.real.device)[:, None]
        offsets = steps - view_as_real(self.points).movedim(2, 0).contiguous()[:, :, None]
        # Products of tinier weights would be slow denormals.
        across, down = offsets.square_().mul_(-0.5 / blur**2).clamp_(min=-15).exp_()
        values = torch.stack([self.real, self.axes.real, self.axes.imag], 1)
        sums = (down[:, None] * values[:, :, None]).flatten(1, 2) @ across.mT
        sums = sums.unflatten(1, (3, CELLS))
        return sums[:, 1:] / (sums[:, :1] + SPARSE)


def _proposals(matches: Matches, mine: Cloud, theirs: Cloud) -> tuple[Tensor, Tensor, Tensor]:
    """The (Q, H) turn and shift of every place for a match, and which of those hold one."""
    slots = min(level.residual.shape[1] for level in matches.levels)
    real = torch.cat([level.residual[:, :slots] for level in matches.levels], 2) < FILLER
    source = torch.cat([level.prototype for level in matches.levels], 2)[:, :, None]
    places = [level.image.unflatten(2, level.residual.shape[1:]) for level in matches.levels]
    target = torch.cat([level[:, :, :slots] for level in places], 3)
    ends = []
    for features, cloud in ((source, mine), (target, theirs)):
        x, y, radius, cos, sin = features.unbind(1)
        unit = cloud.unit[..., None]
        arrow = torch.complex(cos, sin) * (radius / unit)
        ends.append(((torch.complex(x, y) - cloud.centre[..., None]) / unit, arrow))
    (start, arrow), (end, image_arrow) = ends
    turn = (image_arrow / arrow).where(real, 1)
    return turn.flatten(1), (end - turn * start).flatten(1), real.flatten(1)


def _square(numbers: Tensor) -> Tensor:
    """The squared moduli of complex numbers."""
    return numbers.real * numbers.real + numbers.imag * numbers.imag
