import copy

import numpy as np
import pytest
import torch

import gpuvis as gv
from gpuvis.categorize import BlockVerifier, Framing, RotationSearch

BLANK = np.zeros((64, 64, 3), np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m.fit([], []), "no prototypes"),
        (lambda m, x: m.fit({"a": x}), "dict"),
        (lambda m, x: Framing(radius=0), "radius"),
        (lambda m, x: m.fit([x]), "no labels"),
        (lambda m, x: m.fit([x, x], ["a"]), "1 labels for 2"),
        (lambda m, x: m.fit([x], [""]), "label is empty"),
        (lambda m, x: m.fit([x, BLANK], ["a", "b"]), "1 of 'b' has no regions"),
        (lambda m, x: m.add([x, BLANK], ["a", "b"]), "no regions"),
        (lambda m, x: m.add(["missing.png"], ["a"]), "missing.png"),
        (lambda m, x: m.fit([x], ["a"], codebook_images={"b": [x]}), "'b'"),
        (lambda m, x: m(np.full((9, 9), np.nan)), "NaN"),
        (lambda m, x: m(gv.Images([x], [x[:9, :, 3]])), "mask is 256 x 9"),
        (lambda m, x: m(x, batch_size=0), "batch_size"),
        (lambda m, x: m(x, min_score=50), "0..1"),
        (lambda m, x: m.explain([x, x]), "one image"),
        (lambda m, x: m.explain(x, label="yeti"), "yeti"),
        (lambda m, x: m.explain(x).save("why.docx"), "ending"),
        (lambda m, x: m.propagate([x] * 20_001), "20,000"),
        (lambda m, x: m(x, min_confidence=-1), "min_confidence"),
        (lambda m, x: m.detect(x, min_score=2), "0..1"),
        (lambda m, x: m.explain(x, box=[1, 2, 3]), "four numbers"),
        (lambda m, x: m.explain(x, box=[900, 900, 950, 950]), "no object"),
        (lambda m, x: m.remove("car", "yeti"), "yeti"),
        (lambda m, x: m.remove(8), "'8'"),
        (lambda m, x: m.relabel("car", ""), "label is empty"),
        (lambda m, x: m.suggest([x], 0), "1 or more"),
        (lambda m, x: m.similarity([]), "no images"),
        (lambda m, x: gv.Categorizer.paper().fit([x], ["a"]).detect(x), "default decision"),
        (lambda m, x: m.to("cuda:99"), "no CUDA device"),
        (lambda m, x: gv.Categorizer()(x), "call fit"),
        (lambda m, x: gv.Categorizer(decision="vote"), "unknown decision"),
        (lambda m, x: gv.Categorizer.paper(rotation=False), "default decision"),
        (lambda m, x: BlockVerifier(reach=-1), "reach"),
        (lambda m, x: RotationSearch(turns=30), "multiple of 4"),
    ],
)
def test_one_line_error_that_loses_nothing(model, known, call, message):
    victim = copy.deepcopy(model)
    with pytest.raises(gv.GpuvisError, match=message) as error:
        call(victim, known[0][0])
    assert "\n" not in str(error.value)
    assert victim.labels == model.labels
    assert torch.equal(victim(known[0][1]).scores, model(known[0][1]).scores)


def test_no_images_give_an_empty_result(model):
    for result in (model([]), model.propagate([])):
        assert result.labels == [] and result.records() == []
        assert result.scores.shape == (0, 8) and result.counts.shape == (0, 8, 5)


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (3000, 2, 3), (2, 2, 4), (7, 5, 2)])
def test_tiny_and_thin_images_give_finite_scores(model, shape):
    ramp = np.linspace(0, 255, np.prod(shape)).astype(np.uint8).reshape(shape)
    assert model(ramp).scores.isfinite().all()
    assert model.explain(ramp).score == pytest.approx(float(model(ramp).score), abs=1e-5)


def test_one_prototype_has_no_runner_up(known, device):
    result = gv.Categorizer().to(device).fit(known[0][0], torch.tensor([7]))(known[0][:2])
    assert result.labels == ["7", "7"] and result.runners_up == [None, None]
    assert torch.equal(result.margin, result.score)
