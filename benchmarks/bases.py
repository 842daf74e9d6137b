"""Haar features, transforms and integral images. Their cost does not depend on content."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

import gpuvis as gv
from benchmarks.harness import Row, Setup, Side, case, threaded
from gpuvis import bases


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def haar_row(setup: Setup, windows: np.ndarray) -> Row:
    from skimage.feature import haar_like_feature
    from skimage.transform import integral_image

    count, side = windows.shape[:2]
    stage, batch = gv.HaarFeatures(side).to(setup.device), torch.from_numpy(windows)[:, None]

    def with_skimage(window: np.ndarray) -> np.ndarray:
        return haar_like_feature(integral_image(window), 0, 0, side, side)

    def features(values: torch.Tensor) -> str:
        return f"{len(values[0]):,} features"

    return Row(
        f"`HaarFeatures`, {count} x {side} x {side}",
        Side(lambda: stage(batch), quality=features),
        Side(lambda: threaded(with_skimage, windows), "scikit-image", features),
    )


@case
def haar_features(setup: Setup) -> Iterator[Row]:
    for count in (1, 16):
        yield haar_row(setup, noise(count, 24, 24))
    for side in (8, 128):
        features = [("four", n % 4, n // 4, side, side) for n in range(16)]
        stage, image = gv.HaarFeatures(132, features=features).to(setup.device), noise(768, 1024)
        title = f"`HaarFeatures.maps`, 16 features of {side} x {side} in 1024 x 768"
        yield Row(title, Side(partial(stage.maps, image)))


def wavelet_row(setup: Setup, images: np.ndarray) -> Row:
    import pywt

    batch = torch.from_numpy(images).to(setup.device)

    def energy(coefficients: list[np.ndarray] | torch.Tensor) -> str:
        kept = sum(float((one * one).sum()) for one in coefficients) / np.square(images).sum()
        return f"{kept:.2%} of the energy"

    return Row(
        "`haar_transform`, {} x {} x {}".format(*images.shape),
        Side(lambda: bases.haar_transform(batch, dims=2), quality=energy),
        Side(
            lambda: threaded(lambda one: pywt.wavedec2(one, "haar"), images),
            "PyWavelets",
            lambda found: energy([pywt.coeffs_to_array(one)[0] for one in found]),
        ),
    )


@case
def haar_transform(setup: Setup) -> Iterator[Row]:
    for shape in ((1, 256, 256), (16, 1024, 1024)):
        yield wavelet_row(setup, noise(*shape).astype(np.float32))


def fourier_row(setup: Setup, images: np.ndarray) -> Row:
    """The peer's result is complex, and has not been arranged as real coefficients."""
    from scipy import fft

    batch = torch.from_numpy(images).to(setup.device)
    return Row(
        "`fourier_transform`, {} x {} x {}".format(*images.shape),
        Side(lambda: bases.fourier_transform(batch, dims=2)),
        Side(lambda: fft.rfft2(images, norm="ortho", workers=torch.get_num_threads()), "SciPy"),
    )


@case
def fourier(setup: Setup) -> Iterator[Row]:
    for shape in ((1, 256, 256), (16, 1024, 1024)):
        yield fourier_row(setup, noise(*shape).astype(np.float32))
    patches = noise(100_000, 81).astype(np.float32)
    rows = torch.from_numpy(patches).to(setup.device)
    basis = bases.fourier_basis((9, 9)).to(setup.device)
    array = basis.numpy(force=True)
    yield Row(
        "`decompose`, 100,000 patches in `fourier_basis((9, 9))`",
        Side(lambda: bases.decompose(rows, basis)),
        Side(lambda: patches @ array.T, "NumPy"),
    )


@case
def integral_image(setup: Setup) -> Iterator[Row]:
    import cv2

    images = noise(16, 768, 1024)
    batch = torch.from_numpy(images).to(setup.device)

    def exact(sums: torch.Tensor) -> str:
        return "exact" if sums[0][-1, -1] == images[0].sum().item() else "rounded"

    yield Row(
        "`integral_image`, 16 x 1024 x 768",
        Side(lambda: bases.integral_image(batch), quality=exact),
        Side(lambda: threaded(partial(cv2.integral, sdepth=cv2.CV_64F), images), "OpenCV", exact),
    )
