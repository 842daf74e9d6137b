"""Basis functions and Haar features as patches."""

from collections.abc import Sequence

import torch
from matplotlib.figure import Figure
from torch import Tensor

from gpuvis.bases.haar_features import KINDS, Feature
from gpuvis.plot.learn import MAX_PATCHES, plot_filters


def plot_basis(basis: Tensor, shape: tuple[int, int] | None = None) -> Figure:
    """The first 64 of (K, D) basis vectors: as patches of (h, w) `shape`, otherwise as curves."""
    return plot_filters(basis, shape or basis.shape[1:])


def plot_haar_features(features: Sequence[Feature], window: tuple[int, int]) -> Figure:
    """The white and black cells of the first 64 features in their (h, w) window."""
    features = features[:MAX_PATCHES]
    filters = torch.zeros(len(features), *window)
    for patch, (kind, x, y, width, height) in zip(filters, features, strict=True):
        rows, columns = KINDS[kind]
        cell = (
            torch.arange(height)[:, None] * rows // height + torch.arange(width) * columns // width
        )
        patch[y : y + height, x : x + width] = cell % 2 * 2 - 1
    return plot_filters(filters.flatten(1), window, [feature[0] for feature in features])
