from itertools import product

import cv2
import numpy as np
import pytest
import torch
from skimage import data

import gpuvis as gv
from gpuvis.blocks import BlockMatcher, correlation, ssd, unfold_blocks, zero_mean_ssd
from gpuvis.core.counting import OperationCount


def noise(seed, *shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed))


def best_by_loop(first, second, dx, dy, metric):
    """Each pixel's best whole displacement and score, from 3 x 3 blocks in a support of 3 x 3."""
    channels, height, width = first.shape
    padded = torch.nn.functional.pad(torch.stack([first, second]).double(), [2] * 4, "replicate")
    compare = {"zssd": zero_mean_ssd, "zncc": correlation}.get(metric, lambda a, b, _: ssd(a, b))
    moves, scores = torch.zeros(2, height, width), torch.zeros(height, width)

    def blocks(image, x, y):
        return unfold_blocks(padded[image, None, :, y : y + 5, x : x + 5], 3)[0]

    for y, x in product(range(height), range(width)):
        tried = product(range(dx[0], dx[1] + 1), range(dy[0], dy[1] + 1))
        steps = [(u, v) for u, v in tried if 0 <= x + u < width and 0 <= y + v < height]
        others = torch.stack([blocks(1, x + u, y + v) for u, v in steps])
        found = compare(blocks(0, x, y), others, channels).diagonal(0, 1, 2).mean(1)
        best = found.argmax() if metric == "zncc" else found.argmin()
        moves[:, y, x], scores[y, x] = torch.tensor(steps[best]), found[best]
    return moves, scores


@pytest.mark.parametrize("metric", ["ssd", "zssd", "zncc"])
@pytest.mark.parametrize("channels", [1, 3])
def test_agrees_with_a_plain_loop(device, metric, channels):
    first, second = noise(0, channels, 9, 11), noise(1, channels, 9, 11) / 2
    found = BlockMatcher((-3, 1), (-1, 2), 3, 3, metric).to(device)(first, second).to("cpu")
    moves, scores = best_by_loop(first, second, (-3, 1), (-1, 2), metric)
    assert (found.displacement[0] - moves).abs().max() <= 0.5
    torch.testing.assert_close(found.score[0], scores, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("dx", "dy"), [((-8, 8), (-8, 8)), ((2, 6), (-3, -3)), ((5, 45), (-4, -2))]
)
def test_a_whole_shift_is_exact_in_every_tile(device, dx, dy):
    first = noise(0, 1, 1, 150, 200)
    found = BlockMatcher(dx, dy).to(device)(first, first.roll((-3, 5), (2, 3)) / 2 + 0.3).to("cpu")
    inner = found.displacement[0, :, 8:-5, 5:-10]
    assert (inner - torch.tensor([5, -3])[:, None, None]).abs().max() < 0.01
    assert found.valid[0, 8:-5, 5:-10].all()
    assert found.displacement.isfinite().all()


def test_a_shift_is_found_to_a_fraction_of_a_pixel():
    first = cv2.GaussianBlur(noise(0, 80, 80).numpy(), (0, 0), 1)
    second = cv2.warpAffine(
        first, np.array([[1, 0, 1.3], [0, 1, -2.6]]), None, flags=cv2.INTER_CUBIC
    )
    found = BlockMatcher((-4, 4), (-4, 4))(first, second).displacement[0, :, 10:-10, 10:-10]
    assert (found - torch.tensor([1.3, -2.6])[:, None, None]).abs().mean() < 0.1


def test_stereo_has_fewer_bad_pixels_than_opencv(device):
    *pair, truth = data.stereo_motorcycle()
    left, right = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in pair)
    known = np.isfinite(truth) & (np.arange(truth.shape[1]) >= 64)
    found = BlockMatcher((-63, 0), (0, 0)).to(device)(left, right).numpy()
    oracle = cv2.StereoBM_create(64, 9)
    oracle.setUniquenessRatio(0)
    oracle.setTextureThreshold(0)
    bad = np.abs(-found["displacement"][0, 0] - truth) > 1
    assert bad[known].mean() <= (np.abs(oracle.compute(left, right) / 16 - truth) > 1)[known].mean()
    assert bad[known & found["valid"][0]].mean() < 0.7 * bad[known].mean()


@pytest.mark.parametrize("metric", ["ssd", "zssd", "zncc"])
def test_flat_and_repeating_blocks_are_invalid_and_stay_put(metric):
    image = noise(0, 1, 60, 60)
    image[:, :20] = 0.7
    image[:, 20:40] = noise(1, 1, 20, 4).repeat(1, 1, 15)
    found = BlockMatcher((-6, 6), (0, 0), metric=metric)(image, image)
    assert not found.valid[0, :35, 12:-12].any()
    assert found.valid[0, 43:].all()
    assert found.displacement.abs().max() < 0.01


def test_hidden_pixels_are_invalid():
    first, cover = noise(0, 1, 40, 90), noise(1, 1, 40, 20)
    second = first.clone()
    first[..., 50:70] = second[..., 35:55] = cover
    valid = BlockMatcher((-16, 0), (0, 0), 3, 3)(first, second).valid[0].float()
    assert valid[:, 38:47].mean() < 0.1
    assert valid[:, 53:67].mean() == 1


def test_pairs_are_the_same_alone_and_batched():
    first = [noise(0, 3, 20, 24), noise(1, 1, 20, 24), noise(2, 3, 20, 24)]
    second = [noise(3, 1, 20, 24), noise(4, 1, 20, 24), noise(5, 3, 20, 24)]
    matcher = BlockMatcher((-2, 2), (-2, 2), metric="ssd")
    together = matcher(first, second)
    for index, pair in enumerate(zip(first, second, strict=True)):
        alone = matcher(*pair)
        torch.testing.assert_close(alone.score[0], together.score[index], atol=1e-4, rtol=1e-4)
        assert alone.valid[0].equal(together.valid[index])


def test_tiles_and_bands_change_nothing(monkeypatch):
    pair, matcher = (noise(0, 1, 50, 60), noise(1, 1, 50, 60)), BlockMatcher((-2, 3), (-3, 1), 3, 1)
    whole = matcher(*pair)
    monkeypatch.setattr("gpuvis.core.device.CPU_CHUNK_BYTES", 20_000)
    tiled = matcher(*pair)
    torch.testing.assert_close(tiled.displacement, whole.displacement, atol=1e-3, rtol=0)
    assert tiled.valid.equal(whole.valid)


def test_suits_cuda():
    images, matcher, counts = noise(0, 64, 1, 12, 12), BlockMatcher((-1, 1), (-1, 1)), []
    for some in (images[:8], images):
        with torch.device("meta"), OperationCount() as count:
            matcher(some, some)
        counts.append((count.operations, count.syncs))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("dy", [(0, 0), (-2, 2)])
def test_plot_shows_the_field(dy):
    figure = BlockMatcher((-2, 2), dy)(noise(0, 1, 20, 30), noise(1, 1, 20, 30)).plot()
    assert figure.axes[0].images[0].get_array().shape[:2] == (20, 30)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BlockMatcher(dx=(0, -63)), "lowest, highest"),
        (lambda: BlockMatcher(dx=5), "lowest, highest"),
        (lambda: BlockMatcher(block=8), "odd"),
        (lambda: BlockMatcher((-500, 500), (-500, 500)), "1,002,001 displacements"),
        (lambda: BlockMatcher()(noise(0, 1, 8, 9), noise(0, 1, 9, 8)), "differ in size"),
        (lambda: BlockMatcher()(noise(0, 2, 1, 8, 9), noise(0, 1, 8, 9)), "2 first and 1 second"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(gv.GpuvisError, match=message):
        call()
