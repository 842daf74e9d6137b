import os
from pathlib import Path

import matplotlib
import pytest
import torch
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def data():
    """The folder of real test images."""
    folder = os.environ.get("GPUVIS_DATA")
    if not folder:
        pytest.skip("needs real images: set GPUVIS_DATA (see docs/contributing.md)")
    return Path(folder).resolve()
