import numpy as np
import pytest
from scipy import ndimage

from gpuvis.datasets import DEMO_CATEGORIES, demo_tray
from gpuvis.errors import GpuvisError


@pytest.mark.parametrize(("count", "size"), [(1, (200, 300)), (7, (640, 480)), (20, (900, 500))])
def test_the_boxes_are_those_of_the_things_on_the_tray(count, size):
    picture, labels, boxes = demo_tray(count, 1, size)
    assert picture.shape == (*size[::-1], 3)
    assert len(labels) == count
    assert len(set(labels)) == min(count, len(DEMO_CATEGORIES))
    differs = ndimage.maximum_filter(picture, (3, 3, 1)) - ndimage.minimum_filter(
        picture, (3, 3, 1)
    )
    differs = differs.max(2) > 30
    for x0, y0, x1, y1 in (boxes + 0.5).astype(int):
        window = differs[max(y0 - 3, 0) : y1 + 3, max(x0 - 3, 0) : x1 + 3]
        rows, columns = window.nonzero()
        assert (np.ptp(columns), np.ptp(rows)) == pytest.approx((x1 - x0, y1 - y0), abs=5)
        window[:] = False
    assert not differs.any()


def test_the_seed_decides_the_tray():
    first, again, other = (demo_tray(3, seed, (200, 100))[0] for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_an_empty_tray_and_an_overfull_one():
    assert demo_tray(0, size=(64, 64))[2].shape == (0, 4)
    with pytest.raises(GpuvisError, match="enlarge the tray"):
        demo_tray(100, size=(64, 64))
