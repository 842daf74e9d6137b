import math

import pytest
import torch

from gpuvis.features import RegionDetector, ScaleSpace


def coordinates(side=96):
    return torch.meshgrid([torch.arange(float(side))] * 2, indexing="xy")


def blob(x0, y0, sigma, side=96):
    x, y = coordinates(side)
    return (((x - x0) ** 2 + (y - y0) ** 2) / (-2 * sigma**2)).exp()[None]


@pytest.mark.parametrize("peaks", ["ridges", "extrema"])
def test_a_blob_is_found_at_its_centre_and_is_no_edge(peaks, device):
    regions = RegionDetector(peaks=peaks).to(device)(blob(30.3, 34, 2.5))[0]
    assert regions.xy[0].tolist() == pytest.approx([30.3, 34], abs=0.05)
    assert not regions.edge[0]


def test_a_shrunk_image_keeps_its_coordinates(device):
    small, large = RegionDetector().to(device)([blob(30, 34, 2.5), blob(301, 142, 10, side=512)])
    assert large.xy[0].tolist() == pytest.approx([301, 142], abs=0.3)
    assert large.radius[0].item() == pytest.approx(4 * small.radius[0].item())


def test_regions_line_a_contour_and_point_to_its_bright_side(device):
    x, y = coordinates()
    disc = (30 - torch.hypot(x - 48, y - 48)).clamp(0, 1) * (0.3 + 0.7 * x / 96)
    regions = RegionDetector().to(device)(disc[None])[0]
    inwards = torch.view_as_complex(48 - regions.xy)
    assert regions.edge.float().mean() > 0.9
    assert (inwards.abs() - 30).abs().max() < 4
    assert (regions.angle - inwards.angle()).cos().min() > 0.95
    assert inwards.angle().sort().values.diff().max() < math.radians(25)  # the faint side too
    assert torch.allclose(regions.patches.flatten(1).norm(dim=1), torch.ones_like(regions.radius))


def test_blank_and_tiny_images_have_no_regions(device):
    faint = 0.5 + torch.rand(1, 64, 64, generator=torch.Generator().manual_seed(0)) / 255
    images = [torch.zeros(1, 40, 50), faint, torch.ones(1, 1, 1), torch.eye(2)[None], blob(9, 9, 2)]
    found = RegionDetector(ScaleSpace(octaves=4)).to(device)(images)
    assert [len(regions) > 0 for regions in found] == [False] * 4 + [True]
    assert found[0].patches.shape == (0, 7, 7)


def test_regions_do_not_depend_on_the_batch(prototypes, device):
    detector = RegionDetector().to(device)
    together, alone = detector(prototypes)[3], detector(prototypes[3])[0]
    assert torch.allclose(together.xy, alone.xy, atol=1e-3)
    assert torch.allclose(together.patches, alone.patches, atol=1e-3)
