"""`PrototypeClassifier`: the categorizer as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np

from gpuvis.categorize import Categorizer, Result
from gpuvis.core.images import Images
from gpuvis.core.sources import as_column, image_and_label
from gpuvis.errors import GpuvisError

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d
except ModuleNotFoundError as error:
    raise ImportError("gpuvis.sklearn needs scikit-learn; install gpuvis[sklearn]") from error

LEAD = 1e-6  # by which the predicted class's probability is above all others, at least


class PrototypeClassifier(ClassifierMixin, BaseEstimator):
    """Every training image is a prototype. X has one image per row, in any form of `Images`.

    Args:
        mirror, rotation, size, embedding: see `Categorizer`.
        settings: its other keyword arguments.
        device: where it computes.
        batch_size: the most images at once.

    Attributes:
        classes_: the distinct labels, sorted, in the type that they came in.
        model_: the fitted `Categorizer`, whose labels are their texts.
    """

    def __init__(
        self,
        *,
        mirror: bool | None = None,
        rotation: bool | None = None,
        size: bool | None = None,
        embedding: Any = None,
        settings: dict[str, Any] | None = None,
        device: str = "cpu",
        batch_size: int | None = None,
    ) -> None:
        self.mirror, self.rotation, self.size = mirror, rotation, size
        self.embedding, self.settings = embedding, settings
        self.device, self.batch_size = device, batch_size

    def fit(self, X: Any, y: Any = None) -> Self:
        """Without `y`, the labels are those of the folder or the data set."""
        images = _images(X)
        if y is None:
            y = images.own_labels() or images.labelled()
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        classes, index = np.unique(y, return_inverse=True)
        own = {name: getattr(self, name) for name in ("mirror", "rotation", "size", "embedding")}
        model = Categorizer(**own | (self.settings or {})).to(self.device)
        self.model_, self.classes_ = model.fit(images, classes[index]), classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """(B,) the best class, however unsure. A blank image gets the first one."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """(B, classes) the best class has the categorizer's confidence; see `probabilities`."""
        check_is_fitted(self)
        result = self.model_(_images(X), self.batch_size)
        column = {category: at for at, category in enumerate(result.categories)}
        return probabilities(result)[:, [column[str(label)] for label in self.classes_]]


def probabilities(result: Result) -> np.ndarray:
    """(B, categories) rows that sum to 1, with the best category's the highest.

    That one is `result.confidence`, or chance where the confidence is lower. The others share the
    rest by their scores, evened out as far as it takes to keep them below the best.
    """
    scores = result.scores.numpy(force=True).astype(float)
    count = scores.shape[1]
    if count == 1:
        return np.ones_like(scores)
    is_best = np.arange(count) == scores.argmax(1)[:, None]
    best = result.confidence.numpy(force=True).astype(float)[:, None].clip(1 / count + LEAD)
    shares = np.where(is_best, 0, scores + LEAD)
    even = (1 - best) / (count - 1)
    excess = (1 - best) * shares / shares.sum(1, keepdims=True) - even
    room = (best - LEAD - even) / excess.max(1, keepdims=True).clip(LEAD**2)
    rows = np.where(is_best, best, even + excess * room.clip(0, 1))
    return np.where(scores.any(1, keepdims=True), rows, 1 / count)


def _images(X: Any) -> Images:
    """Unlike elsewhere, the first axis of an array always counts the images."""
    X = as_column(X)
    if getattr(X, "ndim", None) == 2:
        raise GpuvisError(
            f"X has the shape {tuple(X.shape)}; reshape it to (images, height, width)"
        )
    if isinstance(X, list) or getattr(X, "ndim", None) == 3:
        X = [image_and_label(item)[0] for item in X]  # a split of a data set is a list of its items
    return Images(X)
