import pytest

from gpuvis.categorize import Categorizer
from gpuvis.datasets import demo_pictures, save_pictures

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
