"""Orthonormal bases, Fourier and Haar transforms, integral images and Haar features."""

from gpuvis.bases.haar_features import HaarFeatures
from gpuvis.bases.integral import integral_image, rectangle_sums
from gpuvis.bases.orthonormal import (
    decompose,
    fourier_basis,
    fourier_transform,
    inverse_fourier_transform,
    reconstruct,
)
from gpuvis.bases.wavelet import haar_basis, haar_transform, inverse_haar_transform

__all__ = [
    "HaarFeatures",
    "decompose",
    "fourier_basis",
    "fourier_transform",
    "haar_basis",
    "haar_transform",
    "integral_image",
    "inverse_fourier_transform",
    "inverse_haar_transform",
    "reconstruct",
    "rectangle_sums",
]
