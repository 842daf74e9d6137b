"""A pretrained network as one more cue."""

import pytest
import torch
from categorize.pictures import LETTER, moved, painted, polygon
from safetensors.torch import load_file
from skimage import data as photographs
from torch import nn

import gpuvis as gv
from gpuvis.categorize import ColourHistogram, Embedding, Texture


def mean_colour(gain=1.0):
    """A network whose vector is a picture's mean colour."""
    mixing = nn.Conv2d(3, 3, 1, bias=False)
    mixing.weight.data = gain * torch.eye(3)[..., None, None]
    return nn.Sequential(mixing, nn.AdaptiveAvgPool2d(1))


@pytest.fixture(scope="module")
def letters():
    return [painted(polygon(LETTER, 1.7), rgb) for rgb in ((255, 0, 0), (0, 0, 255))]


def test_a_module_decides_what_the_other_cues_cannot(letters, device):
    blind = {"colour": ColourHistogram(weight=0), "texture": Texture(weight=0)}
    plain = gv.Categorizer(**blind).to(device).fit(letters, ["red", "blue"])
    model = gv.Categorizer(embedding=mean_colour(), **blind).to(device).fit(letters, plain.labels)
    images = [moved(letter, 90, side=256) for letter in letters]
    assert model(images).labels == ["red", "blue"]
    assert model(images).confidence.min() > 0.75 > plain(images).confidence.max()
    assert model.explain(images[0]).runner_up.costs["embedding"] > 0
    assert "embedding" in model.weights and "embedding" not in plain.weights


def test_a_file_holds_a_modules_hash_and_not_its_weights(letters, tmp_path):
    model = gv.Categorizer(embedding=mean_colour()).fit(letters, ["red", "blue"])
    model.save(tmp_path / "m")
    assert not any(name.startswith("embedding.") for name in load_file(tmp_path / "m"))
    with pytest.raises(gv.GpuvisError, match="load_state"):
        gv.load(tmp_path / "m")
    with pytest.raises(gv.GpuvisError, match="digest"):
        gv.Categorizer(embedding=mean_colour(2)).load_state(tmp_path / "m")
    again = gv.Categorizer(embedding=mean_colour()).load_state(tmp_path / "m")
    assert torch.equal(again(letters).scores, model(letters).scores)


def test_a_folder_serves_until_its_weights_change(letters, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path / "network")
    model = gv.Categorizer(embedding=tmp_path / "network").fit(letters, ["red", "blue"])
    model.save(tmp_path / "m")
    assert not any(name.startswith("embedding.") for name in load_file(tmp_path / "m"))
    assert torch.equal(gv.load(tmp_path / "m")(letters).scores, model(letters).scores)
    rebuilt = gv.Categorizer(embedding=tmp_path / "network").load_state(tmp_path / "m")
    assert torch.equal(rebuilt(letters).scores, model(letters).scores)

    transformers.ResNetModel(config).save_pretrained(tmp_path / "network")
    with pytest.raises(gv.GpuvisError, match="other weights"):
        gv.load(tmp_path / "m")(letters)
    with pytest.raises(gv.GpuvisError, match="digest"):
        gv.Categorizer(embedding=tmp_path / "network").load_state(tmp_path / "m")
    with pytest.raises(gv.GpuvisError, match="cannot be loaded"):
        gv.Categorizer(embedding=tmp_path).fit(letters, ["red", "blue"])


def test_dinov2_knows_a_photograph_by_a_part_of_it(device):
    embedding = Embedding("facebook/dinov2-small")
    try:
        embedding.load()
    except gv.GpuvisError as error:
        pytest.skip(str(error))
    names = ["astronaut", "chelsea", "coffee"]
    pictures = [getattr(photographs, name)() for name in names]
    model = gv.Categorizer(embedding=embedding).to(device).fit(pictures, names)
    parts = [picture[: len(picture) * 2 // 3, 60:360][:, ::-1] for picture in pictures]
    assert model(parts).labels == names
    assert model.explain(parts[1]).runner_up.costs["embedding"] > 3
