"""`Poses`: the similarity maps that the matches propose, ranked by the features they align.

Points and directions are complex numbers here, so a similarity is p -> turn * p + shift.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.stage import Stage
from gpuvis.hierarchy.beams import least, pick
from gpuvis.hierarchy.binding import Features
from gpuvis.hierarchy.matches import BIG, Matches

GRID = 40
REACH = 2.2


@dataclass(frozen=True)
class _Cloud:
    centre: Tensor
    unit: Tensor
    points: Tensor
    axes: Tensor
    real: Tensor

    @classmethod
    def of(cls, features: Features) -> "_Cloud":
        x, y, _, cos, sin = features.geometry
        real = (features.words >= 0).float()
        shares = real / real.sum(1, keepdim=True).clamp(min=1)
        points = torch.complex(x, y)
        centre = (points * shares).sum(1, keepdim=True)
        unit = ((points - centre).abs().square() * shares).sum(1, keepdim=True).sqrt().clamp(min=1)
        return cls(centre, unit, (points - centre) / unit, torch.complex(cos, sin).square() * real, real)


def _xy(z):
    return torch.view_as_real(z)


class Poses(Stage):
    def __init__(self, count=2, sig=0.12, norm=0.3, n=32, apart=0.35, icp=1, isig=0.3, kap=1.5, lv=(1,2,3,4,5), slots=9, top=2, fw=1., res=0., reg=0., grid=40, exact=False):
        super().__init__()
        self.__dict__.update({k: v for k, v in locals().items() if k != 'self'})

    def forward(self, matches: Matches):
        mine, theirs = _Cloud.of(matches.prototype), _Cloud.of(matches.image)
        levels = [l for i, l in enumerate(matches.levels, 1) if i in self.lv]
        p = torch.cat([l.prototype for l in levels], 2)[:, :, None]
        q = torch.cat([l.image.unflatten(2, l.residual.shape[1:]) for l in levels], 3)[:, :, :self.slots]
        residual = torch.cat([l.residual for l in levels], 2)[:, :self.slots].flatten(1)
        real = residual < BIG
        turn = torch.complex(q[3], q[4]) * torch.complex(p[3], -p[4]) * (q[2] / p[2])
        shift = torch.complex(q[0], q[1]) - turn * (torch.complex(p[0], p[1]) - mine.centre[..., None])
        turn = (turn.flatten(1) * (mine.unit / theirs.unit)).where(real, 1)
        shift = ((shift.flatten(1) - theirs.centre) / theirs.unit).where(real, 0)
        fields = self._field(mine), self._field(theirs)
        def score(turn, shift):
            return (self.fw * self._support(mine, fields[1], turn, shift) + self._support(theirs, fields[0], 1 / turn, -shift / turn)).clamp(min=1e-3)
        votes = score(turn, shift) * real / (1 + self.res * residual.clamp(max=9))
        turn, shift, votes = self._best(turn, shift, votes, self.top)
        for _ in range(self.icp):
            turn, shift = self._refined(mine, theirs, turn, shift)
        if self.top > self.count:
            turn, shift, votes = self._best(turn, shift, score(turn, shift) * (votes > 0), self.count)
        turn = turn * (theirs.unit / mine.unit)
        shift = shift * theirs.unit + theirs.centre - turn * mine.centre
        sign = torch.where(matches.mirrored.flatten(), -1.0, 1.0)[:, None]
        a, b = turn.real, turn.imag
        maps = torch.stack([a * sign, -b, shift.real, b * sign, a, shift.imag], 2)
        return maps.view(*matches.mirrored.shape, self.count, 2, 3), votes.view(*matches.mirrored.shape, self.count)

    def _best(self, turn, shift, votes, count):
        found = []
        for _ in range(count):
            vote, best = votes.max(1, keepdim=True)
            t, s = turn.gather(1, best), shift.gather(1, best)
            found.append((t, s, vote))
            votes = votes * (_xy(turn - t).square().sum(2) + _xy(shift - s).square().sum(2) > self.apart**2 * t.abs().square())
        return tuple(torch.cat(c, 1) for c in zip(*found))

    def _field(self, cloud):
        steps = torch.linspace(-REACH, REACH, self.grid, device=cloud.real.device)[:, None]
        across, down = (((steps - v[:, None]) / self.sig).square_().clamp_(max=30).mul_(-0.5).exp_() for v in (cloud.points.real.contiguous(), cloud.points.imag.contiguous()))
        values = torch.stack([cloud.real, cloud.axes.real, cloud.axes.imag], 1)
        sums = ((down[:, None] * values[:, :, None]).flatten(1, 2) @ across.mT).unflatten(1, (3, self.grid))
        return sums[:, 1:] / (sums[:, :1] + self.norm)

    def _support(self, cloud, field, turn, shift):
        points, axes = cloud.points[:, :self.n], cloud.axes[:, :self.n]
        one = torch.ones_like(points)
        basis = _xy(torch.stack([points, 1j * points, one, 1j * one], 1) / REACH).flatten(2)
        grid = (torch.cat([_xy(turn), _xy(shift)], 2) @ basis).unflatten(2, (-1, 2))
        seen = F.grid_sample(field, grid, mode="nearest", align_corners=True)
        s = (_xy(axes).mT @ seen.flatten(1, 2).mT).unflatten(2, (2, -1))
        agreement = torch.complex(s[:, 0, 0] + s[:, 1, 1], s[:, 0, 1] - s[:, 1, 0])
        return (agreement * (turn.conj() / turn)).real / cloud.real[:, :self.n].sum(1, keepdim=True).clamp(min=1)

    def _refined(self, mine, theirs, turn, shift):
        y = turn[..., None] * mine.points[:, None] + shift[..., None]
        ax = (turn / turn.conj())[..., None] * mine.axes[:, None]
        sig = self.isig * turn.abs()[..., None]
        d = _xy(y[..., None] - theirs.points[:, None, None]).square().sum(-1) / sig[..., None] ** 2 + (self.kap / 2) ** 2 * _xy(ax[..., None] - theirs.axes[:, None, None]).square().sum(-1) + 9 * (1 - theirs.real[:, None, None])
        m, j = (1 - d).clamp(min=0).max(3)
        target = pick(theirs.points, j)
        if self.exact: m = m ** self.exact
        m = m * mine.real[:, None]
        target = y + (target - y) * (m / (m + self.reg + 1e-6))[...]
        m = m + self.reg + 1e-6
        m = m / m.sum(2, keepdim=True)
        pm, ym = (m * mine.points[:, None]).sum(2), (m * target).sum(2)
        pc = mine.points[:, None] - pm[..., None]
        turn = (m * pc.conj() * target).sum(2) / (m * pc.abs().square()).sum(2).clamp(min=1e-3)
        return turn, ym - turn * pm
