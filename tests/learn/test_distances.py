import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gpuvis.errors import GpuvisError
from gpuvis.learn.distances import correlation, highest, ssd, zero_mean_ssd


def blocks(seed, *shape, device="cpu"):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed)).to(device)


def test_distances_follow_their_definitions(device):
    windows, templates = blocks(0, 2, 7, 12, device=device), blocks(1, 3, 12, device=device)
    difference = windows[:, :, None] - templates
    plain = difference.square().sum(3)
    torch.testing.assert_close(ssd(windows, templates), plain)
    torch.testing.assert_close(
        zero_mean_ssd(windows, templates), plain - 12 * difference.mean(3) ** 2
    )
    expected = torch.corrcoef(torch.cat([windows[1], templates]))[:7, 7:]
    torch.testing.assert_close(correlation(windows, templates)[1], expected)


@given(st.floats(-100, 100), st.floats(0.01, 100))
def test_brightness_and_contrast_are_ignored(offset, gain):
    windows, templates = blocks(0, 5, 16).double(), blocks(1, 4, 16).double()
    torch.testing.assert_close(
        zero_mean_ssd(windows + offset, templates), zero_mean_ssd(windows, templates)
    )
    torch.testing.assert_close(
        correlation(gain * windows + offset, templates), correlation(windows, templates)
    )


def test_each_channel_loses_its_own_mean():
    windows = blocks(0, 5, 3, 4)
    tinted = (windows + torch.tensor([[0.5], [0], [-0.2]])).flatten(1)
    assert zero_mean_ssd(tinted, windows.flatten(1), channels=3).diagonal().max() < 1e-5


def test_rows_against_themselves_are_about_zero(device):
    rows = (blocks(0, 26, 256, device=device) * 255).byte()
    distances = ssd(rows, rows)
    assert distances.min() >= 0
    assert distances.diagonal().max() < 1e-6 * distances.mean()


def test_bright_and_almost_constant_rows_keep_their_distances(device):
    rows = 250 + blocks(0, 26, 256, device=device)
    expected = (rows[:, None].double() - rows.double()).square().sum(2).float()
    torch.testing.assert_close(ssd(rows, rows), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("level", [0, 0.1, 254.3])
def test_flat_blocks_have_no_correlation(device, level):
    flat = torch.full((2, 49), level, device=device)
    assert not correlation(flat, torch.cat([flat, blocks(0, 3, 49, device=device)])).any()


def test_blocks_of_different_lengths_are_refused():
    with pytest.raises(GpuvisError, match=r"\(3, 4\) and \(2, 5\)"):
        ssd(blocks(0, 3, 4), blocks(0, 2, 5))


@given(st.integers(1, 3), st.integers(1, 9), st.integers(0, 70))
def test_highest_is_max_with_the_first_index(batch, count, size):
    scores = (blocks(size, batch, count, size) * 4).floor()
    value, index = highest(scores)
    assert value.equal(scores.max(1).values)
    assert index.equal(scores.max(1).indices)
