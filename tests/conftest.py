import os
import sys
from pathlib import Path

import matplotlib
import pytest
import torch
from hypothesis import settings

sys.path.append(str(Path(__file__).parents[1]))  # for `benchmarks`, which is not installed
pytest_plugins = ["devices.plugin"]

matplotlib.use("Agg")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_generate_tests(metafunc):
    """A test that takes a `device` runs on each one that there is."""
    if "device" in metafunc.fixturenames:
        names = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
        metafunc.parametrize("device", names, indirect=True, scope="session")


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def data():
    """The folder of real test images."""
    folder = os.environ.get("GPUVIS_DATA")
    if not folder:
        pytest.skip("needs real images: set GPUVIS_DATA (see docs/contributing.md)")
    return Path(folder).resolve()
