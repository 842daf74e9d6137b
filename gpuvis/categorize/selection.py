"""Picking entries from each row of a batch."""

import torch
from torch import Tensor

from gpuvis.core.device import numbers


def picked(values: Tensor, which: Tensor) -> Tensor:
    """(B, M, ...) entries of (B, N, ...) values, by their (B, M) numbers."""
    return values[numbers(len(values), values.device)[:, None], which]


def best_of(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` highest (B, N) scores and their numbers; of equal ones, the first."""
    values, order = scores.sort(dim=1, descending=True, stable=True)
    return values[:, :count], order[:, :count]


def least_of_each(values: Tensor, owner: Tensor, count: int) -> Tensor:
    """(count,) each owner's first row with the least (N,) value; N if it has no row."""
    least = values.new_full((count,), torch.inf).scatter_reduce_(0, owner, values, "amin")
    rows = torch.arange(len(values), device=owner.device).where(values == least[owner], len(values))
    return owner.new_full((count,), len(values)).scatter_reduce_(0, owner, rows, "amin")


def least_by(values: Tensor, group: Tensor, count: int) -> Tensor:
    """(B, count) the least of (B, N) values in each group, by (N,) or (B, N) group numbers."""
    least = values.new_full((len(values), count), torch.inf)
    return least.scatter_reduce_(1, group.expand_as(values), values, "amin")
