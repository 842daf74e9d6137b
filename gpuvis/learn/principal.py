"""Principal component analysis: the eigenvectors of the covariance matrix."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor
from torch.nn import functional

from gpuvis.core.device import at_float32, chunk_size, chunks
from gpuvis.core.products import matmul
from gpuvis.core.stage import Stage
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError
from gpuvis.learn.points import (
    PointsLike,
    as_problems,
    checked_count,
    like_fitted,
    require_finite,
    take_rows,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WIDE = 256  # values per row; above it, fewer rows than values are compared with each other instead
MAX_SIDE = 2**14  # of the matrix whose eigenvectors are sought, which then takes 2 GiB
SAMPLE = 128  # rows from which the mean is guessed
NEAR = 0.9  # share of the mean square that the squared mean may be, for about 3 bits lost
HALVED = 64  # values per row, from which a product's mirrored quarter is worth leaving out
SUM_ROUNDING = 32  # machine epsilons by which a sum of products may be off
CUDA_ROWS = 2**13  # in one float32 sum, as on a CPU; a longer one would round by more than that
NEGLIGIBLE = 1e-8  # of the columns' variance: what earlier float32 arithmetic leaves behind


@dataclass(frozen=True, eq=False, repr=False)
class Moments(Table):
    """Of each of B problems, in float64: (B,) count, (B, D) mean and (B, D, D) scatter about it."""

    count: Tensor
    mean: Tensor
    scatter: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class PrincipalAxes(Table):
    """The principal components of B problems, in float64.

    Attributes:
        mean: (B, D).
        components: (B, K, D) orthonormal rows, each with its largest entry positive.
        variance: (B, K) along the components, falling; exactly 0 beyond the data's rank.
        total_variance: (B,) along all D axes.
    """

    mean: Tensor
    components: Tensor
    variance: Tensor
    total_variance: Tensor


def whitening_scale(variance: Tensor) -> Tensor:
    """The factors that give unit variance, and 0 where there is none."""
    return torch.where(variance > 0, variance.rsqrt(), 0)


def canonical_sign(rows: Tensor) -> Tensor:
    """(..., K, 1) signs that make the largest entry of each of (..., K, D) rows positive."""
    size = rows.abs()
    # Symmetric filters have equal entries of both signs; rounding must not choose among them.
    first = (size >= 0.999 * size.amax(-1, keepdim=True)).byte().argmax(-1, keepdim=True)
    return rows.gather(-1, first).sign()


def moments(points: Tensor, weights: Tensor | None = None) -> Moments:
    """Of (B, N, D) points, of which each counts as often as its (B, N) weight says."""
    batch, count, width = points.shape
    _require_solvable(width)
    size = min(count, chunk_size(4 * points[:, 0].nbytes, points.device))
    size = min(size, CUDA_ROWS) if points.is_cuda else size
    if weights is None:
        mass, roots = points.new_full((batch,), count, dtype=torch.float64), None
    else:
        mass, roots = weights.sum(1, dtype=torch.float64), weights.sqrt()[..., None]
    origin, half = _rough_mean(points, weights), width // 2 if width >= HALVED else 0
    total, products = mass.new_zeros(batch, 1, width), mass.new_zeros(batch, width, width)
    for some in chunks(count, 0, points.device, size):
        rows = points[:, some] if origin is None else points[:, some] - origin
        if roots is None:
            total += rows.sum(1, keepdim=True)
        else:
            total += matmul(roots[:, some].mT, rows.mul_(roots[:, some]))
        products[:, :half] += _summed_products(rows[..., :half], rows)
        products[:, half:, half:] += _summed_products(rows[..., half:], rows[..., half:])
    products[:, half:, :half] = products[:, :half, half:].mT
    rest = total / mass.clamp(min=1e-30)[:, None, None]
    mean = rest if origin is None else origin + rest
    return Moments(mass, mean[:, 0], products - total.mT * rest)


def _rough_mean(points: Tensor, weights: Tensor | None) -> Tensor | None:
    """A (B, 1, D) origin among the rows, or None where 0 will do.

    Products of values far from their origin would round the variance away.
    """
    if weights is not None:
        shares = weights / weights.sum(1, keepdim=True).clamp(min=1e-30)
        return matmul(shares[:, None], points)
    sample = points[:, :: 1 + points.shape[1] // SAMPLE]
    mean = sample.mean(1, keepdim=True)
    return None if (mean.square() <= NEAR * sample.square().mean(1, keepdim=True)).all() else mean


def _summed_products(left: Tensor, right: Tensor) -> Tensor:
    """(B, D, E) of (B, N, D) and (B, N, E) rows. Over many rows, `matmul` is slower."""
    return left.mT @ right if left.shape[1] > 1 else matmul(left.mT, right)


def _require_solvable(side: int) -> None:
    if side > MAX_SIDE:
        raise GpuvisError(
            f"PCA would need a matrix of {side:,} x {side:,} values; "
            f"use at most {MAX_SIDE:,} values per row, or fit() with at most that many rows"
        )


def merged(first: Moments, second: Moments) -> Moments:
    """The moments of two sets of rows together."""
    if first.mean.shape != second.mean.shape:
        raise GpuvisError("the chunks differ in more than their number of rows; make them alike")
    count = first.count + second.count
    step = second.mean - first.mean
    shift = step * (second.count / count.clamp(min=1e-30))[:, None]
    between = (first.count[:, None] * shift)[:, :, None] * step[:, None]
    return Moments(count, first.mean + shift, first.scatter + second.scatter + between)


def axes_of_moments(sums: Moments, count: int, dtype: torch.dtype) -> PrincipalAxes:
    """The first `count` axes. The products were summed in `dtype`."""
    require_finite(sums.scatter)
    covariance = sums.scatter / (sums.count - 1).clamp(min=1)[:, None, None]
    variance, vectors = torch.linalg.eigh(covariance)
    spread = covariance.diagonal(dim1=1, dim2=2)
    # What rounding alone adds along each eigenvector. Taken per column, it keeps a true but
    # small variance beside columns of a much larger scale.
    epsilon, exact = torch.finfo(dtype).eps, SUM_ROUNDING * torch.finfo(torch.float64).eps
    noise = (NEGLIGIBLE + SUM_ROUNDING * epsilon) * spread + (epsilon * sums.mean).square()
    floor = (noise[..., None] * vectors.square()).sum(1)
    floor += exact * variance[:, -1:] + (exact * sums.mean).square().sum(1, keepdim=True)
    variance, order = (variance * (variance > floor)).sort(descending=True, stable=True)
    components = vectors.mT.take_along_dim(order[:, :count, None], 1)
    signed = components * canonical_sign(components)
    return PrincipalAxes(sums.mean, signed, variance[:, :count], spread.sum(1))


@at_float32
def pca(points: Tensor, count: int, weights: Tensor | None = None) -> PrincipalAxes:
    """The first min(count, D) principal axes of each problem.

    Args:
        points: (B, N, D).
        weights: (B, N) relative weights; a row of weight 0 is padding.
    """
    if weights is not None:
        used = (weights > 0).sum(1, keepdim=True)
        weights = weights * (used / weights.sum(1, keepdim=True).clamp(min=1e-30))
    rows, width = points.shape[1:]
    solve = _wide_pca if width > max(WIDE, rows) else _tall_pca
    problem_bytes = points[0].nbytes + 32 * min(rows, width) * width
    parts = [
        solve(points[some], count, None if weights is None else weights[some])
        for some in chunks(len(points), 2 * problem_bytes, points.device)
    ]
    return PrincipalAxes.cat(parts)


def _tall_pca(points: Tensor, count: int, weights: Tensor | None) -> PrincipalAxes:
    return axes_of_moments(moments(points, weights), count, points.dtype)


def _wide_pca(points: Tensor, count: int, weights: Tensor | None) -> PrincipalAxes:
    """Through the (N, N) products of the rows, which have the eigenvalues of the (D, D) ones."""
    _require_solvable(points.shape[1])
    weights = torch.ones_like(points[..., 0]) if weights is None else weights
    total, origin = weights.sum(1), take_rows(points, weights.argmax(1, keepdim=True))
    rows = points - origin
    rest = matmul(weights[:, None], rows) / total.clamp(min=1e-30)[:, None, None]
    rows.sub_(rest).mul_(weights.sqrt()[..., None])
    products = Moments(
        total.double(), torch.zeros_like(weights).double(), (rows @ rows.mT).double()
    )
    dual = axes_of_moments(products, count, points.dtype)
    missing = min(count, points.shape[2]) - dual.variance.shape[1]
    directions = functional.pad(matmul(dual.components.to(rows.dtype), rows), (0, 0, 0, missing))
    components = torch.linalg.qr(directions.double().mT).Q.mT  # orthonormal beyond the rank too
    return PrincipalAxes(
        (origin.double() + rest)[:, 0],
        components * canonical_sign(components),
        functional.pad(dual.variance, (0, missing)),
        dual.total_variance,
    )


class PCA(Stage):
    """Projects rows onto the directions of their largest variance.

    Args:
        n_components: K, at most the length D of a row.
        whiten: scale the projections to unit variance. Those beyond the data's rank become 0.

    Attributes:
        mean: (D,). After a fit to B problems, every attribute starts with that dimension.
        components: (K, D) orthonormal rows, each with its largest entry positive.
        explained_variance: (K,) falling.
        explained_variance_ratio: (K,) shares of the total variance.
    """

    mean: Tensor
    components: Tensor
    explained_variance: Tensor
    explained_variance_ratio: Tensor

    def __init__(self, n_components: int, whiten: bool = False) -> None:
        super().__init__()
        self.n_components = checked_count("n_components", n_components)
        self.whiten = whiten
        self.register_fitted("mean", "components", "explained_variance", "explained_variance_ratio")

    def fit(self, x: PointsLike, weights: PointsLike | None = None) -> Self:
        """Learns from (N, D) rows or (B, N, D) problems, with a weight per row (0 for padding)."""
        points, weights, form = as_problems(x, weights, self.device)
        return self._keep(pca(points, self.n_components, weights), form, points.dtype)

    def fit_stream(self, stream: Iterable[PointsLike]) -> Self:
        """Learns from (n, D) or (B, n, D) chunks of rows, holding one chunk at a time."""
        total = None
        for chunk in stream:
            if 0 not in getattr(chunk, "shape", ()):
                points, _, form = as_problems(chunk, None, self.device)
                total = moments(points) if total is None else merged(total, moments(points))
        if total is None:
            raise GpuvisError("the stream has no rows; give at least one")
        axes = axes_of_moments(total, self.n_components, points.dtype)
        return self._keep(axes, form, points.dtype)

    def _keep(self, axes: PrincipalAxes, form: int | slice, dtype: torch.dtype) -> Self:
        if self.n_components > (width := axes.mean.shape[1]):
            raise GpuvisError(
                f"{self.n_components} components for rows of {width} values; use at most {width}"
            )
        ratio = axes.variance / axes.total_variance[:, None].clamp(min=1e-300)
        self.mean = axes.mean[form].to(dtype)
        self.components = axes.components[form].to(dtype)
        self.explained_variance = axes.variance[form].to(dtype)
        self.explained_variance_ratio = ratio[form].to(dtype)
        return self

    def transform(self, x: PointsLike) -> Tensor:
        """(..., N, D) rows as (..., N, K) coefficients."""
        self.require_fitted()
        axes = self.components
        if self.whiten:
            axes = axes * whitening_scale(self.explained_variance)[..., None]
        return matmul(like_fitted(x, axes) - self.mean[..., None, :], axes.mT)

    forward = transform

    def inverse_transform(self, coefficients: PointsLike) -> Tensor:
        """The (..., N, D) rows that (..., N, K) coefficients stand for."""
        self.require_fitted()
        axes = self.components
        if self.whiten:
            axes = axes * self.explained_variance.sqrt()[..., None]
        return matmul(like_fitted(coefficients, axes, -2), axes) + self.mean[..., None, :]

    def plot(self, shape: tuple[int, ...] | None = None) -> "Figure":
        """The components as patches of `shape`, (h, w) or (C, h, w), and their variance."""
        from gpuvis.plot.learn import plot_components

        self.require_fitted()
        return plot_components(self.components, self.explained_variance_ratio, shape)
