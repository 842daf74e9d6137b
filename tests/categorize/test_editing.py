"""After any change of its prototypes or stages, a model is what a fresh `fit` would give."""

import copy

import pytest
import torch
from categorize.pictures import moved, printed
from safetensors.torch import load_file
from torch import nn

import gpuvis as gv
from gpuvis.categorize import (
    BlockVerifier,
    Calibration,
    ColourHistogram,
    Framing,
    OrientationMap,
    RotationSearch,
    fitting,
)
from gpuvis.datasets import save_pictures


def saved_tensors(model, path):
    model.save(path)
    return load_file(path)


@pytest.mark.parametrize("make", [gv.Categorizer, gv.Categorizer.paper], ids=["default", "paper"])
def test_a_removed_prototype_leaves_nothing_in_the_file(known, tmp_path, make):
    pictures, more = [known[0][0], printed(0), known[0][2]], {"secret": [printed(1)]}
    model = make().fit(pictures, ["a", "secret", "c"], codebook_images=more)
    fresh = make().fit(pictures[::2], ["a", "c"])
    for each in (model, fresh):
        each(known[0][0], exhaustive=True)  # has the hierarchy learn them too
    found = saved_tensors(model.remove("secret"), tmp_path / "removed")
    torch.testing.assert_close(found, saved_tensors(fresh, tmp_path / "fresh"), atol=2e-3, rtol=0)
    assert b"secret" not in (tmp_path / "removed").read_bytes()


def test_prototypes_are_removed_by_label_number_or_file(known, tmp_path, device):
    model = gv.Categorizer().to(device).fit(save_pictures(tmp_path, known[0][:5], [*"aabcd"]))
    assert model.remove("a", 2, tmp_path / "d" / "004.png").labels == ["c"]
    assert model(known[0][3]).score > 0.98
    with pytest.raises(gv.GpuvisError, match="call fit"):
        model.remove(0)(known[0][3])
    assert not any(tensor.numel() for tensor in model.buffers())
    assert model.add(known[0][1], ["e"])(known[0][1]).labels == ["e"]


def test_relabelling_equals_fitting_with_the_new_labels(model, known, asked, device):
    changed = copy.deepcopy(model).relabel("car", "van").relabel(2, "cup")
    labels = ["van", "cup", "cup", *known[1][3:]]
    fresh = gv.Categorizer().to(device).fit(known[0], labels)
    assert changed.labels == labels and model.labels == known[1]
    assert changed.fingerprint == fresh.fingerprint != model.fingerprint
    torch.testing.assert_close(changed(asked[0][:9]).scores, fresh(asked[0][:9]).scores)


CHANGES = {
    "features.pooling": 3.0,
    "features": OrientationMap(3),
    "framing": Framing(64, 15),
    "verifier.cells": 16,
    "verifier.block": 2.0,
    "rotation_search": RotationSearch(rings=4),
    "colour": ColourHistogram(5),
    "texture.weight": 0,
    "mirror": False,
    "size": False,
    "decision": "coverage",
    "calibration": Calibration(Calibration().weights | {"colour": [9, 9, 9]}),
}


def change(model, name):
    stage, _, setting = name.rpartition(".")
    setattr(model.get_submodule(stage), setting, copy.deepcopy(CHANGES[name]))
    return model.to(model.device)


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_stage_leaves_no_stale_gallery(model, known, asked, device, name):
    images, fresh = asked[0][::8], change(gv.Categorizer().to(device), name).fit(*known)
    changed = change(copy.deepcopy(model), name)
    with pytest.raises(gv.GpuvisError):  # the rollback must not make the old gallery look new
        changed.fit(["missing.png"], ["a"])
    assert torch.equal(changed(images).scores, fresh(images).scores)
    assert not torch.equal(changed(images).scores, model(images).scores)
    assert changed.fingerprint != model.fingerprint


def test_a_changed_stage_leaves_no_stale_hierarchy(known, device):
    changed = gv.Categorizer(decision="count").to(device).fit(known[0][:2], [*"ab"])
    changed.framing.radius = 18
    fresh = gv.Categorizer(decision="count", framing=Framing(radius=18)).to(device)
    fresh.fit(known[0][:2], [*"ab"])
    assert torch.equal(changed(known[0][0]).counts, fresh(known[0][0]).counts)


def test_new_weights_in_your_own_feature_map_leave_no_stale_gallery(known, device):
    features = nn.Conv2d(3, 4, 2, stride=2)
    model = gv.Categorizer(features=features).to(device).fit(known[0][:2], [*"ab"])
    with torch.no_grad():
        features.weight.neg_()
    assert model(known[0][:2]).score.min() > 0.98


@pytest.mark.parametrize("call", ["fit", "add", "remove", "relabel"])
def test_an_interrupted_change_leaves_the_model_as_it_was(model, known, monkeypatch, call):
    def interrupted(*_):
        raise KeyboardInterrupt

    new = ([moved(known[0][0], 30)], ["new"])
    arguments, changed = {"remove": [0], "relabel": [0, "x"]}.get(call, new), copy.deepcopy(model)
    monkeypatch.setattr(fitting, "with_learned_weights", interrupted)
    with pytest.raises(KeyboardInterrupt):
        getattr(changed, call)(*arguments)
    assert changed.fingerprint == model.fingerprint
    assert torch.equal(changed(known[0][:2]).scores, model(known[0][:2]).scores)


def test_load_state_refuses_other_settings(model, tmp_path):
    model.save(tmp_path / "m")
    other = gv.Categorizer(verifier=BlockVerifier(stiffness=0.5))
    with pytest.raises(gv.GpuvisError, match=r"verifier\.stiffness = .*, not 0\.5"):
        other.load_state(tmp_path / "m")
    assert not other.fitted
