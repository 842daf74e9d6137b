from dataclasses import dataclass

import torch
from hypothesis import given
from hypothesis import strategies as st

from gpuvis.core.ragged import Ragged, segment_topk
from gpuvis.core.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Numbers(Table):
    value: torch.Tensor


@given(st.lists(st.integers(1, 9), max_size=8), st.integers(1, 7))
def test_rechunking_keeps_every_row_in_order(lengths, size):
    tables = [Numbers(part) for part in torch.arange(sum(lengths)).split(lengths)]
    found = [table.value.tolist() for table in Numbers.rechunked(tables, size)]
    rows = list(range(sum(lengths)))
    assert found == [rows[at : at + size] for at in range(0, len(rows), size)]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), max_size=20), st.integers(1, 4))
def test_grouping_and_top_k_equal_plain_python(device, rows, k):
    owner, score = torch.tensor(rows, dtype=torch.long, device=device).view(-1, 2).T
    ragged = Ragged.grouped(Numbers(score), owner, 5)
    groups = [[n for n, row in enumerate(rows) if row[0] == own] for own in range(5)]
    assert [part.value.tolist() for part in ragged] == [[rows[n][1] for n in g] for g in groups]
    best = [n for group in groups for n in sorted(group, key=lambda n: -rows[n][1])[:k]]
    assert segment_topk(score, owner, k).tolist() == best
