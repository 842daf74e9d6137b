import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score, roc_curve

from gpuvis.datasets import Sample
from gpuvis.evaluation.matches import leads
from gpuvis.evaluation.metrics import Decision, auroc, interval, thresholds

scores = st.lists(st.integers(0, 19), min_size=1, max_size=30).map(lambda s: np.array(s) / 20)


@given(scores, scores)
def test_auroc_and_the_suggested_threshold_agree_with_scikit_learn(known, strangers):
    truth, both = [1] * len(known) + [0] * len(strangers), np.concatenate([known, strangers])
    assert auroc(known, strangers) == pytest.approx(roc_auc_score(truth, both))
    accepted, kept, _ = roc_curve(truth, both)
    best, *others = thresholds(known, strangers)
    assert best.known_kept + best.strangers_rejected - 1 == pytest.approx((kept - accepted).max())
    for row in (best, *others):
        assert row.known_kept == pytest.approx(np.mean(known >= row.min_score))
        assert row.strangers_rejected == pytest.approx(np.mean(strangers < row.min_score))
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
