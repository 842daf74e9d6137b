from pathlib import Path

import pytest
from PIL import Image

from gpuvis.core import Images
from gpuvis.datasets import demo_picture, labelled_samples
from gpuvis.errors import GpuvisError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FISH, PEAR = (Image.fromarray(demo_picture(name, 0)) for name in ("fish", "pear"))
PHOTOGRAPH = Image.linear_gradient("L").resize(FISH.size)


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(files):
    for name, image in files.items():
        Path("p", name).parent.mkdir(parents=True, exist_ok=True)
        image.save(Path("p", name))


@pytest.mark.parametrize(
    ("image", "other", "content"),
    [
        ("ski.png", "ski_mask.png", PEAR),
        ("city.png", "maps/city-map.png", PEAR),
        ("images/1.png", "masks/1.png", PEAR),
        ("images/1.png", "masks/1.png", PHOTOGRAPH),
    ],
)
def test_a_category_that_would_be_taken_for_masks_is_refused(image, other, content):
    save({image: FISH, other: content})
    for read in (lambda: Images("p").labelled(), lambda: labelled_samples("p")):
        with pytest.raises(GpuvisError, match=f"p/{other}: is named like a mask"):
            read()


@pytest.mark.parametrize("name", ["fish_mask.png", "masks/fish.png"])
@pytest.mark.parametrize("mask", [FISH.getchannel("A"), FISH], ids=["plain", "cut-out"])
def test_a_real_mask_is_no_category(name, mask):
    save({"fish.png": FISH.convert("RGB"), name: mask})
    assert Images("p").labelled() == ["fish"]


def test_a_folder_without_an_image_is_named():
    save({"fish/1.png": FISH, "outlines/1.png": FISH.getchannel("A"), ".cache/1.png": FISH})
    Path("p/pear").mkdir()
    Path("p/pear/1.svg").touch()
    with pytest.warns(UserWarning) as caught:
        assert Images("p", masks="p/outlines").labelled() == ["fish"]
    assert [str(warning.message).partition(":")[0] for warning in caught] == ["p/pear"]
