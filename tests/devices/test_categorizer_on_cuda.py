"""Every call of a categorizer keeps to `CudaRules`, and answers on CUDA as it does on the CPU."""

from functools import cache

import numpy as np
import pytest
import torch
from devices.rules import CudaRules

import gpuvis as gv
from benchmarks.pictures import KINDS, cluttered, examples, on_device
from gpuvis.datasets import DEMO_CATEGORIES, demo_pictures, demo_tray

FEW = DEMO_CATEGORIES[:3]
CLOSE = 0.02  # by which scores may differ between devices


def pictures(count=1, seed=1, **options):
    return demo_pictures(count, seed, categories=FEW, side=128, **options)[0]


def on_both(cuda, call):
    """What `call(device)` gives on the GPU and on the CPU."""
    with CudaRules():
        return call(cuda), call(torch.device("cpu"))


def assert_alike(found, expected):
    assert found.scores.is_cuda and found.labels == expected.labels
    torch.testing.assert_close(found.score.cpu(), expected.score, atol=CLOSE, rtol=0)


@pytest.fixture(scope="module")
def model(cuda):
    """Gives the same model on any device. It has learned from two examples of each category."""
    known = demo_pictures(2, categories=FEW, side=128)
    return cache(lambda device: gv.Categorizer().to(device).fit(*known))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_picture(cuda, kind):
    (known, labels), asked = examples(kind)

    def call(device):
        model = gv.Categorizer().to(device).fit(known[:2], labels[:2])
        assert model.gallery().has_print == (kind == "with keypoints")
        return model(on_device(asked[:2], device))

    assert_alike(*on_both(cuda, call))


def test_a_mixed_batch_from_the_host(cuda, model):
    surface = pictures(surface=True)[0]
    bordered = np.pad(surface, ((20, 20), (20, 20), (0, 0)))
    small = np.pad(surface, ((300, 300), (300, 300), (0, 0)), "edge")
    tray = demo_tray(2, size=(256, 128), categories=FEW)[0]
    asked = [pictures()[0], bordered, small, tray, np.zeros((9, 9), np.uint8), *cluttered(1)]
    assert_alike(*on_both(cuda, lambda device: model(device)(asked)))


def test_one_prototype_and_one_picture(cuda):
    def call(device):
        model = gv.Categorizer().to(device).fit(pictures(seed=0, surface=True)[:1], ["only"])
        return model(pictures(surface=True)[0])

    assert_alike(*on_both(cuda, call))


def test_learned_weights(cuda, model):
    found, expected = on_both(cuda, lambda device: model(device).weights)
    assert found == pytest.approx(expected, rel=0.1, abs=0.1)


def test_detect(cuda, model):
    tray = demo_tray(3, size=(384, 128), categories=FEW)[0]
    found, expected = on_both(
        cuda, lambda device: model(device).detect([tray, cluttered(1, 96)[0]])
    )
    assert found[0].counts() == expected[0].counts()
    assert found[0][0].mask.any() and found[0].records() and found[0].numpy()
    with CudaRules():
        assert model(cuda).explain(tray, box=found[0][0].box).label == found[0][0].label


def test_propagate(cuda, model):
    assert_alike(*on_both(cuda, lambda device: model(device).propagate(pictures(2))))


def test_suggest_and_similarity(cuda, model):
    with CudaRules():
        assert len(set(model(cuda).suggest(pictures(2), 3))) == 3
    found, expected = on_both(
        cuda, lambda device: gv.Categorizer().to(device).similarity(pictures())
    )
    torch.testing.assert_close(found.cpu(), expected, atol=CLOSE, rtol=0)


def test_explain_and_plots(cuda, model):
    with CudaRules():
        why = model(cuda).explain(pictures(surface=True)[1])
        assert why.label == FEW[1]
        assert why.plot() and model(cuda).plot()


def test_a_model_file_moves_between_devices(cuda, model, tmp_path):
    with CudaRules():
        model(cuda).save(tmp_path / "model")
        loaded = gv.load(tmp_path / "model").to("cpu")
        expected = loaded(pictures())
        assert_alike(loaded.to(cuda)(pictures()), expected)
        loaded.remove(FEW[0]).relabel(FEW[1], "new").add(pictures()[:1], ["added"])
        assert loaded(pictures()).labels == ["added", "new", FEW[2]]


@pytest.mark.parametrize("build", [gv.Categorizer.paper, lambda: gv.Categorizer(traced=1)])
def test_the_papers_hierarchy(cuda, build):
    with CudaRules():
        model = build().to(cuda).fit(pictures()[:2], FEW[:2])
        assert model(pictures()[:2]).labels == list(FEW[:2])
        assert model.explain(pictures()[0]).trace is not None


def test_an_embedding(cuda):
    def call(device):
        network = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten())
        return gv.Categorizer(embedding=network).to(device).fit(pictures(seed=0), FEW)(pictures())

    assert_alike(*on_both(cuda, call))
