import copy
import ipaddress
import os
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest

from gpuvis.batch import categorize_files, detect_files
from gpuvis.batch import cluster as clusters
from gpuvis.batch.cluster import start_private_ray
from gpuvis.batch.worker import threads_per_worker
from gpuvis.categorize import Categorizer
from gpuvis.errors import GpuvisError

ray = pytest.importorskip("ray")
psutil = pytest.importorskip("psutil")


@pytest.fixture
def cluster():
    start_private_ray(num_cpus=2, num_gpus=0, object_store_memory=100 * 2**20)
    yield
    ray.shutdown()


def assert_same_rows(*tables):
    """A subclass has another fingerprint, and rounding may move a box by its last digit."""
    first, second = (pd.read_csv(table).drop(columns="model") for table in tables)
    pd.testing.assert_frame_equal(
        first.filter(like="score"), second.filter(like="score"), atol=1e-3
    )
    pd.testing.assert_frame_equal(first, second, atol=0.11, rtol=0.01)


def test_two_workers_give_the_same_rows_though_one_is_killed(model, images, cluster):
    class Mortal(Categorizer):
        def read(self, image, mask=None, *, scene=False):
            Path(f"worker-{os.getpid()}").touch()
            if "fish/006" in image and not Path("killed").exists():
                Path("killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return Categorizer.read(self, image, mask, scene=scene)

    shutil.copy("images/cup/000.png", os.fsdecode(b"images/caf\xe9.png"))
    mortal = copy.deepcopy(model)
    mortal.__class__ = Mortal
    categorize_files(mortal, images, "ray.csv", ray=True)
    categorize_files(model, images, "alone.csv")
    assert_same_rows("ray.csv", "alone.csv")
    assert Path("killed").exists() and len(list(Path().glob("worker-*"))) >= 2

    processes = {child.pid for child in psutil.Process().children(recursive=True)}
    sockets = [s for s in psutil.net_connections("tcp") if s.pid in processes]
    addresses = {ipaddress.ip_address(s.laddr.ip.removeprefix("::ffff:")) for s in sockets}
    assert addresses and all(address.is_loopback for address in addresses)


def test_detection_gives_the_same_rows_and_crops(model, scenes, cluster):
    count = sum(detect_files(model, scenes, "alone.csv", crops="crops").labels.values())
    shutil.rmtree("crops")
    detect_files(model, scenes, "ray.csv", crops="crops", ray=True)
    assert_same_rows("ray.csv", "alone.csv")
    assert len(list(Path("crops").glob("*/*.png"))) == count


def test_a_file_that_kills_every_worker_gets_an_error_row(model, images, cluster, monkeypatch):
    class Mortal(Categorizer):
        def read(self, image, mask=None, *, scene=False):
            if "fish/006" in image:
                os.kill(os.getpid(), signal.SIGKILL)
            return Categorizer.read(self, image, mask, scene=scene)

    monkeypatch.setattr(clusters, "TASKS_PER_WORKER", 1)
    mortal = copy.deepcopy(model)
    mortal.__class__ = Mortal
    summary = categorize_files(mortal, images, "ray.csv", ray=True)
    categorize_files(model, images, "alone.csv")
    found, wanted = (pd.read_csv(name, index_col="path") for name in ("ray.csv", "alone.csv"))
    assert summary.unreadable == 2 and "died" in found.error["images/fish/006.png"]
    assert found.index.equals(wanted.index)
    assert found.label.drop("images/fish/006.png").equals(wanted.label.drop("images/fish/006.png"))


def test_a_workers_error_is_reported_whole(model, images, cluster):
    class Faulty(Categorizer):
        def read(self, image, mask=None, *, scene=False):
            raise RuntimeError("CUDA error: illegal address\nCompile with TORCH_USE_CUDA_DSA")

    class Absent(Categorizer):
        def __setstate__(self, state):
            Categorizer.__setstate__(self, state)
            if os.getpid() != self.home:
                raise ImportError("libfoo is missing\nSee the manual")

    for kind, cause in (
        (Faulty, "RuntimeError: CUDA error: illegal"),
        (Absent, "libfoo is missing"),
    ):
        broken = copy.deepcopy(model)
        broken.__class__, broken.home = kind, os.getpid()
        with pytest.raises(GpuvisError, match=cause) as failure:
            categorize_files(broken, images, "ray.csv", ray=True)
        assert "\n" not in str(failure.value)


def test_a_gpu_worker_shares_the_cores_of_its_own_machine():
    assert threads_per_worker({"CPU": 16.0, "GPU": 4.0}, "cuda") == 4
    assert threads_per_worker({"GPU": 1.0}, "cuda") == threads_per_worker({"CPU": 8.0}, "cpu") == 1


def test_an_unchecked_release_of_ray_is_not_started(monkeypatch):
    monkeypatch.setattr(clusters, "version", lambda name: "3.0.0")
    monkeypatch.setattr(ray, "init", lambda *args, **options: pytest.fail("Ray was started"))
    with pytest.raises(GpuvisError, match="RAY_ADDRESS"):
        start_private_ray()
