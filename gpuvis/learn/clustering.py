"""k-means: a k-means++ start, running means on large problems, then Lloyd's iteration."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from gpuvis.core.device import at_float32, chunks
from gpuvis.core.stage import Stage
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError
from gpuvis.learn.distances import Metric, checked_metric, comparable, highest, normalized, ssd
from gpuvis.learn.neighbours import closeness, nearest
from gpuvis.learn.points import (
    PointsLike,
    as_problems,
    checked_count,
    flat_index,
    like_fitted,
    require_finite,
    take_rows,
)
from gpuvis.learn.seeding import seed_centers

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ITERATIONS = 300
LARGE = 4096  # rows; a larger problem starts with running means and stops earlier
SMALL_TOLERANCE, LARGE_TOLERANCE = 1e-6, 1e-3  # share of the inertia that a step must save
DRAW_PER_CENTER, MIN_DRAW = 8, 2048  # rows for one step of the running means
PASSES = 1.5  # of the running means over the rows
MIN_STEPS, MAX_STEPS = 12, 512  # that those passes take
MEMORY = 0.2  # share of the rows drawn so far that the running means remember
SPLITS, SPLIT_UNTIL = 10, 0.6  # times, at most, that clusters are split in this share of the steps
SPLIT_STEPS = 4  # at least, from one split to the next
SPLIT_GAIN = 0.1  # share of a cluster's inertia that splitting it is expected to save


@dataclass(frozen=True, eq=False, repr=False)
class Clustering(Table):
    """The clusters of B problems.

    Attributes:
        centers: (B, K, D).
        labels: (B, N) the nearest of these centres to each row.
        inertia: (B,) the weighted sum of all rows' squared distances to their centres.
    """

    centers: Tensor
    labels: Tensor
    inertia: Tensor


def _assign(points: Tensor, weights: Tensor, centers: Tensor) -> tuple[Tensor, ...]:
    """One pass over (B, N, D) points.

    Returns:
        The (B, N) labels and weighted squared distances, and of each cluster the (B, K, D)
        weighted sum of x - c and the (B, K, 1) weight. Sums of differences lose no precision
        however far the data lies from 0.
    """
    pull = centers.new_zeros(centers.shape)
    labels, distances = torch.empty_like(weights, dtype=torch.int64), torch.empty_like(weights)
    for rows, scores in closeness(points, centers):
        label = highest(scores)[1]
        against = take_rows(centers, label).sub_(points[:, rows])
        labels[:, rows], distances[:, rows] = label, against.norm(dim=2)
        _add_rows(pull, label, against.mul_(-weights[:, rows, None]))
    mass = _add_rows(centers.new_zeros(centers.shape[:2]), labels, weights)
    return labels, distances.square_().mul_(weights), pull, mass[..., None]


def _add_rows(sums: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
    """Adds (B, N, ...) rows to the (B, K, ...) sums of their labels, in a repeatable order."""
    index = flat_index(labels, sums.shape[1])
    if sums.device.type == "cpu":
        sums.flatten(0, 1).index_add_(0, index, rows.flatten(0, 1))
    else:  # this one sorts the rows, where index_add_ would race
        sums.flatten(0, 1).index_put_((index,), rows.flatten(0, 1), accumulate=True)
    return sums


def _moved(centers: Tensor, pull: Tensor, mass: Tensor, metric: Metric) -> Tensor:
    means = centers.addcdiv(pull, mass.clamp(min=1e-30))
    return normalized(means) if metric == "zncc" else means


def _running_means(
    points: Tensor, weights: Tensor, centers: Tensor, metric: Metric, generator: torch.Generator
) -> Tensor:
    """Moves the centres after every few random rows, and forgets old assignments.

    One such pass gains as much as several of Lloyd's, which move the centres once a pass.
    """
    total = points.shape[1]
    size = min(total, max(MIN_DRAW, DRAW_PER_CENTER * centers.shape[1]))
    order = torch.randperm(total, generator=generator, device="cpu").to(points.device)
    draws = order.tensor_split(total // size)
    steps = min(max(round(PASSES * len(draws)), MIN_STEPS), MAX_STEPS)
    period = max(SPLIT_STEPS, math.ceil(SPLIT_UNTIL * steps / SPLITS))
    remembered = torch.zeros_like(centers[..., :1])
    recent_mass, recent_inertia = centers.new_zeros(2, *centers.shape[:2])
    for step in range(1, steps + 1):
        index = draws[step % len(draws)].expand(len(points), -1)
        drawn = weights.gather(1, index)
        labels, distances, pull, mass = _assign(take_rows(points, index), drawn, centers)
        remembered = mass.add(remembered, alpha=max(0, 1 - 1 / (MEMORY * step)))
        centers = _moved(centers, pull, remembered, metric)
        recent_mass += mass[..., 0]
        _add_rows(recent_inertia, labels, distances)
        if step % period == 0 and step <= SPLIT_UNTIL * steps:
            recent_mass += drawn.mean(1, keepdim=True) / 2  # no row lately does not mean none
            jitter = pull / (4 * mass.clamp(min=1e-30))
            centers, kept = _rebalanced(centers, recent_mass, recent_inertia, jitter)
            remembered *= kept
            recent_mass.zero_()
            recent_inertia.zero_()
    return centers


def _rebalanced(
    centers: Tensor, size: Tensor, inertia: Tensor, jitter: Tensor
) -> tuple[Tensor, Tensor]:
    """Takes the centres that would be missed least and splits the costliest clusters with them.

    In many dimensions, a centre that starts on an unusual row never attracts another.

    Args:
        centers: (B, K, D), with the (B, K) size and inertia of their clusters.
        jitter: (B, K, D) small steps along which the clusters vary.

    Returns:
        The new centres, and (B, K, 1) whether each is unchanged.
    """
    count = centers.shape[1]
    gaps = []
    for some in chunks(count, 4 * size.nbytes, centers.device):
        distances = ssd(centers[:, some], centers)
        distances.diagonal(some.start, 1, 2).fill_(torch.inf)
        gaps.append(distances.amin(2))
    loss, weak = (size * torch.cat(gaps, 1)).topk(count // 4, largest=False)
    gain, costly = (SPLIT_GAIN * inertia).scatter_(1, weak, -1).topk(count // 4)
    changed = torch.cat([weak, costly], 1)
    worth = (loss < gain).repeat(1, 2)[..., None]
    middle, step = take_rows(centers, costly), take_rows(jitter, costly)
    halves = torch.cat([middle + step, middle - step], 1).where(worth, take_rows(centers, changed))
    places = changed[..., None]
    kept = torch.ones_like(centers[..., :1], dtype=torch.bool).scatter_(1, places, ~worth)
    return centers.scatter(1, places.expand_as(halves), halves), kept


def _lloyd(
    points: Tensor, weights: Tensor, centers: Tensor, metric: Metric, limit: int, tolerance: float
) -> Clustering:
    """Assigns and averages in turn. Each problem stops on its own, after an assignment."""
    active = torch.arange(len(points), device=points.device)
    inertia = torch.full_like(weights[:, 0], torch.inf)
    result = Clustering(centers.clone(), torch.empty_like(weights, dtype=torch.int64), inertia)
    for _ in range(limit + 1):
        labels, distances, pull, mass = _assign(points, weights, centers)
        inertia, before = distances.sum(1), result.inertia[active]
        result.centers[active], result.labels[active] = centers, labels
        result.inertia[active] = inertia
        moved = _moved(centers, pull, mass, metric)
        gain = (mass * (moved - centers).square()).sum((1, 2))
        unsettled = gain > tolerance * inertia
        if (empty := mass[..., 0] == 0).any():
            moved = _refilled(moved, empty, points, distances)
            unsettled |= empty.any(1) & (inertia > 0)
        moving = (unsettled & (inertia < before)).nonzero()[:, 0]
        if not len(moving):
            break
        centers = moved
        if len(moving) < len(active):
            state = (active, centers, points, weights)
            active, centers, points, weights = (t.index_select(0, moving) for t in state)
    return result


def _refilled(centers: Tensor, empty: Tensor, points: Tensor, distances: Tensor) -> Tensor:
    """Puts the (B, K) empty centres on the points that lie farthest from theirs."""
    turn = (empty.cumsum(1) - 1).clamp(min=0)
    distance, farthest = (t.gather(1, turn) for t in distances.topk(centers.shape[1]))
    return torch.where((empty & (distance > 0))[..., None], take_rows(points, farthest), centers)


@at_float32
def kmeans(
    points: Tensor,
    count: int,
    weights: Tensor | None = None,
    *,
    metric: Metric = "ssd",
    channels: int = 1,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float | None = None,
    seed: int = 0,
) -> Clustering:
    """Clusters (B, N, D) points with (B, N) weights. The settings are those of `KMeans`."""
    total, width = points.shape[1:]
    if count > total:
        raise GpuvisError(
            f"{count} clusters for {total} rows; give more rows or use fewer clusters"
        )
    if weights is None:
        weights = points.new_ones(points.shape[:2])
    if tolerance is None:
        tolerance = LARGE_TOLERANCE if total > LARGE else SMALL_TOLERANCE
    parts = []
    for some in chunks(len(points), 8 * total * (count + 2 * width), points.device):
        generator = torch.Generator().manual_seed(seed)
        rows = comparable(points[some], metric, channels).contiguous()
        centers = seed_centers(rows, weights[some], count, generator)
        if total > LARGE:
            centers = _running_means(rows, weights[some], centers, metric, generator)
        parts.append(_lloyd(rows, weights[some], centers, metric, max_iterations, tolerance))
    return Clustering.cat(parts)


class KMeans(Stage):
    """Clusters rows. On image patches, the centres are templates.

    Args:
        n_clusters: K, at most the number of rows.
        metric: the block distance. "zssd" ignores a row's brightness and gives centres of mean 0;
            "zncc" ignores its contrast too and gives centres of length 1.
        channels: of a patch. "zssd" and "zncc" remove the mean of each.
        max_iterations: of Lloyd's iteration.
        tolerance: stop once moving the centres would save less than this share of the inertia.
            By default 1e-6, and 1e-3 above 4,096 rows. With 0, the centres are their rows' means.
        seed: of the start.

    Attributes:
        centers: (K, D). After a fit to B problems, every attribute starts with that dimension.
        labels: (N,) of the fitted rows.
        inertia: () the sum of their squared distances to the centres.
    """

    centers: Tensor
    labels: Tensor
    inertia: Tensor

    def __init__(
        self,
        n_clusters: int,
        metric: Metric = "ssd",
        channels: int = 1,
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.n_clusters = checked_count("n_clusters", n_clusters)
        self.metric = checked_metric(metric)
        self.channels = checked_count("channels", channels)
        self.max_iterations = checked_count("max_iterations", max_iterations)
        self.tolerance = tolerance
        self.seed = checked_count("seed", seed, 0)
        self.register_fitted("centers", "labels", "inertia")

    def fit(self, x: PointsLike, weights: PointsLike | None = None) -> Self:
        """Learns from (N, D) rows or (B, N, D) problems, with a weight per row (0 for padding)."""
        points, weights, form = as_problems(x, weights, self.device)
        found = kmeans(
            points,
            self.n_clusters,
            weights,
            metric=self.metric,
            channels=self.channels,
            max_iterations=self.max_iterations,
            tolerance=self.tolerance,
            seed=self.seed,
        )
        for name, column in found.columns().items():
            setattr(self, name, column[form])
        return self

    def predict(self, x: PointsLike) -> Tensor:
        """The (..., N) nearest centre to each of (..., N, D) rows."""
        self.require_fitted()
        points = like_fitted(x, self.centers).detach()
        require_finite(points.sum())
        rows = comparable(points, self.metric, self.channels)
        if self.centers.ndim == 2:
            return nearest(rows.flatten(0, -2)[None], self.centers[None]).view(rows.shape[:-1])
        return nearest(rows.expand(len(self.centers), -1, -1), self.centers)

    forward = predict

    def plot(self, shape: tuple[int, ...] | None = None) -> "Figure":
        """The centres as patches of `shape`, (h, w) or (C, h, w), the largest cluster first."""
        from gpuvis.plot.learn import plot_templates

        self.require_fitted()
        return plot_templates(self.centers, self.labels, shape)
