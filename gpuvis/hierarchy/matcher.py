"""`SynchronousMatcher`: binding, matching and inhibition, level by level, on both pictures."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError
from gpuvis.hierarchy.beams import least, pick
from gpuvis.hierarchy.binding import Features, bind, relation
from gpuvis.hierarchy.matches import Level
from gpuvis.hierarchy.space import CODES, ConceptualSpace
from gpuvis.learn.points import checked_count

INF = math.inf
BIG = 1e30
W = dict(s=1.0, l=2.0, a=1.0, inherit=1.0, like=1.0, size=0.0)


class SynchronousMatcher(Stage):
    def __init__(
        self,
        levels: int = 5,
        partners: int = 4,
        field: tuple[float, float, float] = (0.6, 1.3, 3.0),
        image_partners: int = 16,
        beam: int = 32,
        matches: int = 3,
        size_ratio: float | None = 1.5,
        growth: float = 0.425,
        crowding: float = 0.1,
    ) -> None:
        super().__init__()
        self.levels = checked_count("levels", levels)
        self.partners = checked_count("partners", partners)
        self.image_partners = checked_count("image_partners", image_partners)
        self.beam = checked_count("beam", beam, 2)
        self.matches = checked_count("matches", matches)
        self.field, self.size_ratio = tuple(field), size_ratio
        self.growth, self.crowding = growth, crowding

    def forward(
        self, prototype: Features, image: Features, space: ConceptualSpace, prototypes: Tensor
    ) -> list[Level]:
        levels: list[Level] = []
        mine, theirs = prototype.geometry, image.geometry
        alive = prototype.words >= 0
        for number in range(1, self.levels + 1):
            first, second, real = self._pairs(mine, alive, self.partners, ordered=True)
            attributes, sides = relation(pick(mine, first), pick(mine, second))
            code = space(attributes, sides, prototypes, number)
            if levels:
                left, right, residual = _combinations(levels[-1].residual, first, second)
            else:
                wanted = _descriptors(code, prototype.words, first, second)
                left, right, residual = self._join(wanted, image, space, prototypes)
            one, other = pick(theirs, left), pick(theirs, right)
            if not levels and self.size_ratio:
                ratio = (
                    (
                        (one[2] + other[2])
                        / (pick(mine[2], first) + pick(mine[2], second))[:, None, None]
                    )
                    .log_()
                    .abs_()
                )
                residual = (
                    residual
                    + W["size"] * ratio.square()
                    + (ratio > math.log(self.size_ratio)) * BIG
                )
            found, found_sides = relation(one, other)
            differs = space(found, found_sides, prototypes, number).sub_(code[:, None, None]).abs_()
            error = found.sub_(attributes[:, :, None, None]).square_()
            residual = residual + (
                W["s"] * error[0] + W["l"] * error[1] + W["a"] * (error[2] + error[3])
            )
            residual = (
                residual.add_(differs.add_(~real[:, None, None]), alpha=BIG)
                .clamp_(max=BIG)
                .flatten(1, 2)
            )
            count = (residual < BIG).sum((1, 2))

            kept = self._inhibit(residual.amin(1), mine.shape[2])
            residual = residual.gather(2, kept[:, None].expand(-1, residual.shape[1], -1))
            best = least(residual, self.matches, 1)
            flat = best * first.shape[1] + kept[:, None]
            left, right = (pick(side.expand_as(differs).flatten(1), flat) for side in (left, right))
            first, second = pick(first, kept), pick(second, kept)
            mine = bind(pick(mine, first), pick(mine, second), self.growth)
            theirs = bind(pick(theirs, left), pick(theirs, right), self.growth).flatten(2)
            residual = residual.gather(1, best)
            alive = residual[:, 0] < BIG
            levels.append(
                Level(
                    mine,
                    theirs,
                    residual,
                    torch.stack([first, second]),
                    torch.stack([left, right]).flatten(2),
                    count,
                )
            )
        return levels

    def bind_alone(self, prototype: Features) -> tuple[Tensor, Tensor]:
        geometry, alive = prototype.geometry, prototype.words >= 0
        width = self.partners * geometry.shape[2]
        seen = geometry.new_zeros(4, len(alive), self.levels, max(width, self.partners * self.beam))
        reals = torch.zeros_like(seen[0], dtype=torch.bool)
        for level in range(self.levels):
            first, second, real = self._pairs(geometry, alive, self.partners, ordered=True)
            seen[:, :, level, : real.shape[1]] = relation(
                pick(geometry, first), pick(geometry, second)
            )[0]
            reals[:, level, : real.shape[1]] = real
            kept = self._inhibit(~real * BIG, geometry.shape[2])
            geometry = bind(
                *(pick(geometry, pick(side, kept)) for side in (first, second)), self.growth
            )
            alive = pick(real, kept)
        return seen, reals

    def _pairs(self, geometry: Tensor, alive: Tensor, partners: int, ordered: bool):
        x, y, radius = geometry[:3, :, None]
        count = alive.shape[1]
        index = torch.arange(count, device=alive.device)
        inner, preferred, outer = self.field
        distance = (
            (x - x.mT).square_().add_((y - y.mT).square_()).sqrt_().div_(radius + radius.mT).mul_(2)
        )
        size = radius.log()
        unlike = size - size.mT
        cost = (distance - preferred).abs_().add_(unlike.abs(), alpha=W["like"])
        ok = alive[:, None] & alive[..., None]
        if ordered:
            ok &= (distance >= inner) & (distance <= outer)
            ok &= (unlike > 0) | ((unlike == 0) & (index[:, None] > index))
        else:
            ok &= index[:, None] != index
        cost.masked_fill_(~ok, BIG)
        second = least(cost, partners, 1)
        real = cost.gather(1, second) < BIG
        return index.expand_as(second).flatten(1), second.flatten(1), real.flatten(1)

    def _join(self, wanted: Tensor, image: Features, space: ConceptualSpace, prototypes: Tensor):
        first, second, real = self._pairs(
            image.geometry, image.words >= 0, self.image_partners, ordered=False
        )
        code = space(
            *relation(pick(image.geometry, first), pick(image.geometry, second)), prototypes, 1
        )
        offered, order = (
            _descriptors(code, image.words, first, second).where(real, -1).sort(stable=True)
        )
        start = torch.searchsorted(offered, wanted)
        place = (
            start[:, None, None]
            + torch.arange(W.get("join", self.matches**2), device=start.device)[:, None, None]
        )
        inside = place < offered.shape[1]
        place = place.clamp_(max=offered.shape[1] - 1)
        equal = inside & (pick(offered, place) == wanted[:, None, None])
        pair = pick(order, place)
        return pick(first, pair), pick(second, pair), ~equal * BIG

    def _inhibit(self, residual: Tensor, parents: int) -> Tensor:
        siblings = residual.unflatten(1, (-1, parents))
        order = torch.arange(siblings.shape[1], device=residual.device)[:, None]
        siblings = siblings + 1e-6 * order
        rank = (siblings[:, :, None] > siblings[:, None]).sum(2).flatten(1)
        return least(residual + self.crowding * rank, self.beam, 1)


def _descriptors(code: Tensor, words: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return (pick(words, first) * 2**16 + pick(words, second)) * CODES + code.long()


def _combinations(residual: Tensor, first: Tensor, second: Tensor):
    slots, count = residual.shape[1:]
    offsets = torch.arange(slots, device=residual.device)[:, None] * count
    left, right = (first[:, None] + offsets)[:, :, None], (second[:, None] + offsets)[:, None]
    flat = residual.flatten(1)
    total = pick(flat, left) + pick(flat, right)
    return left, right, torch.where(total < BIG, total * (W["inherit"] / 2), BIG)
