import numpy as np
import pytest
from features.scenes import texture

import gpuvis as gv

IMAGE = texture(0, 80, 100)


def lines(figure):
    assert figure._repr_png_().startswith(b"\x89PNG")
    return [line for drawn in figure.axes[0].collections for line in drawn.get_segments()]


def test_keypoints_are_drawn_at_their_places():
    found, none = gv.SIFT(20)([IMAGE, IMAGE * 0])
    assert np.allclose([line[0] for line in lines(found.plot(IMAGE))], found.xy)
    assert lines(none.plot(IMAGE)) == []


def test_matches_end_on_the_second_image_as_it_is_drawn():
    matches = gv.match_descriptors(*gv.SIFT()([IMAGE, IMAGE[:40]]))
    figure = matches.plot(IMAGE, IMAGE[:40])
    left = figure.axes[0].images[1].get_extent()[0]
    starts, ends = np.swapaxes(lines(figure), 0, 1)
    assert np.allclose(starts, matches.first_xy)
    assert np.allclose(ends, 2 * matches.second_xy.numpy() + [left + 1, 0.5])
    with pytest.raises(gv.GpuvisError, match="no places"):
        gv.match_descriptors(np.eye(3), np.eye(3)).plot(IMAGE, IMAGE)


def test_detections_are_outlined_and_labels_stay_text():
    found, none = gv.ObjectFinder().fit([IMAGE], [r"$\nonsense$"])([IMAGE, IMAGE * 0])
    figure = found.plot(IMAGE)
    assert len(lines(figure)) == found[0].matches
    assert np.allclose(figure.axes[0].patches[0].get_xy()[:4], found[0].corners)
    assert none.plot(IMAGE).axes[0].get_title() == "not found"


@pytest.mark.parametrize("patch_size", [None, 7])
def test_every_word_is_drawn(patch_size):
    words = gv.VisualWords(5, gv.SIFT(patch_size=patch_size)).fit(IMAGE)
    assert [len(axes.images) for axes in words.plot().axes] == [1] * 5
