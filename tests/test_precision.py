"""The caller's precision settings neither change the functions' results nor are changed by them."""

import pytest
import torch

from gpuvis import bases, blocks, features, learn

CALLS = {
    "ssd": lambda x: blocks.ssd(x, x),
    "correlation": lambda x: blocks.correlation(x, x),
    "correlate": lambda x: blocks.correlate(x[None, None], x[:8, :9].view(8, 1, 3, 3)),
    "blur": lambda x: features.gaussian_blur(x, 2),
    "decompose": lambda x: bases.decompose(x, bases.haar_basis(64)),
    "reconstruct": lambda x: bases.reconstruct(x, bases.haar_basis(64)),
    "kmeans": lambda x: learn.kmeans(x[None] + 100, 8).centers,
    "nearest": lambda x: learn.nearest(x[None] + 100, x[None, :8] + 100),
    "pca": lambda x: learn.pca(x[None], 4).components,
}


@pytest.fixture
def values(device):
    return torch.rand(64, 64, generator=torch.Generator().manual_seed(0)).to(device)


@pytest.mark.parametrize("name", CALLS)
def test_autocast_changes_nothing(name, values):
    with torch.autocast(values.device.type):
        found = CALLS[name](values)
    torch.testing.assert_close(found, CALLS[name](values))


@pytest.mark.parametrize("name", ["correlate", "blur"])
def test_tf32_is_off_for_convolutions_and_then_as_before(name, values, monkeypatch):
    convolutions, convolve, seen = torch.backends.cudnn.conv, torch.nn.functional.conv2d, set()

    def watched(*args, **kwargs):
        seen.add(convolutions.fp32_precision)
        return convolve(*args, **kwargs)

    monkeypatch.setattr(torch.nn.functional, "conv2d", watched)
    CALLS[name](values)
    assert seen == {"ieee"}
    assert convolutions.fp32_precision == "tf32" and torch.backends.cudnn.allow_tf32
