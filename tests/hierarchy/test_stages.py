"""The codebook, the grouping and the conceptual space, each alone."""

import math

import pytest
import torch

from gpuvis.errors import GpuvisError, NotFittedError
from gpuvis.hierarchy import (
    Codebook,
    ConceptualSpace,
    Gestalt,
    Poses,
    RegionDetector,
    SynchronousMatcher,
)
from gpuvis.hierarchy.binding import H0


def sparse_patches():
    """(1, 600, 5, 5) patches that each show one of three patterns, which, and with what sign."""
    random = torch.Generator().manual_seed(0)
    patterns, kind = torch.randn(3, 5, 5, generator=random), torch.arange(600) % 3
    amount = torch.randn(600, generator=random)
    amount += 0.5 * amount.sign()
    noise = 0.01 * torch.randn(600, 5, 5, generator=random)
    return (patterns[kind] * amount[:, None, None] ** 3 + noise)[None], kind, amount > 0


@pytest.mark.parametrize("signed", [False, True])
def test_words_are_the_patterns_in_the_patches(signed, device):
    patches, kind, positive = sparse_patches()
    codebook = Codebook(3, signed).to(device).fit(patches)
    words = codebook(patches.to(device), torch.tensor([[0]], device=device))[0, 0].cpu()
    strong = patches[0].flatten(1).norm(dim=1) > 5
    truth = (2 * kind + positive if signed else kind)[strong]
    pairs = set(zip(truth.tolist(), words[strong].tolist(), strict=True))
    assert len(pairs) == len(words[strong].unique()) == 3 * (1 + signed)


def test_a_mirrored_codebook_reads_flipped_patches_alike(device):
    patches, first = sparse_patches()[0].to(device), torch.tensor([[0]], device=device)
    codebook = Codebook().to(device).fit(patches)
    assert torch.equal(codebook(patches.flip(2), first, first == 0), codebook(patches, first))


def grouped(device, x=3.0, radius=5.0, angle=0.2, word=1, edge=True):
    rows = [[0, 0, 5, 1, 0], [x, 0, radius, math.cos(angle), math.sin(angle)]]
    geometry, words, edges = (
        torch.tensor([values], device=device) for values in (rows, [1, word], [True, edge])
    )
    return Gestalt()(H0.ungrouped(geometry.mT, words), edges)


def test_a_group_has_the_geometry_of_its_members(device):
    group = grouped(device)
    assert group.words.tolist() == [[1, -1]]
    assert group.groups.tolist() == [[0, 0]]
    expected = [1.5, 0, math.sqrt(25 + 3 * 1.5**2), math.cos(0.1), math.sin(0.1)]
    assert group.geometry[0, :, 0].tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "change", [{"x": 9.0}, {"radius": 12.0}, {"angle": 1.0}, {"word": 2}, {"edge": False}]
)
def test_each_gestalt_rule_keeps_regions_apart(change, device):
    group = grouped(device, **change)
    assert group.groups.tolist() == [[0, 1]]
    assert torch.allclose(group.geometry, group.regions, atol=1e-5)


def test_bins_follow_the_moments_of_real_pairs(device):
    attributes = torch.rand(5, 2, 3, 50, generator=torch.Generator().manual_seed(0)).to(device)
    real = (torch.arange(50, device=device) < 30).expand(2, 3, 50)
    space = ConceptualSpace(deviations=(2, 2, 2), narrowest=0.01).to(device).fit(attributes, real)
    deviation, mean = torch.std_mean(attributes[:4, ..., :30].movedim(0, 2), 3, correction=0)
    assert torch.allclose(space.centres, mean)
    assert torch.allclose(space.steps, 2 * deviation)


def test_codes_differ_exactly_where_a_bin_does(device):
    space = ConceptualSpace(learned=False).to(device)
    space.fit(torch.zeros(5, 1, 1, 1, device=device), torch.ones(1, 1, 1, device=device) > 0)
    bins = torch.cartesian_prod(*[torch.tensor([-16.0, -1, 0, 15])] * 4, torch.arange(4.0)).T

    def codes(offset):
        attributes = bins.to(device, copy=True)
        attributes[:4] = (attributes[:4] + offset) * space.steps[0].T + space.centres[0].T
        return space(attributes[:, None], torch.tensor([0], device=device), 1)

    assert codes(0).unique().numel() == bins.shape[1]
    assert torch.equal(codes(-0.45), codes(0.45))


def test_an_unfitted_stage_says_so():
    with pytest.raises(NotFittedError):
        Codebook()(torch.zeros(1, 1, 7, 7), torch.tensor([[0]]))


@pytest.mark.parametrize(
    ("stage", "setting"),
    [
        (RegionDetector, {"peaks": "corners"}),
        (RegionDetector, {"contrast": 0}),
        (RegionDetector, {"max_regions": 10**6}),
        (Codebook, {"filters": 0}),
        (Gestalt, {"angle": 90}),
        (ConceptualSpace, {"widths": (1, 0, 1)}),
        (SynchronousMatcher, {"levels": 40}),
        (SynchronousMatcher, {"beam": 2.5}),
        (SynchronousMatcher, {"field": (3, 2, 1)}),
        (Poses, {"tolerance": float("nan")}),
    ],
)
def test_a_bad_setting_is_named(stage, setting):
    with pytest.raises(GpuvisError, match=next(iter(setting))):
        stage(**setting)
