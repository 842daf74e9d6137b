"""Ragged results: packed rows with an owner index, and the operations on them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from gpuvis.core.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Ragged[Rows: Table]:
    """Any number of rows for each of several images. `ragged[i]` is the table of image i.

    Attributes:
        rows: the rows of all images, packed.
        owner: (N,) the image of each row, ascending.
        count: the number of images.
    """

    rows: Rows
    owner: Tensor
    count: int

    @classmethod
    def grouped(cls, rows: Rows, owner: Tensor, count: int) -> Self:
        """Packs rows whose (N,) owners come in any order; an owner's rows keep theirs."""
        owner, order = owner.sort(stable=True)
        return cls(rows.take(order), owner, count)

    @cached_property
    def _starts(self) -> list[int]:
        owners = torch.arange(self.count + 1, device=self.owner.device)
        return torch.searchsorted(self.owner, owners).tolist()

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Rows:
        index = range(self.count)[index]
        return self.rows.take(slice(self._starts[index], self._starts[index + 1]))

    def __iter__(self) -> Iterator[Rows]:
        return (self[index] for index in range(self.count))

    def __repr__(self) -> str:
        return f"{self.rows!r} in {self.count} images"

    def numpy(self) -> dict[str, np.ndarray]:
        """The columns as NumPy arrays, with the owner as "image"."""
        return {"image": self.owner.numpy(force=True), **self.rows.numpy()}

    def records(self) -> list[dict[str, Any]]:
        """One dict per row, with the owner as "image"."""
        pairs = zip(self.owner.tolist(), self.rows.records(), strict=True)
        return [{"image": owner, **record} for owner, record in pairs]


def segment_rank(owner: Tensor) -> Tensor:
    """For (N,) ascending owners, each row's (N,) position among the rows of its owner."""
    return torch.arange(len(owner), device=owner.device) - torch.searchsorted(owner, owner)


def segment_topk(score: Tensor, owner: Tensor, k: int) -> Tensor:
    """Indices of each owner's `k` highest (N,) scores, by owner and then best first."""
    by_score = score.argsort(descending=True, stable=True)
    owner, by_owner = owner[by_score].sort(stable=True)
    return by_score[by_owner][segment_rank(owner) < k]
