"""Files of every released format open, and a cache is used only by the method that made it."""

from pathlib import Path

import pytest
import torch
from categorize.pictures import moved

import gpuvis as gv
from gpuvis.categorize import cache, fitting
from gpuvis.datasets import demo_pictures
from gpuvis.io import model_file

MODELS = Path(__file__).parent / "models"


@pytest.mark.parametrize("name", ["format-1-default", "format-1-paper", "format-2-default"])
def test_a_released_model_file_still_opens(name, device, tmp_path):
    model = gv.load(MODELS / f"{name}.safetensors").to(device)
    assert model.labels == ["fish", "key"]
    pictures = [model.prototype_picture(n) for n in range(2)]
    assert model(pictures).labels == ["fish", "key"]
    assert model.explain(pictures[1]).label == "key"
    model.save(tmp_path / "again")
    assert torch.equal(
        gv.load(tmp_path / "again").to(device)(pictures).scores, model(pictures).scores
    )
    car = demo_pictures(categories=["car"])[0]
    assert model.add(car, ["car"])(car).labels == ["car"]


def test_the_papers_model_counts_the_matches_that_release_0_1_counted():
    model = gv.load(MODELS / "format-1-paper.safetensors")
    counts = model(demo_pictures(categories=["fish", "key"])[0]).counts
    assert counts[0, 0, :3].tolist() == pytest.approx([9231, 1070, 3387], rel=0.05)
    assert counts[1, 1, :3].tolist() == pytest.approx([7815, 1185, 2754], rel=0.05)


def test_format_1_keeps_its_codebooks_until_a_stage_changes():
    path = MODELS / "format-1-paper.safetensors"
    model, saved = gv.load(path), model_file.read_model(path)[1]
    model(model.prototype_picture(0))
    for name, value in model.hierarchy.state_dict(prefix="hierarchy.").items():
        assert torch.equal(value, saved[name]), name
    changed = gv.load(path)
    changed.framing.radius = 15
    changed(model.prototype_picture(0))
    assert not torch.equal(changed.hierarchy.geometry, saved["hierarchy.geometry"])


def format_1_with(path, settings, sizes=None):
    """The released default model, as if it had been saved with other settings and sizes."""
    description, tensors = model_file.read_model(MODELS / "format-1-default.safetensors")
    for name, value in settings.items():
        own = description["model"]["settings"]
        (own[name]["settings"] if isinstance(value, dict) else own).update(
            value if isinstance(value, dict) else {name: value}
        )
    if sizes is not None:
        tensors["prototypes.objects.size"] = torch.tensor(sizes)
    model_file.write_model(path, description, tensors)
    return gv.load(path)


def test_format_1_settings_come_in_todays_units(tmp_path):
    settings = {
        "mirror": False,
        "propagation": {"temperature": 0.2, "links": 3, "levelling": 1.5},
        "verifier": {"cells": 8, "reach": 6},
    }
    model = format_1_with(tmp_path / "m", settings)
    assert (model.mirror, model.rotation, model.traced) == (False, None, 0)
    propagation = model.propagation
    assert (propagation.temperature, propagation.links, propagation.levelling) == (1.4, 3, 1)
    assert (model.verifier.cells, model.verifier.reach) == (8, 4)
    assert model(model.prototype_picture(1)).labels == ["key"]


def test_format_1_keeps_its_sizes(tmp_path):
    model = format_1_with(tmp_path / "m", {"size": False}, sizes=[48.0, 144.0])
    key = (model.prototype_picture(1) * 255).byte().permute(1, 2, 0).numpy()
    scores = model([moved(key, scale=scale) for scale in (3, 1)]).scores[:, 1]
    assert scores[0] > 0.9 and scores[1] < scores[0] - 0.15


def test_the_cache_is_rebuilt_for_another_method_and_only_then(model, known, tmp_path, monkeypatch):
    model.save(tmp_path / "m")
    expected, calls, derive = model(known[0][:2]).scores.cpu(), [], fitting.described_prototypes
    monkeypatch.setattr(fitting, "described_prototypes", lambda *a: calls.append(a) or derive(*a))
    loaded = gv.load(tmp_path / "m")
    loaded.min_score, loaded.propagation.links = 0.1, 2
    assert loaded(known[0][0]).labels == ["car"] and not calls

    description, tensors = model_file.read_model(tmp_path / "m")
    tensors["cache.another_methods"] = tensors.pop("cache.exemplars_template")
    model_file.write_model(tmp_path / "m", description, tensors)
    monkeypatch.setattr(cache, "METHOD", cache.METHOD + 1)
    loaded = gv.load(tmp_path / "m")
    for _ in range(2):
        torch.testing.assert_close(loaded(known[0][:2]).scores, expected, atol=2e-3, rtol=0)
    assert len(calls) == 1


def test_the_fingerprint_follows_the_method(model, monkeypatch):
    before = model.fingerprint
    monkeypatch.setattr(cache, "METHOD", cache.METHOD + 1)
    assert model.fingerprint != before
