import numpy as np
import pytest
from PIL import Image

from gpuvis.datasets import DEMO_CATEGORIES, demo_picture, demo_pictures, save_pictures
from gpuvis.errors import GpuvisError


def test_a_seed_decides_the_pictures_and_all_differ():
    pictures, labels = demo_pictures(2, seed=3, side=64)
    assert labels == [category for category in DEMO_CATEGORIES for _ in range(2)]
    np.testing.assert_array_equal(pictures, demo_pictures(2, seed=3, side=64)[0])
    others = demo_pictures(2, seed=4, side=64)[0]
    assert len({picture.tobytes() for picture in pictures + others}) == 32


@pytest.mark.parametrize("category", DEMO_CATEGORIES)
def test_objects_lie_whole_in_the_picture_and_vary_in_shape(category):
    for seed in range(5):
        alpha = demo_picture(category, seed)[..., 3]
        assert alpha.max() == 255
        assert alpha.sum() == alpha[1:-1, 1:-1].sum()
    first, second = (demo_picture(category, seed, upright=True)[..., 3] > 127 for seed in (0, 1))
    assert 0.4 < (first & second).sum() / (first | second).sum() < 0.98


def test_the_surface_shows_the_same_object_without_a_mask():
    masked, lying = demo_picture("cup", 1), demo_picture("cup", 1, surface=True)
    assert lying.shape == (256, 256, 3)
    inside = masked[..., 3] == 255
    assert np.abs(lying[inside].astype(int) - masked[inside][:, :3]).mean() < 2


def test_saved_pictures_keep_their_pixels(tmp_path):
    pictures, labels = demo_pictures(categories=["key", "pear"], side=32)
    save_pictures(tmp_path, pictures, labels)
    np.testing.assert_array_equal(Image.open(tmp_path / "pear" / "001.png"), pictures[1])


def test_an_unknown_category_names_the_known_ones():
    with pytest.raises(GpuvisError, match="car, cup"):
        demo_picture("cow")
