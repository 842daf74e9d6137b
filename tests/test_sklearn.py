import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import gpuvis as gv
from gpuvis.datasets import demo_pictures, save_pictures
from gpuvis.sklearn import PrototypeClassifier, probabilities

PICTURES, LABELS = demo_pictures(2, categories=["car", "key", "pear"], side=96)


@pytest.mark.parametrize("classes", [[10, 9, 2], [1.0, 3.0, 2.0], ["b", "a", "c"], [True, False]])
def test_labels_come_back_in_their_own_type_and_order(classes):
    images, y = PICTURES[: 2 * len(classes) : 2], np.array(classes)
    classifier = PrototypeClassifier().fit(images, y)
    predicted = classifier.predict(images)
    assert (predicted.tolist(), predicted.dtype) == (classes, y.dtype)
    assert classifier.classes_.tolist() == sorted(classes)


def test_the_best_class_has_the_confidence():
    classifier = PrototypeClassifier().fit(PICTURES[::2], LABELS[::2])
    images = [*PICTURES[1::2], np.zeros((32, 32))]
    rows = pickle.loads(pickle.dumps(classifier)).predict_proba(images)
    result = classifier.model_(images)
    assert classifier.predict(images).tolist() == [*result.labels[:3], "car"]
    assert rows.max(1) == pytest.approx(result.confidence.clamp(min=1 / 3).numpy(), abs=1e-5)
    assert rows[-1] == pytest.approx([1 / 3] * 3)


@given(st.lists(st.integers(0, 10), min_size=1, max_size=6), st.integers(0, 10))
def test_probabilities_sum_to_one_and_keep_the_order_of_the_scores(tenths, confidence):
    scores = torch.tensor([tenths]) / 10
    (row,) = probabilities(
        SimpleNamespace(scores=scores, confidence=torch.tensor([confidence / 10]))
    )
    assert row.sum() == pytest.approx(1)
    assert row.min() >= 0
    assert row.argmax() == scores.argmax()
    assert (np.diff(row[np.argsort(-np.array(tenths), kind="stable")]) <= 1e-12).all()


def test_cross_validation_and_a_grid_search(tmp_path):
    files = pd.Series(sorted(map(str, save_pictures(tmp_path, PICTURES, LABELS).glob("*/*"))))
    assert (
        cross_val_score(PrototypeClassifier(), files, LABELS, cv=2, error_score="raise").mean()
        > 0.8
    )
    grid = {"mirror": [True, False]}
    search = GridSearchCV(
        PrototypeClassifier(), grid, cv=2, scoring="neg_log_loss", error_score="raise"
    )
    search.fit(np.array(PICTURES), LABELS)
    assert search.best_estimator_.model_.mirror == search.best_params_["mirror"]
    assert search.best_score_ > -np.log(3)
    assert PrototypeClassifier().fit(tmp_path).score(files.to_frame(), LABELS) == 1


def test_misuse_is_named():
    with pytest.raises(NotFittedError):
        PrototypeClassifier().predict(PICTURES)
    with pytest.raises(gv.GpuvisError, match="reshape it"):
        PrototypeClassifier().fit(np.zeros((2, 64)), [0, 1])
    with pytest.raises(ValueError, match="continuous"):
        PrototypeClassifier().fit(PICTURES[:2], [0.5, 1.5])
