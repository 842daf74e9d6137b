"""`Poses`: the similarity maps that the matches agree on."""

import torch
from torch import Tensor

from gpuvis.core.stage import Stage
from gpuvis.hierarchy.beams import least, pick
from gpuvis.hierarchy.matches import BIG, Matches


class Poses(Stage):
    def __init__(self, count=2, tolerance=0.4, gain=1.5, lowest=1, apart=1.5, soft=0.0, steps=1):
        super().__init__()
        self.count, self.tolerance, self.gain, self.lowest, self.apart, self.soft = (
            count,
            tolerance,
            gain,
            lowest,
            apart,
            soft,
        )
        self.steps = steps

    def forward(self, matches: Matches):
        real = (matches.prototype.words >= 0).float()
        total = real.sum(1, keepdim=True).clamp(min=1)
        xy = matches.prototype.geometry[:2]
        centre = (xy * real).sum(2, keepdim=True) / total
        size = (
            (((xy - centre).square().sum(0) * real).sum(1, keepdim=True) / total)
            .sqrt()
            .clamp(min=1)
        )
        mine, theirs = matches.prototype.geometry, matches.image.geometry
        moments, all_terms = None, []
        for number, level in enumerate(matches.levels, 1):
            slots = level.residual.shape[1]
            dp = (
                pick(mine[:2], level.prototype_children[1])
                - pick(mine[:2], level.prototype_children[0])
            ).repeat(1, 1, slots) / 2
            dq = (
                pick(theirs[:2], level.image_children[1])
                - pick(theirs[:2], level.image_children[0])
            ) / 2
            own = torch.stack(
                [dp[0] * dq[0] + dp[1] * dq[1], dp[0] * dq[1] - dp[1] * dq[0], dp.square().sum(0)]
            )
            if moments is not None:
                own += (
                    pick(moments, level.image_children[0]) + pick(moments, level.image_children[1])
                ) / 2
            moments, mine, theirs = own, level.prototype, level.image
            if number < self.lowest:
                continue
            a, b = moments[:2] / moments[2].clamp(min=1e-6)
            px, py = (mine[:2] - centre).repeat(1, 1, slots)
            weight = (
                (level.residual < BIG).flatten(1)
                * self.gain**number
                / (1 + self.soft * level.residual.flatten(1).clamp(max=100))
            )
            all_terms.append(
                torch.stack(
                    [
                        a,
                        b,
                        (theirs[0] - a * px + b * py) / size,
                        (theirs[1] - b * px - a * py) / size,
                        weight,
                        px / size,
                        py / size,
                    ]
                )
            )
        terms = torch.cat(all_terms, 2)
        pose, weight = terms[:4].permute(1, 2, 0), terms[4]
        near = (1 - torch.cdist(pose, pose).square() / self.tolerance**2).clamp(min=0)
        score = (near @ weight[..., None])[..., 0] * (weight > 0)
        found, votes = [], []
        for _ in range(self.count):
            vote, best = score.max(1, keepdim=True)
            mode = pose.take_along_dim(best[..., None], 1)
            for _ in range(self.steps):
                w = (1 - (pose - mode).square().sum(2) / self.tolerance**2).clamp(min=0) * weight
                mode = (w[:, None] @ pose) / w.sum(1).clamp(min=1e-9)[:, None, None]
            score = score * ((pose - mode).square().sum(2) > (self.apart * self.tolerance) ** 2)
            found.append(mode), votes.append(vote)
        a, b, x, y = torch.cat(found, 1).unbind(2)
        x, y = x * size - a * centre[0] + b * centre[1], y * size - b * centre[0] - a * centre[1]
        sign = torch.where(matches.mirrored.flatten(), -1.0, 1.0)[:, None]
        maps = torch.stack([a * sign, -b, x, b * sign, a, y], 2).view(
            *matches.mirrored.shape, self.count, 2, 3
        )
        return maps, torch.cat(votes, 1).view(*matches.mirrored.shape, -1)
