"""`propagate`, `similarity` and `suggest`, which compare images with each other."""

import numpy as np
import pytest
import torch

import gpuvis as gv
from gpuvis.categorize import Propagation
from gpuvis.datasets import demo_pictures

BLANK = np.zeros((50, 50), np.uint8)


def propagated(distances, sizes, within, between, device):
    """The (N, C) distances after propagation among groups of images of these sizes."""
    group = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    apart = torch.where(group[:, None] == group, within, between).fill_diagonal_(1000)
    apart += 0.1 * torch.rand(apart.shape, generator=torch.Generator().manual_seed(0))
    apart, other = (apart.minimum(apart.T)).to(device).topk(min(10, len(group)), largest=False)
    distances = torch.tensor(distances, device=device)
    return Propagation()(distances, other, apart, torch.ones_like(other[:, 0]) > 0)


def test_propagation_corrects_an_image_by_its_neighbours(device):
    distances = [[18.0, 22]] * 4 + [[20.2, 19.8]] + [[22.0, 18]] * 5
    spread = propagated(distances, [5, 5], 15.0, 25.0, device)
    assert spread.argmin(1).tolist() == [0] * 5 + [1] * 5
    assert spread.amin(1).tolist() == pytest.approx([min(row) for row in distances])


def test_propagation_does_not_outvote_a_rare_category(device):
    spread = propagated([[18.0, 22]] * 6 + [[21.0, 18]], [6, 1], 15.0, 21.0, device)
    assert spread.argmin(1).tolist() == [0] * 6 + [1]


@pytest.mark.parametrize("others", [0, 3])
def test_propagation_does_not_hand_a_large_category_to_an_absent_lookalike(device, others):
    distances = [[14.0, 15.6, 26]] * 9 + [[26.0, 26, 19]] * others
    spread = propagated(distances, [9, others], 14.0, 26.0, device)
    assert spread.argmin(1).tolist() == [0] * 9 + [2] * others


def test_propagate_leaves_a_blank_and_a_lone_image_as_they_are(model, asked):
    images = [*asked[0][:6], BLANK]
    assert model.propagate(images).labels == [*asked[1][:6], None]
    assert torch.equal(model.propagate(images[0]).scores, model(images[0]).scores)


def test_propagate_loses_nothing_with_unequal_categories(model, asked):
    many = demo_pictures(30, seed=3, categories=["pear"], side=96)
    images, truth = many[0] + asked[0][::3], np.array(many[1] + asked[1][::3])
    plain, shared = model(images), model.propagate(images)
    assert ((shared.labels == truth) >= (plain.labels == truth)).all()
    assert shared.confidence.min() > 0 and shared.confidence.max() <= 1


def test_similarity_needs_no_fit_and_groups_the_categories(asked, device):
    matrix = gv.Categorizer().to(device).similarity([*asked[0], BLANK])
    assert torch.equal(matrix, matrix.T) and (matrix.diag() == 1).all()
    assert matrix.min() >= 0 and matrix.max() <= 1 and not matrix[-1, :-1].any()
    nearest = matrix.fill_diagonal_(0)[:-1].argmax(1)
    assert [asked[1][other] for other in nearest] == asked[1]
    assert gv.Categorizer().to(device).similarity(asked[0][0]).tolist() == [[1]]


def test_suggest_picks_each_category_and_no_blank(asked, device):
    picks = gv.Categorizer().to(device).suggest([*asked[0], BLANK], 30)
    assert sorted(picks) == list(range(24))
    assert {asked[1][pick] for pick in picks[:8]} == set(asked[1])


def test_after_a_fit_suggest_picks_what_the_model_lacks(known, asked, device):
    model = gv.Categorizer().to(device).fit(known[0][:6], known[1][:6])
    assert {asked[1][pick] for pick in model.suggest(asked[0], 2)} == set(known[1][6:])
