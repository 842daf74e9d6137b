import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import data, feature

import gpuvis as gv
from gpuvis.blocks import box_sum, correlate, correlation, ssd, unfold_blocks, zero_mean_ssd
from gpuvis.core.counting import OperationCount

METRICS = ["ssd", "zssd", "zncc"]


def noise(seed, *shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed))


def unfolded(images, templates, metric):
    """The same scores from explicit blocks in float64."""
    size, channels = templates.shape[2:], images.shape[1]
    windows, flat = unfold_blocks(images.double(), size), templates.double().flatten(1)
    compare = {"zssd": zero_mean_ssd, "zncc": correlation}.get(metric)
    scores = compare(windows, flat, channels) if compare else ssd(windows, flat)
    return scores.mT.unflatten(2, (images.shape[2] - size[0] + 1, -1)).float()


@given(st.integers(1, 13), st.integers(1, 17))
def test_box_sums_and_correlation_agree_with_convolution(height, width):
    images, kernels = noise(0, 2, 3, 13, 17), noise(1, 2, 3, height, width)
    expected = torch.nn.functional.conv2d(images, kernels)
    torch.testing.assert_close(correlate(images, kernels), expected, atol=1e-4, rtol=1e-5)
    pooled = torch.nn.functional.avg_pool2d(images, (height, width), 1, divisor_override=1)
    torch.testing.assert_close(box_sum(images, (height, width)), pooled)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("image", "template"),
    [
        ((2, 1, 30, 41), (9, 1, 5, 7)),
        ((2, 3, 30, 41), (2, 3, 30, 6)),
        ((1, 1, 9, 1300), (1, 1, 4, 9)),
    ],
    ids=["convolved", "colour", "tiled"],
)
def test_scores_are_the_block_distances(device, metric, image, template):
    images, templates = noise(0, *image).to(device), noise(1, *template).to(device)
    found = gv.match_template(images, templates, metric)
    torch.testing.assert_close(found, unfolded(images, templates, metric), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_agrees_with_opencv(device, colour, masked):
    image = data.coffee() if colour else data.coffee()[..., 1].copy()
    template = image[100:131, 200:244]
    mask = cv2.circle(np.zeros((31, 44), np.uint8), (20, 15), 14, 255, -1) if masked else None
    for metric, method, unit in [("zncc", cv2.TM_CCOEFF_NORMED, 1), ("ssd", cv2.TM_SQDIFF, 255**2)]:
        found = gv.match_template(image, template, metric, [mask], device)[0, 0].cpu().numpy()
        error = np.abs(found - cv2.matchTemplate(image, template, method, mask=mask) / unit)
        assert error.mean() < 1e-4 * np.abs(found).max()
        assert error.max() < 0.02


def test_agrees_with_scikit_image():
    image = data.coins() / 255
    template = image[170:220, 75:130]
    expected = feature.match_template(image, template)
    np.testing.assert_allclose(gv.match_template(image, template)[0, 0], expected, atol=1e-4)


def test_brightness_and_contrast_are_ignored():
    image, template = noise(0, 1, 1, 40, 40) / 2, noise(1, 1, 1, 8, 8)
    for metric, changed in [("zssd", image + 0.4), ("zncc", image / 5 + 0.8)]:
        before, after = (gv.match_template(one, template, metric) for one in (image, changed))
        torch.testing.assert_close(before, after, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("level", [0, 0.7, 1])
def test_flat_windows_and_templates_score_zero(device, masked, level):
    image = noise(0, 1, 1, 300, 200).to(device)
    image[..., :150, :] = level
    templates = torch.cat([noise(1, 1, 1, 12, 12), torch.full((1, 1, 12, 12), level)])
    masks = [noise(2, 1, 12, 12)] * 2 if masked else None
    scores = gv.match_template(image, templates, masks=masks)[0]
    assert not scores[0, :139].any()
    assert not scores[1].any()
    assert 0.2 < scores.abs().max() <= 1


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dark_half", [False, True])
def test_a_cut_is_found_in_a_bright_almost_constant_image(device, metric, dark_half):
    image = 254 + (noise(0, 1, 1, 200, 200) > 0.5).byte().to(device)
    image[..., 100:, :] *= not dark_half
    scores = gv.match_template(image, image[..., 30:46, 50:66], metric)[0, 0]
    merit = scores if metric == "zncc" else -scores
    assert divmod(int(merit.argmax()), 185) == (30, 50)
    assert float(merit.max()) == pytest.approx(int(metric == "zncc"), abs=1e-5)
    assert metric == "zncc" or scores.min() >= 0


def test_mixed_kinds_of_input_keep_their_order_and_their_scores():
    images = [noise(0, 3, 20, 20), noise(1, 1, 20, 20), noise(2, 3, 20, 20)]
    templates = [noise(3, 1, 5, 5), noise(4, 4, 5, 5), noise(5, 1, 5, 5), noise(6, 3, 5, 5)]
    alone = [[gv.match_template(i, t)[0, 0] for t in templates] for i in images]
    torch.testing.assert_close([list(row) for row in gv.match_template(images, templates)], alone)


def test_suits_cuda():
    images, templates = noise(0, 64, 1, 16, 16), noise(1, 3, 2, 5, 5)
    counts = []
    for some in (images[:8], images):
        with torch.device("meta"), OperationCount() as count:
            gv.match_template(some, templates, "ssd")
        counts.append((count.operations, count.syncs))
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("images", "templates", "message"),
    [
        (noise(0, 1, 8, 9), noise(0, 1, 9, 3), "3 x 9 pixels does not fit into an image of 9 x 8"),
        ([noise(0, 1, 8, 9), noise(0, 1, 9, 9)], noise(0, 1, 3, 3), "images differ in size"),
        (noise(0, 1, 8, 9), [], "no templates"),
        (noise(0, 1, 8, 9), torch.zeros(2, 3, 3), "mask is empty"),
        (noise(0, 1, 1000, 1000), noise(0, 10_000, 1, 2, 2), "37 GiB"),
    ],
)
def test_bad_input_is_named(images, templates, message):
    with pytest.raises(gv.GpuvisError, match=message):
        gv.match_template(images, templates)
