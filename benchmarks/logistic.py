"""Logistic regressions in the form in which calibration.json holds them."""

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

SHRINKAGE = 0.1  # raise it to pull the coefficients towards 0


def logistic_regression(
    facts: dict[str, Tensor], outcome: Tensor, share: Tensor | None = None
) -> dict[str, float]:
    """The coefficients of (N,) facts for an (N,) outcome, and the intercept as "base"."""
    model = LogisticRegression(alpha=SHRINKAGE, max_iter=5000)
    model.fit(
        torch.stack(list(facts.values()), 1).numpy(),
        outcome.numpy(),
        None if share is None else share.numpy(),
    )
    pairs = zip(["base", *facts], [model.intercept_[0], *model.coef_[0]], strict=True)
    return {name: round(float(value), 3) for name, value in pairs}
