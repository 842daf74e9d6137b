import pytest

import gpuvis as gv
from gpuvis.datasets import demo_pictures


@pytest.fixture(scope="session")
def known():
    """One upright RGBA picture of each demo category, and the labels."""
    return demo_pictures(1, seed=0, upright=True)


@pytest.fixture(scope="session")
def asked():
    """Other objects of those categories, at any place, size and angle."""
    return demo_pictures(3, seed=1)


@pytest.fixture(scope="session")
def model(known, device):
    """Fitted; a test that changes it must copy it."""
    return gv.Categorizer().to(device).fit(*known)
