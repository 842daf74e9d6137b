"""Decomposition in a basis, and the Fourier basis."""

import math

import torch
from torch import Tensor

from gpuvis.core.device import at_float32
from gpuvis.errors import GpuvisError
from gpuvis.learn.points import PointsLike, as_real, as_tensor, checked_count

MAX_BASIS = 2**14  # vectors of an explicit basis, which then takes 1 GiB
ORTHONORMAL = 1e-5  # how far the inner products of such a basis may be from 0 and 1


@at_float32
def decompose(x: PointsLike, basis: PointsLike) -> Tensor:
    """The (..., K) coefficients of (..., D) vectors in a basis of (K, D) rows.

    In an orthonormal basis they are inner products. In any other they solve the linear system,
    by least squares where the rows span only a subspace.
    """
    x, basis = _with_basis(x, basis, 1)
    error = basis @ basis.mT - torch.eye(len(basis), device=basis.device)
    if error.abs().amax() < ORTHONORMAL:
        return x @ basis.mT
    return (x.double() @ torch.linalg.pinv(basis.double())).to(x.dtype)


@at_float32
def reconstruct(coefficients: PointsLike, basis: PointsLike) -> Tensor:
    """The (..., D) vectors that (..., K) coefficients of (K, D) rows add up to."""
    coefficients, basis = _with_basis(coefficients, basis, 0)
    return coefficients @ basis


def _with_basis(values: PointsLike, basis: PointsLike, dim: int) -> tuple[Tensor, Tensor]:
    values = as_signals(values, 1)
    basis = as_tensor(basis, values.device).to(values.dtype)
    if basis.ndim != 2 or not basis.numel() or values.shape[-1] != basis.shape[dim]:
        raise GpuvisError(
            f"values of shape {tuple(values.shape)} for a basis of shape {tuple(basis.shape)}; "
            "the basis has (K, D) rows, vectors have D values and coefficients K"
        )
    return values, basis


def as_signals(x: PointsLike, dims: int) -> Tensor:
    """Signals in the last `dims` dimensions of `x`, as floats."""
    signals = as_tensor(x)
    if dims not in (1, 2) or signals.ndim < dims or 0 in signals.shape[-dims:]:
        raise GpuvisError(
            f"dims is {dims} for the shape {tuple(signals.shape)}; "
            "use 1 for (..., N) signals or 2 for (..., H, W) images"
        )
    if signals.is_complex():
        raise GpuvisError("the values are complex; transform their real and imaginary parts")
    return as_real(signals)


def unit_signals(size: int | tuple[int, int]) -> Tensor:
    """All D signals of this length or (h, w) size that have a single 1, in float64."""
    shape = [checked_count("size", side) for side in (size if isinstance(size, tuple) else [size])]
    if (count := math.prod(shape)) > MAX_BASIS:
        raise GpuvisError(
            f"a basis of {count:,} vectors, more than {MAX_BASIS:,}; use the transform instead"
        )
    return torch.eye(count, dtype=torch.float64).view(count, *shape)


def fourier_transform(x: PointsLike, dims: int = 1) -> Tensor:
    """The coefficients of (..., N) signals or (..., H, W) images in `fourier_basis`, by FFT."""
    values = as_signals(x, dims)
    for _ in range(dims):
        spectrum = torch.fft.rfft(values, norm="ortho")
        # Slot 1 is the sine of frequency 0, which does not exist.
        waves = torch.view_as_real(spectrum).flatten(-2)[..., 1 : values.shape[-1] + 1]
        values = waves * _wave_scale(values)
        values[..., 0] = spectrum[..., 0].real
        values = values.transpose(-1, -dims)
    return values


def inverse_fourier_transform(coefficients: PointsLike, dims: int = 1) -> Tensor:
    """The signals or images that `fourier_transform` was given."""
    values = as_signals(coefficients, dims)
    for _ in range(dims):
        length = values.shape[-1]
        waves = torch.nn.functional.pad(values / _wave_scale(values), (1, 1 - length % 2))
        waves[..., 0], waves[..., 1] = values[..., 0], 0
        spectrum = torch.complex(waves[..., 0::2], waves[..., 1::2])
        values = torch.fft.irfft(spectrum, length, norm="ortho").transpose(-1, -dims)
    return values


def _wave_scale(values: Tensor) -> Tensor:
    """(N,) factors from the FFT's real and imaginary parts to cosines and sines of length 1."""
    scale = values.new_full(values.shape[-1:], math.sqrt(2))
    scale[2::2] *= -1
    if len(scale) % 2 == 0:  # the highest frequency has no sine to share its energy with
        scale[-1] = 1
    return scale


def fourier_basis(size: int | tuple[int, int], dtype: torch.dtype = torch.float32) -> Tensor:
    """(D, D) orthonormal rows: the constant, then the cosine and sine of each frequency.

    For an (h, w) size they are the flattened products of such waves along y and x.
    """
    units = unit_signals(size)
    return inverse_fourier_transform(units, units.ndim - 1).flatten(1).to(dtype)
