import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from gpuvis.core.counting import OperationCount
from gpuvis.errors import GpuvisError
from gpuvis.features import ScaleSpace, gaussian_blur
from gpuvis.features.extrema import hessian, neighbourhood_max, on_edge
from gpuvis.features.orientation import dominant_orientation
from gpuvis.features.patches import oriented_axes


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def coordinates(height, width):
    return torch.meshgrid(torch.arange(width) * 1.0, torch.arange(height) * 1.0, indexing="xy")


@given(st.integers(1, 70), st.integers(1, 70), st.floats(0.4, 9))
def test_blur_agrees_with_scipy(device, height, width, sigma):
    images = noise(2, 3, height, width)
    expected = ndimage.gaussian_filter(images.numpy(), (0, 0, sigma, sigma), mode="nearest")
    assert np.allclose(gaussian_blur(images.to(device), sigma).cpu(), expected, atol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"upsample": True}, {"levels": 2, "sigma": 0.9}])
def test_every_level_has_its_stated_blur_and_position(device, settings):
    x, y = coordinates(129, 161)
    blob = torch.exp(-((x - 80) ** 2 + (y - 64) ** 2) / (2 * 4**2))
    pyramid = ScaleSpace(octaves=2, **settings).to(device)(blob[None, None])
    for octave in pyramid.octaves:
        for level, sigma in zip(octave.gaussians[0].cpu(), octave.sigmas, strict=True):
            x = coordinates(*level.shape)[0] * octave.step
            weights = level / level.sum()
            assert (weights * x).sum() == pytest.approx(80, abs=0.01)
            assert (weights * (x - 80) ** 2).sum() == pytest.approx(16 + sigma**2 - 0.25, rel=0.02)


def test_patches_of_a_ramp_are_turned_and_need_no_sync(device):
    x, y = coordinates(200, 240)
    pyramid = ScaleSpace().to(device)((x + 2 * y)[None, None])
    sigma = torch.tensor([[1.0, 3.0, 9.0]], device=device)
    xy = torch.tensor([120.5, 99.25], device=device).expand(1, 3, 2)
    axes = oriented_axes(torch.full_like(sigma, 10), torch.full_like(sigma, math.pi / 2))
    with OperationCount() as count:
        patches = pyramid.patches(xy, axes, sigma, 3)
    expected = 319 + torch.tensor([[-10.0, 10, 30], [-20, 0, 20], [-30, -10, 10]])
    assert torch.allclose(patches.cpu(), expected, atol=0.02)
    assert count.syncs == 0


def test_patches_beyond_the_border_repeat_it(device):
    pyramid = ScaleSpace().to(device)(torch.full((1, 1, 50, 70), 0.7))
    sigma = torch.tensor([[1.0, 4.0, 99.0]], device=device)
    axes = oriented_axes(torch.full_like(sigma, 200), sigma)
    patches = pyramid.patches(torch.zeros(1, 3, 2, device=device), axes, sigma, 9)
    assert torch.allclose(patches.cpu(), torch.tensor(0.7), atol=1e-3)


@given(st.floats(-math.pi, math.pi))
def test_dominant_orientation_of_a_ramp(device, angle):
    x, y = coordinates(11, 11)
    found = dominant_orientation((x * math.cos(angle) + y * math.sin(angle)).to(device))
    assert math.cos(found - angle) > math.cos(math.radians(3.5))


@pytest.mark.parametrize("radius", [1, 2])
def test_neighbourhood_max_is_max_pooling(radius):
    maps = noise(2, 3, 17, 12)
    assert torch.equal(neighbourhood_max(maps, radius), F.max_pool2d(maps, 2 * radius + 1, 1))


def test_edge_test_tells_ridges_and_saddles_from_blobs():
    x, y = coordinates(3, 3)
    maps = torch.stack([x * x + 9 * y * y, x * x + 11 * y * y, (x + y) ** 2, x * y])
    assert on_edge(*hessian(maps)).flatten().tolist() == [False, True, True, True]


def test_bad_settings_are_refused():
    with pytest.raises(GpuvisError, match="levels is 0"):
        ScaleSpace(levels=0)
