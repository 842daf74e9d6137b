import numpy as np
import pytest
import torch
from sklearn.decomposition import FastICA as Oracle

from gpuvis.learn import FastICA, fast_ica


def mixture(seed, rows=3000):
    random = np.random.default_rng(seed)
    time = np.linspace(0, 8, rows)
    sources = np.stack([np.sin(7 * time), np.sign(np.sin(3 * time)), random.laplace(size=rows)], 1)
    return sources, (sources @ random.normal(size=(3, 5)) + 4).astype(np.float32)


def agreement(found, truth):
    """The least correlation of a true source with its best match."""
    count = truth.shape[1]
    return np.abs(np.corrcoef(truth.T, np.asarray(found).T)[:count, count:]).max(1).min()


def patches(seed, *shape):
    values = torch.rand(*shape, generator=torch.Generator().manual_seed(seed))
    return values - values.mean(-1, keepdim=True)


@pytest.mark.parametrize("rows", [3000, 200_000])
def test_unmixes_known_sources_as_scikit_learn_does(device, rows):
    sources, x = mixture(0, rows)
    model = FastICA(3).to(device).fit(x)
    found = model(x).cpu()
    assert model.converged
    assert agreement(found, sources) > 0.99
    assert agreement(found, Oracle(3, random_state=0).fit_transform(x.astype(float))) > 0.9995
    torch.testing.assert_close(found.T.cov(), torch.eye(3), atol=1e-4, rtol=0)
    np.testing.assert_allclose(model.inverse_transform(found).cpu(), x, atol=1e-4)


def test_mean_free_patches_lose_one_component(device):
    model = FastICA(9).to(device).fit(patches(0, 400, 9))
    assert model.components.shape == (8, 9)
    assert model.components.abs().max() < 20


def test_equal_rows_have_no_component(device):
    x = patches(0, 1, 9).repeat(3, 1) + 0.1
    model = FastICA(2).to(device).fit(x)
    assert model.rank == 0
    assert model(x).shape == (3, 0)


def test_says_when_it_has_not_converged():
    assert not FastICA(3, max_iterations=1).fit(mixture(0)[1]).converged


def test_a_problem_does_not_depend_on_batch_or_padding(device):
    x, sizes = patches(1, 5, 120, 25).to(device) ** 3, [120, 64, 30, 3, 0]
    weights = (torch.arange(120) < torch.tensor(sizes)[:, None]).float().to(device)
    together = fast_ica(x, 5, weights)
    assert together.rank.tolist() == [5, 5, 5, 2, 0]
    assert not together.components[3, 2:].any()
    assert not together.components[4].any()
    for index, size in enumerate(sizes[:-1]):
        alone = fast_ica(x[index : index + 1, :size], 5)
        torch.testing.assert_close(
            alone.components[0], together.components[index], atol=1e-3, rtol=0
        )
