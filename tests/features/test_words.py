import numpy as np
import pytest
import torch
from features.scenes import texture
from sklearn.feature_extraction.text import TfidfTransformer

import gpuvis as gv
from gpuvis.features import words as module

IMAGES = [texture(seed, 70 + 8 * seed, 90) for seed in range(6)]
BLANK = np.zeros((40, 40))
KINDS = {
    "sift": lambda: gv.VisualWords(128),
    "patches": lambda: gv.VisualWords(128, gv.SIFT(patch_size=9), "zncc"),
    "reduced patches": lambda: gv.VisualWords(128, gv.SIFT(patch_size=9), "zssd", 20),
}


@pytest.fixture(scope="module", params=KINDS)
def words(request, device):
    return KINDS[request.param]().to(device).fit([*IMAGES, BLANK])


def tf_idf(words, images):
    counts = [f.word.bincount(minlength=words.n_words).tolist() for f in words.words(images)]
    return TfidfTransformer().fit_transform(counts).toarray()


def test_histograms_are_scikit_learns_tf_idf(words):
    histograms = words([*IMAGES, BLANK]).cpu()
    assert np.allclose(histograms, tf_idf(words, [*IMAGES, BLANK]), atol=1e-6)
    assert not histograms[-1].any()
    assert words([]).shape == (0, 128)


def test_a_turned_and_dimmed_image_retrieves_its_original(words):
    likeness = words([np.rot90(image) / 300 for image in IMAGES]) @ words(IMAGES).T
    assert likeness.argmax(1).tolist() == list(range(6))


def test_a_region_gets_its_nearest_word(device):
    words = gv.VisualWords(16).to(device).fit(IMAGES)
    distances = (words.sift(IMAGES[0])[0].descriptors[:, None] - words.vocabulary).norm(dim=2)
    assert torch.equal(words.words(IMAGES[0])[0].word, distances.argmin(1))


def test_saves_and_loads(words, tmp_path):
    words.save(tmp_path / "words.safetensors")
    loaded = gv.load(tmp_path / "words.safetensors").to(words.device)
    assert torch.equal(loaded(IMAGES[:2]), words(IMAGES[:2]))


def test_a_fit_to_a_sample_still_counts_every_keypoint(monkeypatch):
    monkeypatch.setattr(module, "MIN_SAMPLE", 120)
    monkeypatch.setattr(module, "SAMPLE_PER_WORD", 1)
    words = gv.VisualWords(64).fit(IMAGES)
    assert len(words.kmeans.labels) == 120
    assert np.allclose(words(IMAGES), tf_idf(words, IMAGES), atol=1e-6)


def test_no_tensor_is_made_on_the_default_device():
    words = gv.VisualWords(8, n_components=4)
    with torch.device("meta"):
        assert words.fit(IMAGES[:2])(IMAGES[:1]).norm().item() == pytest.approx(1)


def test_too_few_keypoints_are_refused_with_both_numbers():
    with pytest.raises(gv.GpuvisError, match="500 words from 0 keypoints"):
        gv.VisualWords(500).fit([BLANK])
    with pytest.raises(gv.GpuvisError, match="not fitted"):
        gv.VisualWords()(IMAGES)
