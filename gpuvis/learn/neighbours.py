"""Exact nearest neighbours by Euclidean distance, in bounded memory."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gpuvis.core.device import at_float32, chunk_size, chunks
from gpuvis.core.products import matmul
from gpuvis.learn.distances import highest

QUERY_BLOCK = 64  # with fewer queries at once, reading many candidates takes most of the time
OTHER_GROUP = 1e30  # the closeness that a candidate of another group loses


def closeness(
    queries: Tensor, candidates: Tensor, block: int = 1
) -> Iterator[tuple[slice, Tensor]]:
    """Ranks (B, K, D) candidates for (B, N, D) queries, a multiple of `block` queries at a time.

    Yields:
        Some of the queries, and their (B, K, n) scores. The nearest candidate has the highest.
    """
    # -|q - c|^2 / 2 without the terms in q alone, about the mean of c so that little cancels.
    origin = candidates.mean(1, keepdim=True)
    offsets = candidates - origin
    bias = -(offsets * (origin + offsets / 2)).sum(2, keepdim=True)
    each = 8 * len(queries) * (candidates.shape[1] + 2 * candidates.shape[2])
    size = block * chunk_size(block * each, queries.device)
    for rows in chunks(queries.shape[1], each, queries.device, size):
        yield rows, matmul(offsets, queries[:, rows].mT).add_(bias)


@at_float32
def nearest(points: Tensor, centers: Tensor) -> Tensor:
    """The (B, N) nearest of (B, K, D) centres to each of (B, N, D) points."""
    return torch.cat([highest(scores)[1] for _, scores in closeness(points, centers)], 1)


def two_nearest(queries: Tensor, candidates: Tensor, groups: Tensor | None = None) -> Tensor:
    """(2, N) the nearest and the second nearest of (K, D) candidates to each of (N, D) queries.

    With (K,) float `groups`, the second nearest comes from the nearest's own group.
    """
    found = []
    for _, scores in closeness(queries[None], candidates[None], QUERY_BLOCK):
        best = highest(scores)[1]
        scores.scatter_(1, best[None], -torch.inf)
        if groups is not None:  # a penalty in floats, which unlike a mask is vectorized
            scores.sub_((groups[:, None] - groups[best]).abs_(), alpha=OTHER_GROUP)
        found.append(torch.cat([best, highest(scores)[1]]))
    return torch.cat(found, 1)
