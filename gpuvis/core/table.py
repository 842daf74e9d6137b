"""`Table`: a frozen dataclass of tensors that share their first dimension."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Rows of results. Subclass it with `@dataclass(frozen=True, eq=False, repr=False)`.

    Every tensor field is a column. Other fields describe the whole table and are carried along.
    """

    def columns(self) -> dict[str, Tensor]:
        """The tensor fields by name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def __len__(self) -> int:
        return len(next(iter(self.columns().values())))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} rows: {', '.join(self.columns())})"

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """The table with `change` applied to every column."""
        changed: dict[str, Any] = {name: change(c) for name, c in self.columns().items()}
        return replace(self, **changed)

    def take(self, rows: Tensor | slice) -> Self:
        """The rows that a slice, (N,) indices or a (N,) boolean mask select."""
        if isinstance(rows, slice):
            return self.map(lambda column: column[rows])
        index = rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows
        return self.map(lambda column: column.index_select(0, index))

    def to(self, device: torch.device | str) -> Self:
        """The table on another device."""
        return self.map(lambda column: column.to(device))

    @classmethod
    def cat(cls, tables: Sequence[Self], dim: int = 0) -> Self:
        """The rows of one or more tables, in order; or their columns joined along another `dim`."""
        if len(tables) == 1:
            return tables[0]
        joined: dict[str, Any] = {
            name: torch.cat([getattr(table, name) for table in tables], dim)
            for name in tables[0].columns()
        }
        return replace(tables[0], **joined)

    @classmethod
    def rechunked(cls, tables: Iterable[Self], size: int) -> Iterator[Self]:
        """The same rows in tables of `size` rows; the last may be shorter."""
        waiting: list[Self] = []
        count = 0
        for table in tables:
            waiting.append(table)
            count += len(table)
            if count >= size:
                joined, count = cls.cat(waiting), count % size
                end = len(joined) - count
                yield from (joined.take(slice(at, at + size)) for at in range(0, end, size))
                waiting = [joined.take(slice(end, None))] if count else []
        if waiting:
            yield cls.cat(waiting)

    def numpy(self) -> dict[str, np.ndarray]:
        """The columns as NumPy arrays."""
        return {name: column.numpy(force=True) for name, column in self.columns().items()}

    def records(self) -> list[dict[str, Any]]:
        """One dict of plain values per row, as `pandas.DataFrame` takes them."""
        lists = {name: column.tolist() for name, column in self.columns().items()}
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
