"""The network of similarities: which canvases resemble each other, and labels that spread."""

import torch
from torch import Tensor

from gpuvis.categorize.aligned import search_aligned, verify_aligned
from gpuvis.categorize.gallery import Described
from gpuvis.categorize.occlusion import nothing_hidden
from gpuvis.categorize.parts import Parts
from gpuvis.core.stage import Stage

MAX_IMAGES = 50_000  # every pair is correlated once, so the time grows with the square


def neighbours(
    parts: Parts, described: Described, group: Tensor, kind: Tensor
) -> tuple[Tensor, Tensor]:
    """The (N, K) nearest of N canvases and their scores, of another (N,) group but the same kind."""
    found, scores = [], []
    for at in parts.chunks(len(described), 16 * len(described)):
        images, count = described.take(at), parts.verified_among(len(described))
        eligible = (group[at, None] != group) & (kind[at, None] == kind)
        guesses = nothing_hidden(len(images), group.device)
        _, candidates = search_aligned(parts, images, guesses, described, eligible)
        verified = verify_aligned(parts, images, described, candidates)
        found.append(candidates.prototype.unflatten(1, (count, -1))[..., 0])
        scores.append(verified.unflatten(1, (count, -1)).amax(2))
    return torch.cat(found), torch.cat(scores)


class Propagation(Stage):
    def __init__(self, links: int = 6, trust: float = 0.8, steps: int = 20) -> None:
        super().__init__()
        self.links = links
        self.trust = trust
        self.steps = steps

    def forward(self, scores: Tensor, neighbour: Tensor, likeness: Tensor) -> Tensor:
        likeness, order = likeness.topk(min(self.links, likeness.shape[1]))
        neighbour = neighbour.gather(1, order)
        own = torch.arange(len(scores), device=scores.device)[:, None, None]
        weights = ((neighbour[neighbour] == own).any(2) & (likeness > 0)).float()
        weights = self.trust * weights / weights.sum(1, keepdim=True).clamp(min=1)
        spread = scores
        for _ in range(self.steps):
            spread = (1 - weights.sum(1, keepdim=True)) * scores + (
                weights[..., None] * spread[neighbour]
            ).sum(1)
        return spread
