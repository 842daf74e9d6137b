import cv2
import numpy as np
import pytest
import torch
from features.scenes import texture
from hypothesis import given
from hypothesis import strategies as st

import gpuvis as gv
from gpuvis.core import device as devices
from gpuvis.features.matching import distinct_nearest


def noisy_pair(seed, first, second):
    random = np.random.default_rng(seed)
    candidates = random.uniform(0, 255, (second, 16))
    queries = candidates[random.integers(second, size=first)] + random.normal(0, 50, (first, 16))
    return queries.astype(np.float32), candidates.astype(np.float32)


@given(st.integers(0, 99), st.integers(1, 200), st.integers(2, 90), st.booleans())
def test_matches_are_opencvs(device, seed, first, second, mutual):
    queries, candidates = noisy_pair(seed, first, second)
    pairs = cv2.BFMatcher().knnMatch(queries, candidates, k=2)
    back = [match.trainIdx for match in cv2.BFMatcher().match(candidates, queries)]
    good = [m for m, n in pairs if m.distance < 0.8 * n.distance]
    good = [m for m in good if not mutual or back[m.trainIdx] == m.queryIdx]
    found = gv.match_descriptors(torch.from_numpy(queries).to(device), candidates, mutual=mutual)
    assert found.first.tolist() == [m.queryIdx for m in good]
    assert found.second.tolist() == [m.trainIdx for m in good]
    assert found.distance.tolist() == pytest.approx([m.distance for m in good], rel=1e-5)


def test_chunks_change_nothing(monkeypatch):
    pair = noisy_pair(0, 300, 200)
    whole = gv.match_descriptors(*pair)
    monkeypatch.setattr(devices, "CPU_CHUNK_BYTES", 1)
    assert gv.match_descriptors(*pair).records() == whole.records() != []


def test_rows_far_from_the_origin_match_themselves():
    rows = np.random.default_rng(0).normal(10_000, 1, (26, 256))
    found = gv.match_descriptors(rows, rows)
    assert found.second.tolist() == list(range(26))
    assert not found.distance.any()


@pytest.mark.parametrize(("first", "second"), [(0, 0), (0, 5), (5, 0), (5, 1), (1, 1)])
def test_too_few_descriptors_give_no_matches(first, second):
    assert len(gv.match_descriptors(torch.eye(8)[:first], torch.eye(8)[:second])) == 0


def test_a_twin_in_another_group_does_not_cancel_a_match():
    rows = torch.eye(4)
    twice, groups = rows.repeat(2, 1), torch.arange(8) // 4
    assert len(distinct_nearest(rows, twice, 0.8)) == 0
    assert distinct_nearest(rows, twice, 0.8, groups).second.tolist() == [0, 1, 2, 3]


def test_features_bring_their_places(device):
    first, second = gv.SIFT().to(device)([texture(0), texture(0)[32:, 16:]])
    matches = gv.match_descriptors(first, second)
    assert (matches.first_xy - matches.second_xy).cpu().median(0).values.tolist() == pytest.approx(
        [16, 32], abs=0.01
    )


def test_bad_arguments_are_refused():
    rows, features = torch.eye(4), gv.SIFT()([texture(0, 40, 40)])
    for arguments, cause in [
        ((rows, rows[:, :3]), "4 and of 3"),
        ((rows, rows / 0), "NaN"),
        ((rows[0], rows), "shape"),
        ((rows, rows, 1.5), "ratio"),
        ((features, features), "several images"),
    ]:
        with pytest.raises(gv.GpuvisError, match=cause):
            gv.match_descriptors(*arguments)
