import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA as Oracle

import gpuvis as gv
from gpuvis.learn import PCA


def noise(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def stretched(seed, rows, width):
    turn = torch.linalg.qr(noise(seed, width, width)).Q
    return noise(seed + 1, rows, width) * 0.7 ** torch.arange(width).clamp(max=12) @ turn


@pytest.mark.parametrize("offset", [0, 0.3, 50])
@pytest.mark.parametrize(
    "shape", [(300, 10), (40_000, 64), (30, 400)], ids=["small", "tall", "wide"]
)
def test_agrees_with_scikit_learn(device, shape, offset):
    x = stretched(0, *shape) + offset
    ours = PCA(5, whiten=True).to(device).fit(x)
    theirs = Oracle(5, whiten=True, svd_solver="full").fit(x.double().numpy())
    np.testing.assert_allclose(ours.components.cpu(), theirs.components_, atol=1e-4)
    np.testing.assert_allclose(ours.explained_variance.cpu(), theirs.explained_variance_, rtol=1e-4)
    ratio = theirs.explained_variance_ratio_
    np.testing.assert_allclose(ours.explained_variance_ratio.cpu(), ratio, rtol=1e-4)
    projected = theirs.transform(x[:20].double().numpy())
    np.testing.assert_allclose(ours(x[:20]).cpu(), projected, atol=2e-3)
    back = theirs.inverse_transform(projected)
    np.testing.assert_allclose(ours.inverse_transform(projected).cpu(), back, atol=1e-3)


def test_a_large_offset_keeps_the_variance(device):
    variance = PCA(3).to(device).fit(noise(0, 20_000, 3) + 10_000).explained_variance
    np.testing.assert_allclose(variance.cpu(), 1, atol=0.05)


def test_columns_of_very_different_scales_keep_their_variance(device):
    x = noise(0, 5000, 3) * torch.tensor([1e3, 1, 1e-2])
    variance = PCA(3).to(device).fit(x).explained_variance
    np.testing.assert_allclose(variance.cpu(), [1e6, 1, 1e-4], rtol=0.1)


@given(st.integers(1, 12), st.sampled_from([1, 2, 7, 300]), st.booleans())
def test_all_components_are_orthonormal_and_reconstruct_exactly(rows, width, whiten):
    x, count = noise(rows, rows, width) + 3, min(width, 14)
    model = PCA(count, whiten).fit(x)
    torch.testing.assert_close(model.components @ model.components.T, torch.eye(count))
    torch.testing.assert_close(model.inverse_transform(model(x)), x, atol=1e-2, rtol=0)
    assert (model.explained_variance > 0).sum() == min(rows - 1, width)


def test_whitening_beyond_the_rank_gives_zeros(device):
    x = noise(0, 50_000, 2) @ noise(1, 2, 48) + 1
    white = PCA(4, whiten=True).to(device).fit(x)(x)
    np.testing.assert_allclose(white.var(0).cpu(), [1, 1, 0, 0], atol=1e-3)


def test_a_stream_of_chunks_gives_the_same_fit(device):
    x = stretched(0, 1000, 8) + torch.linspace(100, 103, 1000)[:, None]
    whole = PCA(4).to(device).fit(x)
    streamed = PCA(4).to(device).fit_stream(part.numpy() for part in x.split([1, 0, 700, 299]))
    torch.testing.assert_close(streamed.state_dict(), whole.state_dict(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("width", [6, 300])
def test_padded_problems_are_fitted_as_if_alone(device, width):
    x, sizes = noise(0, 3, 50, width).double(), [50, 20, 9]
    weights = torch.arange(50) < torch.tensor(sizes)[:, None]
    together = PCA(3).to(device).fit(x.where(weights[..., None], 1e4), weights)
    for index, size in enumerate(sizes):
        alone = PCA(3).to(device).fit(x[index, :size])
        torch.testing.assert_close(together(x)[index], alone(x[index]))
        torch.testing.assert_close(together.explained_variance[index], alone.explained_variance)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PCA(5).fit(noise(0, 9, 3)), "5 components for rows of 3"),
        (lambda: PCA(1).fit(noise(0, 0, 3)), "at least one row"),
        (lambda: PCA(1).fit(noise(0, 9, 3).log()), "NaN"),
        (lambda: PCA(1).fit(noise(0, 9, 300).log()), "NaN"),
        (lambda: PCA(1).fit(np.array([["a"]])), "real numbers"),
        (lambda: PCA(1).fit_stream([]), "no rows"),
        (lambda: PCA(1).fit_stream([noise(0, 9, 3), noise(0, 9, 4)]), "chunks differ"),
        (lambda: PCA(1).fit_stream([noise(0, 2, 100_000)]), "100,000 x 100,000"),
        (lambda: PCA(1)(noise(0, 9, 3)), "not fitted"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(gv.GpuvisError, match=message):
        call()


def test_a_long_sum_of_rows_adds_no_rank(device):
    x = noise(0, 500_000, 16)
    variance = PCA(16).to(device).fit(x - x.mean(1, keepdim=True)).explained_variance
    assert variance.count_nonzero() == 15
