"""The start of k-means: greedy k-means++, in a fixed number of rounds."""

import math

import torch
from torch import Tensor

from gpuvis.core.device import chunks
from gpuvis.core.products import matmul
from gpuvis.learn.points import require_finite, take_rows

MAX_ROUNDS = 32  # more centres than this are placed several at a time
ROUND_CENTERS = 32  # at most, which bounds a round's distance matrix
EXTRA_TRIALS = 7  # at most, beyond two candidates for each centre
SAMPLE_PER_CENTER = 8  # rows that the start looks at
MIN_SAMPLE = 2048  # rows


def seed_centers(points: Tensor, weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Picks (B, count, D) of the (B, N, D) points, far from each other.

    Each round draws candidates in proportion to their squared distance from the centres so far,
    and keeps those that lower the inertia most. All problems share the random numbers.
    """
    points, weights = _sample(points, weights, max(MIN_SAMPLE, SAMPLE_PER_CENTER * count))
    first = _draw(weights, _uniform(1, generator))
    offsets = points - take_rows(points, first)
    lengths = offsets.norm(dim=2).square_()
    require_finite(lengths.sum())

    chosen, distance = [first], lengths
    step = min(math.ceil(count / MAX_ROUNDS), ROUND_CENTERS)
    for placed in range(1, count, step):
        wanted = min(step, count - placed)
        # The last centres need the most trials: by then most draws land in a cluster that has one.
        progress = (placed + wanted) / count
        trials = 2 + round(min(2 * math.log(count), EXTRA_TRIALS) * progress**2)
        chances = weights * (distance + 1e-30)
        candidates = _draw(chances, _uniform(wanted * trials, generator))
        saving = matmul(2 * take_rows(offsets, candidates), offsets.mT)
        saving.sub_(lengths.gather(1, candidates)[..., None])
        saving.add_((distance - lengths)[:, None]).relu_()
        best = _best_candidates(saving, weights, distance, candidates, wanted)
        distance = (distance - take_rows(saving, best).amax(1)).relu_()
        chosen.append(candidates.gather(1, best))
    return take_rows(points, torch.cat(chosen, 1))


def _best_candidates(
    saving: Tensor, weights: Tensor, distance: Tensor, candidates: Tensor, wanted: int
) -> Tensor:
    """Which (B, wanted) of the (B, C) candidates to keep, by the (B, C, N) distance they save."""
    gain = (weights[:, None] @ saving.mT)[:, 0]
    order = gain.argsort(descending=True, stable=True)
    if wanted == 1:
        return order[:, :1]
    # A candidate loses the share of its own distance that a better one would take away.
    own = distance.gather(1, candidates)[:, None].clamp(min=1e-30)
    overlap = saving.take_along_dim(candidates[:, None], 2) / own
    rank = order.argsort()
    lost = (overlap * (rank[:, :, None] < rank[:, None])).amax(1)
    return (gain * (1 - lost)).argsort(descending=True, stable=True)[:, :wanted]


def _sample(points: Tensor, weights: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """About `size` weighted rows that stand for all. Far rows are favoured, so that a small,
    distant cluster is not missed (the lightweight coreset of Bachem, Lucic and Krause)."""
    if points.shape[1] <= 2 * size:
        return points, weights
    shares = weights / weights.sum(1, keepdim=True).clamp(min=1e-30)
    mean = shares[:, None] @ points
    parts = chunks(points.shape[1], 8 * points[:, 0].nbytes, points.device)
    spread = shares * torch.cat([(points[:, rows] - mean).norm(dim=2) for rows in parts], 1) ** 2
    require_finite(spread.sum())
    chances = shares + spread / spread.sum(1, keepdim=True).clamp(min=1e-30)
    index = _draw(chances, (torch.arange(size, device="cpu") + 0.5) / size)
    weights = shares.gather(1, index) / chances.gather(1, index).clamp(min=1e-30)
    return take_rows(points, index), weights


def _uniform(count: int, generator: torch.Generator) -> Tensor:
    return 1 - torch.rand(count, generator=generator, device="cpu")


def _draw(chances: Tensor, uniform: Tensor) -> Tensor:
    """(B, C) rows, drawn in proportion to (B, N) chances by (C,) numbers in (0, 1]."""
    steps = chances.cumsum(1, dtype=torch.float64)
    index = torch.searchsorted(steps, uniform.to(steps) * steps[:, -1:])
    return index.clamp_(max=chances.shape[1] - 1)
