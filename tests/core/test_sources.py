import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils import data
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import gpuvis as gv
from gpuvis.datasets import demo_pictures, save_pictures

PIXELS = torch.arange(6, dtype=torch.uint8).view(6, 1, 1, 1).expand(6, 3, 4, 5).contiguous()
TARGETS = torch.tensor([0, 0, 1, 1, 2, 2])
PAIRS = data.TensorDataset(PIXELS, TARGETS)


class Stream(data.IterableDataset):
    def __iter__(self):
        image, label = torch.empty_like(PIXELS[0]), torch.tensor(0)
        for own, target in PAIRS:
            yield image.copy_(own), label.copy_(target)


class Dicts(data.Dataset):
    def __init__(self):
        self.asked = []

    def __len__(self):
        return 6

    def __getitem__(self, index):
        self.asked.append(index)
        return {"image": PIXELS[index], "label": int(TARGETS[index])}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    pictures = demo_pictures(2, categories=["car", "key"], surface=True, side=96)
    return save_pictures(tmp_path_factory.mktemp("labelled"), *pictures)


EVERY = range(6)
FORMS = {
    "pairs": (PAIRS, EVERY),
    "dicts": (Dicts(), EVERY),
    "subset": (data.Subset(data.Subset(PAIRS, [5, 4, 1]), torch.tensor([2, 0])), [1, 5]),
    "concatenation": (data.Subset(PAIRS, [3]) + data.Subset(Dicts(), [0]), [3, 0]),
    "stream": (Stream(), EVERY),
    "loader": (data.DataLoader(PAIRS, 4), EVERY),
    "shuffled": (data.DataLoader(PAIRS, 4, shuffle=True, drop_last=True), EVERY),
    "sampler": (data.DataLoader(PAIRS, sampler=data.SubsetRandomSampler([4, 1])), [4, 1]),
    "batch sampler": (data.DataLoader(PAIRS, batch_sampler=[[2], [0, 5]]), [2, 0, 5]),
    "loader of a stream": (data.DataLoader(Stream()), EVERY),
    "collated as a list": (data.DataLoader(PAIRS, 4, collate_fn=list), EVERY),
    "collated as tuples": (
        data.DataLoader(
            Dicts(), 4, collate_fn=lambda b: [*zip(*(i.values() for i in b), strict=True)]
        ),
        EVERY,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_data_set_gives_its_images_and_labels_in_order(form):
    given, rows = FORMS[form]
    state, images = torch.get_rng_state(), gv.Images(given)
    assert [int(picture.pixels.max()) for picture in images.decoded(None, False)] == list(rows)
    assert images.labelled() == [str(int(TARGETS[row])) for row in rows]
    assert "stream" in form or torch.equal(state, torch.get_rng_state())


def test_a_map_style_data_set_is_read_on_demand():
    dataset = Dicts()
    images = gv.Images(data.DataLoader(dataset, 2))
    assert (images.names, images.labelled(list("abcdef"))[0]) == ([""] * 6, "a")
    assert dataset.asked == []
    next(images.batches(torch.device("cpu"), batch_size=2))
    assert dataset.asked == [0, 1]


def test_an_image_folder_brings_its_class_names_and_files(folder):
    plain, grey = ImageFolder(folder), ImageFolder(folder, v2.Grayscale())
    files = [path for path, _ in plain.samples]
    model = gv.Categorizer().fit(data.Subset(grey, [0, 2]))
    assert (model.labels, model.names) == (["car", "key"], files[::2])
    assert len(model.prototypes.pictures()[0].pixels) == 1
    result = model(data.DataLoader(plain, 3))
    assert result.names == files
    assert torch.equal(result.scores, model(folder).scores)
    assert model.fit(plain, plain.targets).labels == ["0", "0", "1", "1"]
    assert gv.Images(ImageFolder(folder, target_transform=lambda n: 1 - n)).labelled()[0] == "1"
    assert gv.evaluate(gv.Categorizer(), plain, trials=1, baseline=False).confusion.keys() == {
        "car",
        "key",
    }


def test_columns_of_paths_and_of_labels(folder):
    files = sorted(map(str, folder.glob("*/*")))
    table = pd.DataFrame({"path": files, "label": [3, 3, 5, 5], "mask": np.nan}, index=[9, 7, 8, 0])
    for column in (
        np.array(files),
        np.array(files)[:, None],
        table.path,
        table[["path"]],
        table.path.to_numpy(),
    ):
        assert gv.Images(column, table["mask"]).paths == files
    for labels in (
        table.label,
        table[["label"]],
        table.label.astype("category"),
        table[["label"]].to_numpy(),
    ):
        assert gv.Images(files).labelled(labels) == ["3", "3", "5", "5"]


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (pd.DataFrame({"path": ["a"], "label": ["b"]}), None, "pass one of them"),
        (np.array([["a", "b"], ["c", "d"]]), None, "one of its columns"),
        (pd.Series(["a.png", np.nan]), None, "image 1 is an empty cell"),
        (["a.png", "b.png"], pd.Series(["a", np.nan]), "1's label is empty"),
        (["a.png", "b.png"], pd.Series([1, None], dtype="Int64"), "1's label is empty"),
        (data.TensorDataset(PIXELS), None, "have no labels"),
        (data.TensorDataset(PIXELS, PIXELS), None, "label is a whole Tensor"),
        (data.DataLoader([{"photo": 1}]), None, "name one 'image'"),
    ],
)
def test_what_cannot_be_read_is_refused(images, labels, message):
    with pytest.raises(gv.GpuvisError, match=message):
        gv.Images(images).labelled(labels)
