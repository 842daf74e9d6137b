import copy
import ipaddress
import os
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest

from gpuvis.batch import categorize_files
from gpuvis.batch.cluster import start_private_ray
from gpuvis.categorize import Categorizer

ray = pytest.importorskip("ray")
psutil = pytest.importorskip("psutil")


@pytest.fixture
def cluster():
    start_private_ray(num_cpus=2, num_gpus=0, object_store_memory=100 * 2**20)
    yield
    ray.shutdown()


def test_two_workers_give_the_same_rows_though_one_is_killed(model, images, cluster):
    class Mortal(Categorizer):
        def read(self, image, mask=None):
            Path(f"worker-{os.getpid()}").touch()
            if "fish/006" in image and not Path("killed").exists():
                Path("killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return Categorizer.read(self, image, mask)

    shutil.copy("images/cup/000.png", os.fsdecode(b"images/caf\xe9.png"))
    mortal = copy.deepcopy(model)
    mortal.__class__ = Mortal
    categorize_files(mortal, images, "ray.csv", ray=True)
    categorize_files(model, images, "alone.csv")
    pd.testing.assert_frame_equal(pd.read_csv("ray.csv"), pd.read_csv("alone.csv"), atol=1e-3)
    assert Path("killed").exists() and len(list(Path().glob("worker-*"))) >= 2

    processes = {child.pid for child in psutil.Process().children(recursive=True)}
    sockets = [s for s in psutil.net_connections("tcp") if s.pid in processes]
    addresses = {ipaddress.ip_address(s.laddr.ip.removeprefix("::ffff:")) for s in sockets}
    assert addresses and all(address.is_loopback for address in addresses)
