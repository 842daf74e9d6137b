"""FastICA: the rotation of whitened data whose components are the least Gaussian."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from gpuvis.core.device import chunks
from gpuvis.core.products import matmul
from gpuvis.core.stage import Stage
from gpuvis.core.table import Table
from gpuvis.learn.points import PointsLike, as_problems, checked_count, like_fitted
from gpuvis.learn.principal import PrincipalAxes, canonical_sign, pca, whitening_scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ITERATIONS = 200
TOLERANCE = 1e-4  # 1 - cos of the angle by which a filter may still turn
LONG = 2**13  # rows from which the passes over them take most of the time
MIN_PACE = 0.25  # share of a full step
LONG_PACE = 3.0  # the most, for `LONG` problems, whose many steps lead the same way


@dataclass(frozen=True, eq=False, repr=False)
class Unmixing(Table):
    """The independent components of B problems. Sources are `(x - mean) @ components.mT`.

    Attributes:
        mean: (B, D).
        components: (B, K, D) filters, those that explain most variance first. Rows from `rank`
            on are 0.
        mixing: (B, K, D) the pattern that each source adds to the data.
        rank: (B,) the number of components found.
        converged: (B,).
    """

    mean: Tensor
    components: Tensor
    mixing: Tensor
    rank: Tensor
    converged: Tensor


def fast_ica(
    points: Tensor,
    count: int,
    weights: Tensor | None = None,
    *,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
    seed: int = 0,
) -> Unmixing:
    """Symmetric FastICA with the log cosh contrast, for min(count, D) components.

    Every problem has the same start and stops on its own, so none depends on the others. The work
    is in float64, since the iteration magnifies the rounding that padding changes. `LONG` problems
    without weights, and so without padding, are passed over in their own type, and take
    longer steps.

    Args:
        points: (B, N, D).
        weights: (B, N) relative weights; a row of weight 0 is padding.
    """
    long = weights is None and points.shape[1] >= LONG
    dtype, top_pace = (points.dtype, LONG_PACE) if long else (torch.float64, 1)
    weights = None if weights is None else weights.double()
    axes, white = [], []
    for some in chunks(len(points), 32 * points[0].numel(), points.device):
        exact = points[some].double()
        axes.append(pca(exact, count, None if weights is None else weights[some]))
        whitening = axes[-1].components * whitening_scale(axes[-1].variance)[..., None]
        offset = matmul(whitening, axes[-1].mean[..., None])
        white.append(matmul(whitening, exact.mT).sub_(offset).to(dtype))
    principal = PrincipalAxes.cat(axes)
    present = principal.variance > 0

    generator = torch.Generator().manual_seed(seed)
    size = present.shape[1]
    start = torch.randn(size, size, generator=generator, dtype=torch.float64, device="cpu")
    start = _orthonormal(start.to(points.device) * present[:, None] * present[..., None])
    if weights is None:
        weights = start.new_ones(points.shape[:2])
    shares = (weights / weights.sum(1, keepdim=True).clamp(min=1e-300)).to(dtype)
    rotation, converged = _rotate(
        torch.cat(white), shares, start, max_iterations, tolerance, top_pace
    )

    mixing = matmul(rotation * principal.variance.sqrt()[:, None], principal.components)
    scaled = rotation * whitening_scale(principal.variance)[:, None]
    filters = matmul(scaled, principal.components)
    order = mixing.norm(dim=2, keepdim=True).argsort(dim=1, descending=True, stable=True)
    sign = canonical_sign(filters)
    filters, mixing = ((m * sign).take_along_dim(order, 1) for m in (filters, mixing))
    mean, filters, mixing = (m.to(points.dtype) for m in (principal.mean, filters, mixing))
    return Unmixing(mean, filters, mixing, present.sum(1), converged)


def _orthonormal(rows: Tensor) -> Tensor:
    """The orthonormal rows nearest to (B, K, K) rows, (W W')^-1/2 W. Rows of zeros stay."""
    values, vectors = torch.linalg.eigh(matmul(rows, rows.mT))
    scale = whitening_scale(values * (values > 1e-14 * values[:, -1:]))
    return matmul(matmul(vectors * scale[:, None], vectors.mT), rows)


def _rotate(
    white: Tensor,
    shares: Tensor,
    start: Tensor,
    max_iterations: int,
    tolerance: float,
    top_pace: float,
) -> tuple[Tensor, Tensor]:
    """Iterates w <- E[z g(w z)] - E[g'(w z)] w, with g = tanh.

    Args:
        white: (B, K, N) whitened points z.
        shares: (B, N) weights that sum to 1.
        start: (B, K, K) orthonormal rows w.
        top_pace: the most that a step is lengthened.

    Returns:
        (B, K, K) rotations, and (B,) whether each has settled.
    """
    result, rotation = start.clone(), start
    active = torch.arange(len(white), device=white.device)
    weighted, shares = white * shares[:, None], shares[..., None]
    last_step, pace = torch.zeros_like(start), torch.ones_like(start[:, :1, :1])
    for _ in range(max_iterations):
        # tanh(u) = 2 sigmoid(2u) - 1, which a CPU computes 7 times as fast. The 1 drops out
        # because z has mean 0, and the factor 2 because the rows are normalized.
        response = matmul((2 * rotation).to(white.dtype), white).sigmoid_()
        pull = matmul(response, weighted.mT)
        slope = matmul(response.addcmul_(response, response, value=-1), shares)
        turned = _orthonormal(pull - 2 * slope * rotation)
        step = turned * (turned * rotation).sum(2, keepdim=True).sign() - rotation
        # Full steps can jump between two states for ever, so the pace drops when a step turns back.
        back = (step * last_step).sum((1, 2), keepdim=True) < 0
        pace = torch.where(back, pace / 2, pace * 1.5).clamp_(MIN_PACE, top_pace)
        result[active] = rotation = _orthonormal(rotation + pace * step)
        last_step = step
        moving = (step.square().sum(2).amax(1) >= 2 * tolerance).nonzero()[:, 0]
        if len(moving) < len(active):
            state = (active, rotation, white, weighted, shares, last_step, pace)
            active, rotation, white, weighted, shares, last_step, pace = (
                t.index_select(0, moving) for t in state
            )
        if not len(active):
            break
    settled = torch.ones(len(result), dtype=torch.bool, device=result.device)
    return result, settled.index_fill_(0, active, False)


class FastICA(Stage):
    """Unmixes rows into independent sources of unit variance.

    Args:
        n_components: K. Data of a lower rank gives fewer components; in a batch of problems,
            the missing ones are rows of 0.
        max_iterations: after these, `converged` is False.
        tolerance: 1 - cos of the angle by which a filter may still turn in the last iteration.
        seed: of the starting rotation.

    Attributes:
        mean: (D,). After a fit to B problems, every attribute starts with that dimension.
        components: (K, D) filters, those that explain most variance first.
        mixing: (K, D) the pattern that each source adds to the data.
        rank: () the number of components found.
        converged: () bool.
    """

    mean: Tensor
    components: Tensor
    mixing: Tensor
    rank: Tensor
    converged: Tensor

    def __init__(
        self,
        n_components: int,
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float = TOLERANCE,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.n_components = checked_count("n_components", n_components)
        self.max_iterations = checked_count("max_iterations", max_iterations)
        self.tolerance = tolerance
        self.seed = checked_count("seed", seed, 0)
        self.register_fitted("mean", "components", "mixing", "rank", "converged")

    def fit(self, x: PointsLike, weights: PointsLike | None = None) -> Self:
        """Learns from (N, D) rows or (B, N, D) problems, with a weight per row (0 for padding)."""
        points, weights, form = as_problems(x, weights, self.device)
        found = fast_ica(
            points,
            self.n_components,
            weights,
            max_iterations=self.max_iterations,
            tolerance=self.tolerance,
            seed=self.seed,
        )
        for name, column in found.columns().items():
            setattr(self, name, column[form])
        if form == 0:
            self.components, self.mixing = self.components[: self.rank], self.mixing[: self.rank]
        return self

    def transform(self, x: PointsLike) -> Tensor:
        """(..., N, D) rows as (..., N, K) sources."""
        self.require_fitted()
        offsets = like_fitted(x, self.components) - self.mean[..., None, :]
        return matmul(offsets, self.components.mT)

    forward = transform

    def inverse_transform(self, sources: PointsLike) -> Tensor:
        """The (..., N, D) rows that (..., N, K) sources mix to."""
        self.require_fitted()
        offsets = matmul(like_fitted(sources, self.mixing, -2), self.mixing)
        return offsets + self.mean[..., None, :]

    def plot(self, shape: tuple[int, ...] | None = None) -> "Figure":
        """The filters as patches of `shape`, (h, w) or (C, h, w); square and grey by default."""
        from gpuvis.plot.learn import plot_filters

        self.require_fitted()
        return plot_filters(self.components, shape)
