import math

import numpy as np
import pytest
import pywt
import torch
from hypothesis import given
from hypothesis import strategies as st

from gpuvis import GpuvisError, bases
from gpuvis.plot.bases import plot_basis

PAIRS = {
    "haar": (bases.haar_transform, bases.inverse_haar_transform, bases.haar_basis),
    "fourier": (bases.fourier_transform, bases.inverse_fourier_transform, bases.fourier_basis),
}
sizes = st.lists(st.integers(1, 13), min_size=1, max_size=2).map(tuple)


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


@pytest.mark.parametrize("name", PAIRS)
@given(sizes)
def test_transforms_are_orthonormal_at_any_size(device, name, size):
    forward, inverse, make_basis = PAIRS[name]
    x, dims = noise(3, *size).to(device), len(size)
    with torch.device("meta"):
        coefficients = forward(x, dims)
        back = inverse(coefficients, dims)
    torch.testing.assert_close(back, x)
    torch.testing.assert_close(coefficients.square().sum(), x.square().sum())  # Parseval
    basis = make_basis(size, torch.float64)
    torch.testing.assert_close(basis @ basis.T, torch.eye(math.prod(size)).double())
    torch.testing.assert_close(bases.decompose(x.flatten(1), basis), coefficients.flatten(1))
    constant = forward(torch.ones(size), dims).flatten()
    assert constant[0] == pytest.approx(math.sqrt(math.prod(size)))
    assert constant[1:].square().sum() < 1e-9


@pytest.mark.parametrize("levels", [1, 3])
def test_haar_agrees_with_pywavelets(levels):
    x = noise(2, 24, 40)
    expected = np.concatenate(pywt.wavedec(x.numpy(), "haar", level=levels), -1)
    np.testing.assert_allclose(bases.haar_transform(x, levels=levels), expected, atol=1e-12)
    expected = pywt.coeffs_to_array(pywt.wavedec2(x[0].numpy(), "haar", level=levels))[0]
    found = bases.haar_transform(x, 2, levels)
    np.testing.assert_allclose(found[0], expected, atol=1e-12)
    torch.testing.assert_close(bases.inverse_haar_transform(found, 2, levels), x)


def test_fourier_basis_holds_cosines_and_sines():
    phase = 2 * math.pi * torch.arange(9) / 9
    expected = torch.stack([phase.cos(), phase.sin(), (2 * phase).cos()]) * math.sqrt(2 / 9)
    torch.testing.assert_close(bases.fourier_basis(9)[1:4], expected)


def test_any_basis_decomposes_and_reconstructs(device):
    basis, coefficients = noise(4, 6).to(device), noise(5, 2, 4).to(device)
    x = bases.reconstruct(coefficients, basis)
    torch.testing.assert_close(bases.decompose(x, basis), coefficients)


@pytest.mark.parametrize("name", PAIRS)
def test_gradients_flow_through_transforms(name):
    x = noise(5, 6).requires_grad_()
    PAIRS[name][0](x, 2).square().sum().backward()
    torch.testing.assert_close(x.grad, 2 * x)


def test_plots_show_curves_or_patches():
    assert [len(axes.lines) for axes in plot_basis(bases.haar_basis(4)).axes] == [1] * 4
    assert [len(axes.images) for axes in plot_basis(bases.haar_basis((2, 3)), (2, 3)).axes] == [
        1
    ] * 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bases.haar_transform(noise(4), 2), "dims is 2"),
        (lambda: bases.fourier_basis((480, 640)), "307,200 vectors"),
        (lambda: bases.decompose(noise(3, 4), noise(4, 5)), "basis of shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(GpuvisError, match=message):
        call()
