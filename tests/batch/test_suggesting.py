import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gpuvis.batch import suggest_files
from gpuvis.categorize import Categorizer, network
from gpuvis.errors import GpuvisError


def test_the_picks_are_the_models_and_are_not_picked_again(images):
    files = sorted(Path(images).glob("*/0*"))
    wanted = [files[at].read_bytes() for at in Categorizer().suggest(files, 5)]
    first = suggest_files(Categorizer(), images, 3, "images/to-label")
    assert first.errors == ["images/fish/empty.png: the file is empty; copy it again"]
    Path("images/to-label/cup").mkdir()
    first.copies[0] = first.copies[0].rename("images/to-label/cup/mine.png")
    second = suggest_files(Categorizer(), images, 2, "images/to-label")
    assert [copy.read_bytes() for copy in first.copies + second.copies] == wanted
    assert (second.images, second.copies[0].name[:4]) == (12, "004-")


def test_a_model_asks_for_what_it_lacks(images):
    model = Categorizer().fit(["images/cup/000.png", "images/key/008.png"], ["cup", "key"])
    made = suggest_files(model, images, 99, "to-label")
    assert len(made.copies) == 10
    assert made.copies[0].read_bytes() in [f.read_bytes() for f in Path("images/fish").iterdir()]
    with pytest.raises(GpuvisError, match="no image is left"):
        suggest_files(model, images, 1, "to-label")


def test_a_page_and_a_mask_travel_in_one_file(images):
    cup, key = (Image.open(f"images/{name}.png") for name in ("cup/000", "key/008"))
    cup.convert("RGB").save("a.png")
    cup.getchannel("A").save("a_mask.png")
    cup.save("scan.tif", save_all=True, append_images=[key])
    made = suggest_files(Categorizer(), ["a.png", "scan.tif"], 3, "to-label")
    alphas = sorted(np.array(Image.open(copy))[..., 3].tobytes() for copy in made.copies)
    assert alphas == sorted(picture.getchannel("A").tobytes() for picture in (cup, cup, key))


def test_too_many_or_no_readable_images_leave_no_folder(images, monkeypatch):
    shutil.copy("images/notes.txt", "images/notes.png")
    with pytest.raises(GpuvisError, match="no image can be read"):
        suggest_files(Categorizer(), "images/notes.png", 3, "to-label")
    monkeypatch.setattr(network, "MAX_IMAGES", 12)
    with pytest.raises(GpuvisError, match="at most 12 images, not 14"):
        suggest_files(Categorizer(), images, 3, "to-label")
    assert not Path("to-label").exists()
