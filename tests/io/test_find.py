import os
from pathlib import Path

import pytest
from PIL import Image

from gpuvis.errors import GpuvisError
from gpuvis.io.find import Search, find_images, find_masks, label_of


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def pairs(search):
    return {found.path: found.mask and os.path.relpath(found.mask) for found in search.found}


def test_junk_is_passed_over_and_counted():
    touch("d/b/A.JPG", "d/a.png", "d/c.HEIC", "d/._a.png", "d/Thumbs.db", "d/notes.txt")
    touch("d/.ipynb_checkpoints/a.png", "d/__MACOSX/a.png", "d/b.png/x.gif")
    assert list(map(str, find_images("d"))) == ["d/a.png", "d/b/A.JPG", "d/b.png/x.gif", "d/c.HEIC"]
    assert Search(["d"]).passed_over == 3


def test_each_file_is_found_once():
    touch("d/z/a.png", "outside/b.png", "around.png")
    for link, target in {"d/a": "z", "d/z/up": "..", "d/top": "..", "d/o": "../outside"}.items():
        Path(link).symlink_to(target)
    Path("d/self").symlink_to("self")
    search = Search(["d", "d/z/a.png", Path("d/z").absolute()])
    assert list(pairs(search)) == ["d/o/b.png", "d/z/a.png"]


def test_a_named_file_counts_by_its_content():
    Image.new("L", (4, 4)).save("download", "PNG")
    Path("notes.txt").write_text("text")
    search = Search(["download", "notes.txt", "gone.png"])
    assert (list(pairs(search)), search.passed_over) == (["download", "gone.png"], 1)
    with pytest.raises(GpuvisError, match="phots: no such file or folder"):
        Search(["phots"])


def test_a_locked_folder_is_reported(monkeypatch):
    touch("d/a.png", "d/locked/b.png")
    scandir = os.scandir

    def refuse(folder):  # permissions do not stop root, which containers often run as
        if Path(folder).name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", refuse)
    errors = {found.path: found.error for found in Search(["d"]).found}
    assert errors == {"d/a.png": None, "d/locked": "the folder cannot be listed: permission denied"}
    with pytest.raises(GpuvisError, match="d/locked: "):
        find_images("d")


@pytest.mark.parametrize("mask", ["maps/a-map.png", "masks/a.png", "a_mask.png", "a.mask.jpg"])
def test_a_mask_beside_its_image(mask):
    touch("d/a.jpg", f"d/{mask}")
    for inputs in (["d"], ["d/a.jpg", f"d/{mask}"]):
        assert pairs(Search(inputs)) == {"d/a.jpg": f"d/{mask}"}
        assert Search(inputs).mask_files == 1


def test_masks_and_maps_can_be_categories():
    touch("d/hats/1.jpg", "d/masks/1.jpg", "d/maps/1.jpg", "d/gas_mask.png")
    touch("d/maps/city-map.png")
    assert list(pairs(Search(["d"])).values()) == [None] * 5


def test_a_map_whose_image_was_removed_is_still_a_mask():
    touch("d/a.png", "d/maps/a-map.png", "d/maps/b-map.png")
    assert pairs(Search(["d"])) == {"d/a.png": "d/maps/a-map.png"}


def test_masks_beside_a_folder_of_images_are_no_images():
    touch("d/images/1.jpg", "d/masks/1.png")
    assert find_images("d") == [Path("d/images/1.jpg")]


@pytest.mark.parametrize(
    "mask",
    ["a.png", "A.JPG", "a.jpg.png", "a_mask.tif", "mask_a.png", "cup/a.png", "cup/maps/a-map.png"],
)
@pytest.mark.parametrize("inputs", [["d"], ["d/cup"], ["d/cup/a.jpg"], ["d/cup", "d/m"]])
def test_names_in_a_folder_of_masks(mask, inputs):
    touch("d/cup/a.jpg", f"d/m/{mask}", "d/m/pear/a.png")
    assert pairs(Search(inputs, Path("d/m"))) == {"d/cup/a.jpg": f"d/m/{mask}"}


def test_the_images_folder_can_hold_the_masks():
    touch("d/a.png", "d/a_seg.png", "d/b.png")
    search = Search(["d"], Path("d"))
    assert pairs(search) == {"d/a.png": "d/a_seg.png", "d/b.png": None}
    assert "no mask in d" in search.found[1].error


@pytest.mark.parametrize(
    ("masks", "cause"),
    [
        (["m/cup/1.png"], "d/pear/1.jpg: no mask in m"),
        (["m/1.png"], "fits 2 images"),
        (["m/cup/1.png", "m/cup/1.bmp", "m/pear/1.png"], "keep one"),
        ([], "no such folder of masks"),
    ],
)
def test_missing_and_ambiguous_masks(masks, cause):
    touch("d/cup/1.jpg", "d/pear/1.jpg", *masks)
    with pytest.raises(GpuvisError, match=cause):
        find_masks(find_images("d"), Path("m"))


def test_labels():
    names = ["d/cup/x/1.png", "d/v1.5.png", os.fsdecode(b"d/caf\xe9/1.png")]
    assert [label_of(Path(name), Path("d")) for name in names] == ["cup", "v1.5", "caf\\xe9"]
