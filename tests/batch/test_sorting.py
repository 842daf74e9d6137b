import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from batch.tables import labels, read
from PIL import Image

from gpuvis.batch import categorize_files
from gpuvis.batch.sorting import SortedFolders
from gpuvis.io.find import Search
from gpuvis.io.label_folders import folder_name
from gpuvis.io.ledger import LEDGER

either_way = pytest.mark.parametrize("copy", [False, True])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.png").write_text("image")


def sort(subfolder, copy=False, image="a.png"):
    folders = SortedFolders(Path("into"), copy)
    folders.add(image, subfolder)
    return folders.finish()


def contents():
    return {path.as_posix()[5:]: path.read_text() for path in Path("into").glob("*/*")}


@either_way
def test_sorting_again_leaves_one_entry_and_the_users_files(copy):
    Path("into/cup").mkdir(parents=True)
    Path("into/cup/a.png").write_text("mine")
    for label, entry in [
        ("cup", "cup/a-2.png"),
        ("cup", "cup/a-2.png"),
        ("../up", "%2E.%2Fup/a.png"),
        (None, "_no label/a.png"),
        ("_no label", "%5Fno label/a.png"),
    ]:
        assert sort(folder_name(label), copy) == 0
        assert contents() == {"cup/a.png": "mine", entry: "image"}
        assert Path("into", entry).is_symlink() != copy
    assert len(list(Path("into").glob("*/"))) == 2


def test_a_link_of_the_users_stays():
    Path("into/best").mkdir(parents=True)
    Path("into/best/a.png").symlink_to(Path("a.png").absolute())
    assert (sort("best"), sort("cup"), sort("key")) == (0, 1, 1)
    assert set(contents()) == {"best/a.png", "key/a.png"}


@either_way
def test_an_image_that_the_user_has_moved_stays_there(copy):
    sort("_unsure", copy)
    Path("into/key").mkdir()
    Path("into/_unsure/a.png").rename("into/key/checked.png")
    assert (sort("_unsure", copy), sort("cup", copy), sort("key", copy)) == (1, 1, 0)
    assert set(contents()) == {"key/checked.png"}
    assert [file.path for file in Search(["."]).found] == ["a.png"]


@pytest.mark.parametrize("changed", ["a.png", "into/cup/a.png"])
def test_a_copy_that_differs_from_its_original_is_never_removed(changed):
    sort("cup", copy=True)
    Path(changed).write_text("another image")
    before = contents()
    sort("key", copy=True)
    assert contents() == before | {"key/a.png": Path("a.png").read_text()}


@pytest.mark.parametrize("linked_back", [False, True])
def test_a_copy_that_is_the_last_of_its_image_is_never_removed(linked_back):
    sort("cup", copy=True)
    Path("a.png").unlink()
    if linked_back:
        Path("a.png").symlink_to("into/cup/a.png")
    sort("key", image="into/cup/a.png")
    assert contents() == {"cup/a.png": "image", "key/a.png": "image"}


@either_way
def test_one_subfolder_can_be_sorted_again(copy):
    sort("_unsure", copy)
    sort("cup", copy, "into/_unsure/a.png")
    assert contents() == {"cup/a.png": "image"}


def test_links_and_copies_replace_each_other():
    for copy in (False, True, False):
        sort("cup", copy)
        assert set(contents()) == {"cup/a.png"} and Path("into/cup/a.png").is_symlink() != copy


def test_a_torn_ledger_loses_only_its_last_line():
    sort("cup")
    with Path("into", LEDGER).open("a") as file:
        file.write('["cup/b.png", ["/so')
    sort("key")
    sort("fish")
    assert set(contents()) == {"fish/a.png"}


def test_copies_are_no_further_images(model, images):
    categorize_files(model, images, "first.csv", into="images/sorted", copy=True)
    assert not any(path.is_symlink() for path in Path("images/sorted").glob("*/*"))
    for inputs in (images, sorted(Path(images).iterdir(), reverse=True)):
        categorize_files(model, inputs, "again.csv")
        assert labels("again.csv") == labels("first.csv")
    shutil.copy("images/cup/000.png", "images/sorted/mine.png")
    assert categorize_files(model, images, os.devnull).images == 13


@pytest.mark.parametrize(
    ("least", "unsure", "labelled"), [(None, 1, 3), (0.7, 2, 1), (0, 0, 3), (0.1, 0, 3)]
)
def test_unsure_images_are_counted_and_set_aside(model, images, least, unsure, labelled):
    def doubt(module, args, result):
        confidence = torch.tensor([0.2, 0.6, 0.9, 0], device=model.device)[: len(result)]
        return replace(result, confidence=confidence, several=confidence > 0.8)

    Image.new("RGB", (50, 50)).save("images/cup/003.png")
    with model.register_forward_hook(doubt):
        for _ in range(2):  # the second time, all rows are kept
            summary = categorize_files(
                model, "images/cup", "out.csv", into="into", min_confidence=least, resume=True
            )
            assert (summary.unsure, summary.several) == (unsure, 1)
    table = read("out.csv")
    assert sum(bool(row["label"]) for row in table) == labelled and table[3]["x0"] == ""
    assert sorted(p.name for p in Path("into").glob("_unsure/*")) == ["000.png", "001.png"][:unsure]
    assert Path("into/_no label/003.png").exists() and len(list(Path("into").glob("*/*"))) == 4
