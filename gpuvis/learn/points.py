"""What the learning stages take: rows of one problem, or of a batch of problems."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuvis.errors import GpuvisError

type PointsLike = Tensor | np.ndarray | Sequence[Any]


def as_tensor(values: PointsLike, device: torch.device | None = None) -> Tensor:
    """An array or nested list as a tensor, without a copy where none is needed."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise GpuvisError(f"expected an array of real numbers, not of {array.dtype}")
        values = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    return values.to(device or values.device)


def as_real(values: Tensor) -> Tensor:
    """float64 stays as it is; every other type becomes float32."""
    return values if values.dtype == torch.float64 else values.float()


def as_points(x: PointsLike, device: torch.device) -> Tensor:
    """(N, D) or (B, N, D) rows as floats on a device."""
    points = as_tensor(x, device)
    if points.ndim not in (2, 3) or points.shape[-1] == 0 or points.is_complex():
        raise GpuvisError(
            f"points have the shape {tuple(points.shape)}; "
            "pass real (N, D) rows, or (B, N, D) for B problems"
        )
    return as_real(points)


def as_problems(
    x: PointsLike, weights: PointsLike | None, device: torch.device
) -> tuple[Tensor, Tensor | None, int | slice]:
    """Input to `fit` as (B, N, D) points and (B, N) weights.

    The third result is the index that gives a (B, ...) answer the form that the input had.
    """
    points = as_points(x, device).detach()
    if 0 in points.shape:
        raise GpuvisError(f"points have the shape {tuple(points.shape)}; give at least one row")
    if weights is not None:
        weights = as_tensor(weights, device).detach().to(points.dtype)
        if weights.shape != points.shape[:-1]:
            raise GpuvisError(
                f"weights of shape {tuple(weights.shape)} for points of shape "
                f"{tuple(points.shape)}; give one weight for each row"
            )
        if not (weights.isfinite() & (weights >= 0)).all():
            raise GpuvisError("some weights are negative or not finite; use 0 to leave a row out")
        weights = weights.reshape(-1, points.shape[-2])
    return (points, weights, slice(None)) if points.ndim == 3 else (points[None], weights, 0)


def like_fitted(x: PointsLike, fitted: Tensor, dim: int = -1) -> Tensor:
    """(N, D) or (B, N, D) rows, checked against dimension `dim` of a fitted (..., K, D) matrix."""
    points = as_points(x, fitted.device).to(fitted.dtype)
    if points.shape[-1] != fitted.shape[dim]:
        raise GpuvisError(
            f"rows have {points.shape[-1]} values; pass {fitted.shape[dim]}, as in the fit"
        )
    if points.ndim == fitted.ndim == 3 and len(points) != len(fitted):
        raise GpuvisError(f"{len(points)} problems; pass {len(fitted)}, as in the fit")
    return points


def require_finite(summary: Tensor) -> None:
    """Refuses points through a sum of their squares, which spares a pass over them."""
    if not summary.isfinite().all():
        raise GpuvisError("points hold NaN, infinite or huge values; remove or rescale those rows")


def checked_count(name: str, value: int, least: int = 1) -> int:
    """A setting that must be a whole number."""
    if not isinstance(value, Integral) or value < least:
        raise GpuvisError(f"{name} is {value!r}; use a whole number of {least} or more")
    return int(value)


def flat_index(index: Tensor, rows: int) -> Tensor:
    """(B, M) row numbers within problems of `rows` rows, as (B * M,) numbers over all problems."""
    if len(index) > 1:
        index = index + rows * torch.arange(len(index), device=index.device)[:, None]
    return index.flatten()


def take_rows(points: Tensor, index: Tensor) -> Tensor:
    """The (B, M, D) rows of (B, N, D) points that (B, M) indices name. Faster than `gather`."""
    taken = points.flatten(0, 1).index_select(0, flat_index(index, points.shape[1]))
    return taken.view(*index.shape, points.shape[2])
