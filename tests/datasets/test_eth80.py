import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image

from gpuvis.datasets import ETH80, demo_picture
from gpuvis.errors import GpuvisError


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Points ETH80 at a small archive in the official layout on a loopback server."""
    for name in ("car1", "car11", "cup1"):
        folder = tmp_path / "source" / ETH80.base_folder / name
        (folder / "maps").mkdir(parents=True)
        for view in ("090-000", "066-153"):
            image = Image.fromarray(demo_picture(name[:3], len(name), side=32))
            image.convert("RGB").save(folder / f"{name}-{view}.png")
            image.getchannel("A").save(folder / "maps" / f"{name}-{view}-map.png")
    shutil.make_archive(tmp_path / "www" / "eth80", "gztar", tmp_path / "source")
    archive = tmp_path / "www" / "eth80.tar.gz"
    handler = partial(SimpleHTTPRequestHandler, directory=archive.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(ETH80, "url", f"http://127.0.0.1:{server.server_port}/{archive.name}")
        monkeypatch.setattr(ETH80, "sha256", hashlib.sha256(archive.read_bytes()).hexdigest())
        yield archive
        server.shutdown()


def test_download_unpacks_once_and_items_carry_their_mask(served, tmp_path):
    dataset = ETH80(tmp_path / "data", download=True)
    assert (dataset.classes, dataset.targets) == (["car", "cup"], [0, 0, 0, 0, 1, 1])
    image, target = dataset[5]
    np.testing.assert_array_equal(image, demo_picture("cup", 4, side=32))
    assert target == 1
    assert [path.name for path in (tmp_path / "data").iterdir()] == [ETH80.base_folder]
    served.unlink()
    assert len(ETH80(tmp_path / "data", download=True)) == 6
    assert len(ETH80(dataset.folder, "090-000", download=True)) == 3


def test_transforms_and_unknown_views(served, tmp_path):
    dataset = ETH80(tmp_path / "source", transform=np.shape, target_transform=str)
    assert dataset[0] == ((32, 32, 4), "0")
    with pytest.raises(GpuvisError, match="066-153, 090-000"):
        ETH80(tmp_path / "source", "090-001")


@pytest.mark.parametrize(("kept", "cause"), [(200, "wrong checksum"), (0, "404")])
def test_a_failed_download_leaves_nothing(served, tmp_path, kept, cause):
    if kept:
        served.write_bytes(served.read_bytes()[:kept])
    else:
        served.unlink()
    with pytest.raises(GpuvisError, match=cause):
        ETH80(tmp_path / "data", download=True)
    assert not list((tmp_path / "data").iterdir())
    with pytest.raises(GpuvisError, match="download=True"):
        ETH80(tmp_path / "data")


def test_the_real_data_has_eight_categories_of_ten_objects(data):
    dataset = ETH80(data / "eth80", "090-000")
    assert np.bincount(dataset.targets).tolist() == [10] * 8
    assert dataset[0][0].mode == "RGBA"
