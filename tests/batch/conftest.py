import pytest
from PIL import Image

from gpuvis.categorize import Categorizer
from gpuvis.datasets import demo_pictures, demo_tray, save_pictures

CATEGORIES = ("cup", "fish", "key")


@pytest.fixture(scope="package")
def model(device):
    return Categorizer().to(device).fit(*demo_pictures(categories=CATEGORIES))


@pytest.fixture
def images(tmp_path, monkeypatch):
    """The working folder gets `images/`: twelve pictures, an empty file and a note."""
    monkeypatch.chdir(tmp_path)
    save_pictures("images", *demo_pictures(4, seed=1, categories=CATEGORIES, side=96))
    (tmp_path / "images/fish/empty.png").touch()
    (tmp_path / "images/notes.txt").touch()
    return "images"


@pytest.fixture
def scenes(tmp_path, monkeypatch):
    """The working folder gets `scenes/`: an empty file, a bare surface and two trays."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scenes").mkdir()
    (tmp_path / "scenes/a-broken.png").touch()
    Image.new("RGB", (80, 60), "grey").save("scenes/bare.png")
    for name, count in (("three", 3), ("two", 2)):
        tray = demo_tray(count, size=(128 * count, 128), categories=CATEGORIES)[0]
        Image.fromarray(tray).save(f"scenes/{name}.png")
    return "scenes"
