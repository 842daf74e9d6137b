import cv2
import numpy as np
import pytest
import torch
from skimage import feature, transform

import gpuvis as gv
from gpuvis.bases import HaarFeatures, integral_image, rectangle_sums
from gpuvis.blocks import unfold_blocks
from gpuvis.core.counting import OperationCount

TYPES = {
    "two-x": "type-2-x",
    "two-y": "type-2-y",
    "three-x": "type-3-x",
    "three-y": "type-3-y",
    "four": "type-4",
}


def pixels(*shape):
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


def test_integral_image_is_exact(device):
    image = pixels(1024, 1024)
    expected = cv2.integral(image.numpy(), sdepth=cv2.CV_64F)
    for values in (image, image.float()):
        np.testing.assert_array_equal(integral_image(values.to(device)).cpu(), expected)


def test_rectangle_sums(device):
    images = pixels(2, 9, 14).to(device)
    sums = rectangle_sums(integral_image(images), [[3, 1, 11, 2], [0, 0, 14, 9]])
    assert sums.equal(torch.stack([images[:, 1:3, 3:].sum((1, 2)), images.sum((1, 2))], 1))
    with pytest.raises(gv.GpuvisError, match="leaves the image"):
        rectangle_sums(integral_image(images), [[3, 1, 2, 11]])


@pytest.mark.parametrize("kind", TYPES)
def test_features_of_a_wide_window_agree_with_scikit_image(device, kind):
    image, stage = pixels(6, 9).numpy(), HaarFeatures((6, 9), kind).to(device)
    found = stage(image)[0].tolist()
    ours = {
        box[1:]: value for box, value in zip(stage.describe(range(len(found))), found, strict=True)
    }
    integral = transform.integral_image(image.astype(np.int64))
    values = feature.haar_like_feature(integral, 0, 0, 9, 6, TYPES[kind])
    assert len(values) > 100
    for cells, value in zip(
        feature.haar_like_feature_coord(9, 6, TYPES[kind])[0], values, strict=True
    ):
        (top, left), (bottom, right) = np.min(cells, (0, 1)), np.max(cells, (0, 1))
        assert ours[left, top, right - left + 1, bottom - top + 1] == pytest.approx(value / 255)


def test_a_window_of_24_pixels_has_the_known_count():
    assert len(HaarFeatures(24).table) == 162_336


@pytest.mark.parametrize(
    "images", [pixels(2, 1, 11, 14), pixels(2, 3, 11, 14) / 255], ids=["grey", "colour"]
)
def test_maps_are_the_features_of_every_window(device, images):
    stage = HaarFeatures((5, 7)).to(device)
    windows = unfold_blocks(images, (5, 7)).reshape(-1, images.shape[1], 5, 7)
    expected = stage(windows).view(2, 7, 8, -1).permute(0, 3, 1, 2)
    torch.testing.assert_close(stage.maps(images), expected)


def test_large_bright_images_stay_exact(device):
    image = torch.full((1, 3000, 3000), 255, dtype=torch.uint8)
    image[0, -1, -1] = 254
    stage = HaarFeatures(100, features=[("two-x", 0, 0, 100, 100)]).to(device)
    maps = stage.maps(image)[0, 0]
    assert maps.count_nonzero() == 1
    assert maps[-1, -1].item() == stage(image[:, -100:, -100:]).item() == pytest.approx(-1 / 255)


def test_a_selection_is_saved_and_drawn(tmp_path):
    stage, windows, index = HaarFeatures((8, 12), step=2), pixels(3, 1, 8, 12), [200, 3, 77]
    stage.select(index).save(tmp_path / "haar.safetensors")
    loaded = gv.load(tmp_path / "haar.safetensors")
    assert loaded(windows).equal(stage(windows)[:, index])
    filters = torch.tensor(np.array([axes.images[0].get_array() for axes in loaded.plot().axes]))
    responses = (windows / 255).flatten(1) @ (2 * filters[..., 0] - 1).flatten(1).T
    torch.testing.assert_close(responses, loaded(windows))


def test_suits_cuda():
    stage, images, counts = HaarFeatures(4), pixels(64, 1, 4, 4), []
    for some in (images[:8], images):
        with torch.device("meta"), OperationCount() as count:
            stage(some), stage.maps(some)
        counts.append((count.operations, count.syncs))
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: HaarFeatures((480, 640)), r"640 x 480 pixels has 45,\d{3},\d{3},\d{3} Haar"),
        (lambda: HaarFeatures(1), "has 0 Haar"),
        (lambda: HaarFeatures(8, ["five"]), "unknown kind 'five'"),
        (lambda: HaarFeatures(8, features=[("three-x", 0, 0, 4, 4)]), "whole cells"),
        (lambda: HaarFeatures((4, 8), features=[("four", 0, 4, 2, 2)]), "inside the window"),
        (lambda: HaarFeatures((4, 8))(pixels(1, 8, 4)), "4 x 8 pixels for a window of 8 x 4"),
        (lambda: HaarFeatures(8).maps(pixels(1, 8, 4)), "at least 8 x 8"),
        (lambda: HaarFeatures(24).maps(pixels(1, 480, 640)), "GiB"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(gv.GpuvisError, match=message):
        call()


@pytest.mark.parametrize("shape", [(300, 1100), (2, 3, 70, 900), (2, 0, 1100), (0, 5, 1100)])
def test_integral_images_of_wide_rows_agree_with_numpy(device, shape):
    images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    sums = integral_image(torch.from_numpy(images).to(device)).cpu()
    np.testing.assert_array_equal(sums[..., 1:, 1:], images.cumsum(-1).cumsum(-2))
    assert not sums[..., 0].any()
    assert not sums[..., 0, :].any()
