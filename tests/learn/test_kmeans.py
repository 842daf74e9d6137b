import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans as Oracle
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import gpuvis as gv
from gpuvis.learn import KMeans
from gpuvis.learn.distances import correlation, zero_mean_ssd


def noise(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def assert_consistent(model, x):
    """Labels and inertia refer to the final centres and to all points."""
    distances = torch.cdist(x.double(), model.centers.double().cpu()).square()
    own = distances.gather(1, model.labels.cpu()[:, None])[:, 0]
    torch.testing.assert_close(own, distances.amin(1), rtol=1e-4, atol=1e-5)
    assert float(model.inertia) == pytest.approx(float(own.sum()), rel=1e-4, abs=1e-5)


@pytest.mark.parametrize(("rows", "count", "width"), [(600, 5, 8), (4000, 40, 2), (12000, 70, 16)])
def test_inertia_is_as_low_as_scikit_learns(device, rows, count, width):
    ours = theirs = 0
    for seed in range(3):
        x = make_blobs(rows, width, centers=count, random_state=seed)[0].astype(np.float32)
        model = KMeans(count).to(device).fit(x)
        assert_consistent(model, torch.from_numpy(x))
        assert model.predict(x).equal(model.labels)
        ours += float(model.inertia)
        theirs += Oracle(count, random_state=0).fit(x).inertia_
    assert ours <= 1.03 * theirs


def test_result_is_a_fixed_point_of_scikit_learn(device):
    x = noise(0, 500, 3).double()
    model = KMeans(7, tolerance=0).to(device).fit(x)
    oracle = Oracle(7, init=model.centers.cpu().numpy(), n_init=1).fit(x.numpy())
    np.testing.assert_allclose(model.centers.cpu(), oracle.cluster_centers_, atol=1e-9)


def test_centres_do_not_stay_on_unusual_rows(device):
    x = noise(0, 12000, 48) * (noise(1, 12000, 1) / 2).exp()
    model = KMeans(64).to(device).fit(x)
    assert model.inertia <= 1.01 * Oracle(64, random_state=0, max_iter=20).fit(x.numpy()).inertia_


def test_a_small_distant_cluster_is_found(device):
    x = noise(0, 60000, 4)
    x[[17, 30000, 59000]] += 500
    assert KMeans(8).to(device).fit(x).labels.bincount().min() == 3


def test_an_offset_changes_nothing(device):
    x, truth = make_blobs(900, 6, centers=6, random_state=1)
    model = KMeans(6).to(device).fit((x + 10_000).astype(np.float32))
    assert adjusted_rand_score(truth, model.labels.cpu()) == 1


@pytest.mark.parametrize("rows", [80, 5000])
def test_a_problem_does_not_depend_on_its_batch(device, rows):
    x = noise(0, 3, rows, 4).double()
    together = KMeans(8).to(device).fit(x)
    assert together.predict(x).equal(together.labels)
    for index, problem in enumerate(x):
        torch.testing.assert_close(
            KMeans(8).to(device).fit(problem).centers, together.centers[index]
        )


def test_weights_count_rows_and_leave_padding_out(device):
    x, weights = noise(0, 60, 2).double(), torch.arange(60) % 3
    x[weights == 0] = 1000
    model = KMeans(4, tolerance=0).to(device).fit(x, weights)
    start = model.centers.cpu().numpy()
    oracle = Oracle(4, init=start, n_init=1).fit(x.repeat_interleave(weights, 0).numpy())
    np.testing.assert_allclose(start, oracle.cluster_centers_, atol=1e-9)
    assert float(model.inertia) == pytest.approx(oracle.inertia_)


@pytest.mark.parametrize("metric", ["zssd", "zncc"])
def test_patches_cluster_into_templates_under_a_block_distance(device, metric):
    patterns, truth = noise(0, 4, 25), torch.arange(400) % 4
    gain = noise(1, 400, 1).exp() if metric == "zncc" else 1
    x = gain * (patterns[truth] + noise(2, 400, 25) / 10) + 20 * noise(3, 400, 1)
    model = KMeans(4, metric).to(device).fit(x)
    assert adjusted_rand_score(truth, model.labels.cpu()) == 1
    centers = model.centers.cpu()
    assert correlation(patterns, centers).amax(1).min() > 0.99
    other = noise(4, 50, 25)
    merit = correlation(other, centers) if metric == "zncc" else -zero_mean_ssd(other, centers)
    assert model(other).cpu().equal(merit.argmax(1))


@pytest.mark.parametrize("rows", [10, 6000])
def test_fewer_distinct_rows_than_clusters(device, rows):
    x = torch.tensor([[0.1, 1], [2, 2]]).repeat(rows // 2, 1)
    model = KMeans(5).to(device).fit(x)
    assert model.inertia == 0
    assert model.centers.unique(dim=0).cpu().equal(x[:2])


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 4))
def test_no_cluster_stays_empty(count, more, width):
    x = noise(more, count + more - 1, width)
    # Products in float32 cannot tell rows apart that differ by a few ten-thousandths.
    x[:, 0] += x[:, 0].argsort().argsort() / 100
    model = KMeans(count).fit(x)
    assert_consistent(model, x)
    assert len(model.labels.unique()) == count


def test_stopping_early_keeps_labels_and_centres_together():
    x = noise(0, 900, 3)
    assert_consistent(KMeans(20, max_iterations=1).fit(x), x)


def test_the_seed_decides_and_the_global_generator_is_left_alone(device):
    x, state = noise(0, 5000, 3), torch.get_rng_state()
    first, again, other = (KMeans(9, seed=seed).to(device).fit(x).centers for seed in (1, 1, 2))
    assert first.equal(again)
    assert not first.equal(other)
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KMeans(500).fit(noise(0, 175, 3)), "500 clusters for 175 rows"),
        (lambda: KMeans(0), "n_clusters is 0"),
        (lambda: KMeans(2, "cosine"), "unknown metric"),
        (lambda: KMeans(2).fit(noise(0, 9)), "shape"),
        (lambda: KMeans(2).fit(noise(0, 9, 2).log()), "NaN"),
        (lambda: KMeans(2, "zncc").fit(noise(0, 9000, 2).log()), "NaN"),
        (lambda: KMeans(2).fit(noise(0, 9, 2), -torch.ones(9)), "negative"),
        (lambda: KMeans(2).fit(noise(0, 9, 2), torch.ones(8)), "one weight for each row"),
        (lambda: KMeans(2).predict(noise(0, 9, 2)), "not fitted"),
        (lambda: KMeans(2).fit(noise(0, 9, 2)).predict(noise(0, 9, 3)), "3 values; pass 2"),
        (lambda: KMeans(2).fit(noise(0, 9, 2)).predict(noise(0, 9, 2).log()), "NaN"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(gv.GpuvisError, match=message):
        call()
