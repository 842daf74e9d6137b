"""k-means, PCA and FastICA, on patches of real photographs. Inertia is the mean over the rows."""

import warnings
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image

import gpuvis as gv
from benchmarks.harness import Row, Setup, Side, case


def patches(setup: Setup, count: int, height: int, width: int) -> np.ndarray:
    """(count, height * width) random grey patches without their means, picture by picture."""
    paths, random = sorted(setup.data.glob("photos/*/*.jpg")), np.random.default_rng(0)
    found = np.empty((count, height * width), np.float32)
    for path, rows in zip(paths, np.array_split(found, len(paths)), strict=True):
        grey = np.array(Image.open(path).convert("L"))
        windows = np.lib.stride_tricks.sliding_window_view(grey, (height, width))
        y, x = (random.integers(size, size=len(rows)) for size in windows.shape[:2])
        rows[:] = windows[y, x].reshape(rows.shape)
        rows -= rows.mean(1, keepdims=True)
    return found


def kmeans_row(setup: Setup, x: np.ndarray, clusters: int) -> Row:
    from sklearn.metrics import pairwise_distances_argmin_min

    points = torch.from_numpy(x).to(setup.device)

    def with_faiss() -> np.ndarray:
        import faiss

        model = faiss.Kmeans(x.shape[1], clusters, niter=12, max_points_per_centroid=len(x))
        model.train(x)
        return np.asarray(model.centroids)

    def inertia(centers: np.ndarray) -> str:
        distances = pairwise_distances_argmin_min(x, centers)[1]
        return f"inertia {np.square(distances).mean(dtype=np.float64):,.0f}"

    return Row(
        f"`KMeans({clusters})`, {len(x):,} x {x.shape[1]}",
        Side(
            lambda: gv.KMeans(clusters).to(setup.device).fit(points).centers.numpy(force=True),
            quality=inertia,
        ),
        Side(with_faiss, "faiss (12 iterations)", inertia),
    )


@case
def kmeans(setup: Setup) -> Iterator[Row]:
    from sklearn.cluster import KMeans

    for count in (10_000, 100_000, 1_000_000):
        yield kmeans_row(setup, patches(setup, count, 8, 16), 256)

    def inertia(total: float) -> str:
        return f"inertia {total / (256 * 256):,.0f}"

    x = patches(setup, 256 * 256, 5, 5).reshape(256, 256, -1)
    points = torch.from_numpy(x).to(setup.device)
    yield Row(
        "`KMeans(8)`, 256 problems of 256 x 25",
        Side(lambda: gv.KMeans(8).to(setup.device).fit(points).inertia.sum(), quality=inertia),
        Side(
            lambda: sum(KMeans(8, random_state=0).fit(one).inertia_ for one in x),
            "scikit-learn",
            inertia,
        ),
    )


def pca_row(setup: Setup, x: np.ndarray) -> Row:
    from sklearn.decomposition import PCA

    points = torch.from_numpy(x).to(setup.device)

    def explained(ratios: np.ndarray | torch.Tensor) -> str:
        return f"{ratios.sum():.2%} explained"

    return Row(
        f"`PCA(16)`, {len(x):,} x {x.shape[1]:,}",
        Side(
            lambda: gv.PCA(16).to(setup.device).fit(points).explained_variance_ratio,
            quality=explained,
        ),
        Side(lambda: PCA(16).fit(x).explained_variance_ratio_, "scikit-learn", explained),
    )


@case
def pca(setup: Setup) -> Iterator[Row]:
    for shape in ((2_000, 8, 8), (100_000, 8, 16), (1_000_000, 8, 16), (400, 64, 64)):
        yield pca_row(setup, patches(setup, *shape))


def ica_row(setup: Setup, x: np.ndarray, count: int) -> Row:
    from sklearn.decomposition import FastICA

    points = torch.from_numpy(x).to(setup.device)

    def with_sklearn() -> torch.Tensor:
        model = FastICA(count, whiten_solver="eigh", random_state=0)
        with warnings.catch_warnings(action="ignore"):
            return torch.tensor([model.fit(one).n_iter_ < model.max_iter for one in x])

    def converged(flags: torch.Tensor) -> str:
        return f"{flags.sum()} converged"

    size = f"{x.shape[1]:,} x {x.shape[2]}"
    return Row(
        f"`FastICA({count})`, {f'{len(x)} problems of ' * (len(x) > 1)}{size}",
        Side(lambda: gv.FastICA(count).to(setup.device).fit(points).converged, quality=converged),
        Side(with_sklearn, "scikit-learn", converged),
    )


@case
def ica(setup: Setup) -> Iterator[Row]:
    yield ica_row(setup, patches(setup, 256 * 256, 5, 5).reshape(256, 256, -1), 5)
    yield ica_row(setup, patches(setup, 50_000, 8, 8)[None], 16)
