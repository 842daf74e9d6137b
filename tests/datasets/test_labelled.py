import numpy as np
import pytest
import torch
from PIL import Image

from gpuvis.datasets import labelled_samples
from gpuvis.errors import GpuvisError


def folder_of(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4)).save(root / name)
    return root


def test_a_subfolder_is_one_object_and_a_loose_image_another(tmp_path):
    folder_of(tmp_path, "cup/a.png", "cup/red/1.png", "cup/red/2.png", "key/red/1.png")
    assert [(sample.label, sample.object) for sample in labelled_samples(tmp_path)] == [
        ("cup", "cup/a.png"),
        ("cup", "cup/red"),
        ("cup", "cup/red"),
        ("key", "key/red"),
    ]


def test_eth80_is_ordered_by_number_and_stray_pictures_are_left(tmp_path):
    names = [f"unpacked/car{n}/car{n}-090-000.png" for n in (11, 2, 1)]
    folder_of(tmp_path, *names, "unpacked/car2/maps/car2-090-000-map.png", "overview.png")
    samples = labelled_samples(tmp_path)
    assert [(s.label, s.object, s.view) for s in samples] == [
        ("car", f"car{n}", "090-000") for n in (1, 2, 11)
    ]
    assert [sample.mask is not None for sample in samples] == [False, True, False]


def test_images_in_memory_take_labels_as_text():
    samples = labelled_samples(torch.zeros(2, 3, 8, 8), torch.tensor([7, 7]))
    assert [(s.label, s.object) for s in samples] == [("7", "image 0"), ("7", "image 1")]


def test_data_that_cannot_be_labelled_is_refused(tmp_path):
    with pytest.raises(GpuvisError, match="no such folder"):
        labelled_samples(tmp_path / "missing")
    with pytest.raises(GpuvisError, match="no images"):
        labelled_samples(tmp_path)
    with pytest.raises(GpuvisError, match="holds splits"):
        labelled_samples(folder_of(tmp_path, "train/cup/a.png", "test/cup/b.png"))
    with pytest.raises(GpuvisError, match="no labels"):
        labelled_samples([np.zeros((4, 4))])
    with pytest.raises(GpuvisError, match="2 labels for 1 image"):
        labelled_samples([np.zeros((4, 4))], ["a", "b"])
