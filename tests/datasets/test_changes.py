import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuvis.datasets import demo_picture
from gpuvis.datasets.changes import in_scene, occluded, read_array, turned

seeds = st.integers(0, 10_000).map(np.random.default_rng)
FISH = demo_picture("fish", upright=True, side=96)


def area(pixels):
    return pixels[..., 3].sum() / 255


@given(seeds)
def test_a_turned_object_stays_whole_even_if_it_fills_its_picture(rng):
    block = np.full((90, 100, 4), 255, np.uint8)
    rng_copy = np.random.default_rng(rng.bit_generator.seed_seq)
    factor = rng_copy.uniform(0.6, 1)
    assert area(turned(block, rng)) == pytest.approx(9000 * factor**2, rel=0.02)


@given(seeds)
def test_turning_an_unmasked_picture_continues_its_background(rng):
    picture = np.full((60, 80, 3), 200, np.uint8)
    picture[5:55, 5:75] = 100
    result = turned(picture, rng)
    assert result.shape[2] == 3
    assert result.min() > 50  # no black corners
    assert 0.34 < (result[..., 0] < 150).sum() / (50 * 70) < 1.03
    assert min(result[[0, -1]].min(), result[:, [0, -1]].min()) > 180


@given(seeds)
def test_occlusion_removes_a_quarter_and_its_colours(rng):
    result = occluded(FISH, rng)
    assert area(result) / area(FISH) == pytest.approx(0.75, abs=0.02)
    assert not result[(result[..., 3] == 0) & (FISH[..., 3] > 0)].any()


@given(seeds)
def test_an_object_in_a_scene_is_whole(rng):
    white = np.dstack([np.full((96, 96, 3), 255, np.uint8), FISH[..., 3]])
    result = in_scene(white, np.zeros((30, 50, 3), np.uint8), rng)
    assert result.shape == (120, 120, 3)
    assert result[..., 0].sum() / 255 == pytest.approx(area(FISH))


def test_grey_and_deep_pictures_become_colour_bytes():
    grey = np.arange(12, dtype=np.uint8).reshape(3, 4)
    np.testing.assert_array_equal(read_array(grey * np.uint16(257)), np.dstack([grey] * 3))
    np.testing.assert_array_equal(
        read_array(np.dstack([grey, 255 - grey])), np.dstack([grey] * 3 + [255 - grey])
    )
