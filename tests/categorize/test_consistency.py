"""Results do not depend on the batch, the form of the input, or a model's history."""

import copy
import pickle

import numpy as np
import pytest
import torch
from categorize.pictures import clutter, moved, over, surface
from PIL import Image, ImageSequence
from torch import nn

import gpuvis as gv
from gpuvis.core.counting import OperationCount
from gpuvis.datasets import demo_pictures, demo_tray, save_pictures

TOLERANCE = 2e-3


@pytest.fixture(scope="module")
def mixed(asked):
    """Images of several sizes that take every route."""
    first = asked[0][::4]
    return [
        *first,
        moved(first[0], 30, side=333)[:300],
        over(first[1], surface()),
        over(first[2], clutter())[10:],
        np.zeros((30, 50), np.uint8),
        clutter(100)[..., 0],
    ]


@pytest.fixture(scope="module")
def mixed_model(known, device):
    """With a given mask, an automatic mask and none."""
    pictures = [*known[0][:6], over(known[0][6], surface()), over(known[0][7], clutter())]
    return gv.Categorizer().to(device).fit(pictures, known[1])


def assert_same(results, expected):
    """The `results`, one after the other, are the expected one."""
    tolerances = {"scores": TOLERANCE, "confidence": 0.02, "box": 0.5, "angle": 0.01}
    for name, tolerance in (tolerances | {"mirrored": 0, "several": 0, "counts": 0}).items():
        found = torch.cat([getattr(result, name) for result in results])
        torch.testing.assert_close(found, getattr(expected, name), atol=tolerance, rtol=0)


@pytest.mark.parametrize("which", ["model", "mixed_model"])
def test_alone_batched_and_reordered(which, model, mixed_model, mixed):
    model = {"model": model, "mixed_model": mixed_model}[which]
    alone = [model(image) for image in mixed]
    assert_same(alone, model(mixed))
    assert_same(alone[::-1], model(mixed[::-1], batch_size=3))


def test_an_iterator_may_reuse_its_buffer(model, known, device):
    def frames():
        buffer = np.empty_like(known[0][0])
        for picture in known[0]:
            buffer[:] = picture
            yield buffer

    assert model(frames()).labels == known[1]
    assert_same([gv.Categorizer().to(device).fit(frames(), known[1])(known[0])], model(known[0]))


def test_each_page_of_a_tiff_gets_its_own_label(model, known, tmp_path):
    first, *others = map(Image.fromarray, known[0][:3])
    first.save(tmp_path / "pages.tif", save_all=True, append_images=others)
    with Image.open(tmp_path / "pages.tif") as pages:
        assert model(ImageSequence.Iterator(pages)).labels == known[1][:3]


def test_a_model_shares_no_memory_with_its_prototypes(known, device):
    tensor = torch.from_numpy(np.stack(known[0][:1])).permute(0, 3, 1, 2).contiguous()
    model = gv.Categorizer().to(device).fit(tensor, ["car"])
    before = model.prototype_picture(0)
    tensor.zero_()
    assert torch.equal(model.prototype_picture(0), before)


def test_every_form_of_input(model, asked, tmp_path):
    arrays = asked[0][:3]
    tensor = torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2)
    for number, array in enumerate(arrays):
        Image.fromarray(array).save(tmp_path / f"{number}.png")
    expected = model(arrays)
    forms = [tensor, tensor / 255, list(tensor), map(Image.fromarray, arrays), tmp_path]
    for form in [*forms, gv.Images([a[..., :3] for a in arrays], [a[..., 3] for a in arrays])]:
        torch.testing.assert_close(model(form).scores, expected.scores, atol=TOLERANCE, rtol=0)


def test_opaque_alpha_in_a_tensor_batch_is_no_mask(model, asked):
    unmasked = over(asked[0][0], surface())
    batch = np.stack(
        [np.dstack([unmasked, np.full(unmasked.shape[:2], 255, np.uint8)]), asked[0][5]]
    )
    tensor = torch.from_numpy(batch).permute(0, 3, 1, 2)
    assert_same([model(tensor)], model([unmasked, asked[0][5]]))


def test_a_saved_copied_or_pickled_model_is_the_same(mixed_model, mixed, tmp_path, device):
    mixed_model.save(tmp_path / "m.safetensors")
    loaded, expected = gv.load(tmp_path / "m.safetensors").to(device), mixed_model(mixed).scores
    for other in (loaded, copy.deepcopy(mixed_model), pickle.loads(pickle.dumps(mixed_model))):
        assert repr(other) == repr(mixed_model) and other.labels == mixed_model.labels
        assert other.fingerprint == mixed_model.fingerprint
        assert torch.equal(other(mixed).scores, expected)


def test_adding_equals_fitting_together_and_keeps_the_others(model, known, asked, device):
    grown = gv.Categorizer().to(device).fit(known[0][:5], known[1][:5])
    before = copy.deepcopy(grown.state_dict())
    grown.add(known[0][5:], known[1][5:])
    del before["cache.exemplars_common"]  # what a prototype shares with rivals depends on them
    for name, value in before.items():
        if isinstance(value, torch.Tensor):
            assert torch.equal(grown.state_dict()[name][: len(value)], value), name
    assert_same([grown(asked[0])], model(asked[0]))
    assert grown.add(known[0][:2], known[1][:2]).labels == known[1]


def test_labels_come_from_the_folder(known, tmp_path, device):
    save_pictures(tmp_path, known[0][:2], ["b", "a"])
    Image.fromarray(known[0][2]).save(tmp_path / "c.png")
    model = gv.Categorizer().to(device).fit(tmp_path)
    assert model(known[0][:3]).labels == ["b", "a", "c"]
    assert model.names[2] == str(tmp_path / "c.png")


class Blurred(nn.Module):
    def forward(self, colours):
        return nn.functional.avg_pool2d(colours, 2)


def test_a_feature_map_of_your_own(known, tmp_path, device):
    model = gv.Categorizer(features=Blurred()).to(device).fit(*known)
    turned = [moved(picture, 70) for picture in known[0]]
    assert model(turned).labels == known[1]
    model.save(tmp_path / "m.safetensors")
    with pytest.raises(gv.GpuvisError, match=r"Blurred.*load_state"):
        gv.load(tmp_path / "m.safetensors")
    rebuilt = gv.Categorizer(features=Blurred()).to(device).load_state(tmp_path / "m.safetensors")
    assert torch.equal(rebuilt(turned).scores, model(turned).scores)


def test_the_callers_modes_change_nothing(model, known, asked, device):
    expected, state = model(asked[0][:3]), torch.get_rng_state()
    with torch.autocast(device.type), torch.inference_mode():
        again = gv.Categorizer().to(device).fit(*known)(asked[0][:3])
    assert_same([again], expected)
    assert torch.equal(torch.get_rng_state(), state)


def test_dtypes_of_the_caller_change_nothing(model, known, asked, device):
    expected = model(asked[0][:3]).scores
    assert torch.equal(copy.deepcopy(model).half().double()(asked[0][:3]).scores, expected)
    torch.set_default_dtype(torch.float64)
    try:
        found = gv.Categorizer().to(device).fit(*known)(asked[0][:3]).scores
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(found, expected)


def test_the_papers_counts_do_not_depend_on_the_batch_on_a_cpu():
    pictures, labels = demo_pictures(2, surface=True)
    paper = gv.Categorizer.paper().fit(pictures[:4:2], labels[:4:2])
    assert torch.equal(paper.framed(pictures), torch.cat([paper.framed(p) for p in pictures]))
    assert torch.equal(paper(pictures).counts, torch.cat([paper(p).counts for p in pictures]))


def test_no_tensor_is_made_without_a_device(mixed_model, mixed, known, device):
    expected = mixed_model.propagate(mixed).labels
    tray, _, boxes = demo_tray(3, size=(480, 200))
    found = mixed_model.detect(tray)[0].labels
    with torch.device("meta"):
        assert mixed_model.detect(tray)[0].labels == found
        assert mixed_model.explain(tray, box=boxes[0]).advantage() is not None
        assert len(mixed_model.suggest(mixed, 2)) == 2
        assert mixed_model.propagate(mixed).labels == expected
        assert mixed_model.explain(mixed[8]).label == mixed_model(mixed[8]).labels[0]
        assert copy.deepcopy(mixed_model).add(known[0][0], "twin").lookalikes()


def test_operations_do_not_grow_with_the_chunk(model, asked, device, monkeypatch):
    batch = torch.from_numpy(np.stack(asked[0][:8])).permute(0, 3, 1, 2).to(device)
    counts = []
    # Chunks as large as a GPU's: those that suit a CPU's cache would repeat the inner loops.
    monkeypatch.setattr("gpuvis.core.device.CPU_CHUNK_BYTES", 2**32)
    for images in (batch, batch.repeat(8, 1, 1, 1)):
        model(images, batch_size=len(images))  # makes the constant tensors
        with OperationCount() as count:
            model(images, batch_size=len(images))
        counts.append((count.operations, count.syncs))
    assert counts[1][0] <= counts[0][0] <= 3000 and counts[1][1] <= counts[0][1] <= 30


@pytest.mark.filterwarnings("ignore:.*lru_cache")
@pytest.mark.parametrize(
    "name", ["masking", "features", "rotation_search", "hierarchy.matcher", "poses", "verifier"]
)
def test_an_inner_stage_compiles_to_one_graph(model, known, name):
    model = copy.deepcopy(model)
    model.traced = 2
    image = over(known[0][0], surface())
    expected = model(image).scores
    torch.compiler.reset()
    model.get_submodule(name).compile(backend="eager", fullgraph=True)
    torch.testing.assert_close(model(image).scores, expected, atol=1e-4, rtol=0)
