import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score, roc_curve

from gpuvis.datasets import Sample
from gpuvis.evaluation.confidence import confidence_curve, operating_points, suggested
from gpuvis.evaluation.matches import leads
from gpuvis.evaluation.metrics import Decision, auroc, interval, thresholds

scores = st.lists(st.integers(0, 19), min_size=1, max_size=30).map(lambda s: np.array(s) / 20)


@given(scores, scores)
def test_auroc_and_the_suggested_threshold_agree_with_scikit_learn(known, unknown):
    truth, both = [1] * len(known) + [0] * len(unknown), np.concatenate([known, unknown])
    assert auroc(known, unknown) == pytest.approx(roc_auc_score(truth, both))
    accepted, kept, _ = roc_curve(truth, both)
    best, *others = thresholds(known, unknown)
    assert best.known_kept + best.unknown_rejected - 1 == pytest.approx((kept - accepted).max())
    for row in (best, *others):
        assert row.known_kept == pytest.approx(np.mean(known >= row.min_score))
        assert row.unknown_rejected == pytest.approx(np.mean(unknown < row.min_score))
    assert others[1].known_kept >= 0.95


def test_the_threshold_sits_in_the_middle_of_a_gap():
    assert thresholds(np.array([0.8, 0.9]), np.array([0.1, 0.4]))[0].min_score == pytest.approx(
        0.6, abs=0.002
    )


@given(st.integers(0, 20), st.integers(1, 9))
def test_the_interval_is_wilsons_and_asking_again_does_not_narrow_it(right, repeats):
    decisions = [
        Decision(0, Sample("", None, "a", f"o{i}", ""), True, "a" if i < right else None, 0, 0, 0)
        for i in range(20)
    ]
    expected = binomtest(right, 20).proportion_ci(method="wilson")
    assert interval(decisions * repeats) == pytest.approx(tuple(expected))


def test_a_tie_does_not_count_for_the_papers_claim():
    assert leads(np.array([[3, 1, 1], [2, 2, 0], [9, 0, 5]])).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([(0.9, 40, 0), (0.305, 5, 15)], 0.31),
        ([(0.9, 40, 0), (0.2, 0, 1)], 0),  # right enough as it is
        ([(0.9, 18, 2), (0.505, 9, 9)], 0.51),  # 90% is the most that can be had
        ([(0.9, 5, 0), (0.5, 20, 20)], None),  # too few to trust
        ([(0.9, 5, 15), (0.2, 20, 0)], None),
    ],
)
def test_the_suggested_confidence_is_the_lowest_that_is_right_enough(groups, expected):
    sample = Sample("", None, "a", "", "")
    decisions = [
        Decision(0, sample, True, label, 0, 0, 0, confidence, label)
        for confidence, right, wrong in groups
        for label in "a" * right + "b" * wrong
    ]
    point = suggested(operating_points(confidence_curve(decisions), len(decisions)))
    assert (point and point.min_confidence) == expected
