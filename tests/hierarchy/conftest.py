import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gpuvis.datasets import demo_pictures
from gpuvis.hierarchy import Hierarchy


def drawn(seed):
    """(8, 1, 96, 96) one upright demo object of each category."""
    pictures, _ = demo_pictures(seed=seed, upright=True, side=192)
    pixels = torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 255
    return F.avg_pool2d(pixels[:, 3:] * (0.3 + 0.7 * pixels[:, :3].mean(1, keepdim=True)), 2)


@pytest.fixture(scope="session")
def prototypes():
    return drawn(0)


@pytest.fixture(scope="session")
def others():
    return drawn(1)


@pytest.fixture(scope="session")
def fast(prototypes, device):
    return Hierarchy().to(device).fit(prototypes)


@pytest.fixture(scope="session")
def paper(prototypes, device):
    return Hierarchy.paper().to(device).fit(prototypes)


@pytest.fixture(params=["fast", "paper"])
def hierarchy(request, device):
    return request.getfixturevalue(request.param)
