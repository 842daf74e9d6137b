"""Each stage of the categorizer, against plain loops and known geometry."""

import itertools
import math

import numpy as np
import pytest
import torch
from categorize.pictures import LETTER, clutter, cut, moved, over, polygon, surface
from PIL import Image
from skimage.measure import regionprops

import gpuvis as gv
from gpuvis.categorize import (
    BlockVerifier,
    ColourHistogram,
    Framing,
    Occlusion,
    OrientationMap,
    Propagation,
    RotationSearch,
    SurfaceMask,
)
from gpuvis.categorize.feature_map import orders_of, sampled
from gpuvis.categorize.geometry import resampled, similarity, turn_of
from gpuvis.categorize.invariance import Invariance, even_turns
from gpuvis.categorize.network import Neighbours
from gpuvis.categorize.occlusion import nothing_hidden
from gpuvis.categorize.views import squared


def framed(image, device):
    batch = next(gv.Images(image).batches(device))
    return Framing().to(device)(squared(batch, 256))


def test_resampled_squares_equal_pillows(device):
    plane = np.random.default_rng(0).random((64, 64), np.float32)
    boxes = np.array([[0, 0, 64, 64], [3.3, 20.1, 40.6, 57.4], [30, 50, 37, 57]])
    centre, half = (boxes[:, :2] + boxes[:, 2:]) / 64 - 1, (boxes[:, 2:3] - boxes[:, :1]) / 64
    given = (np.broadcast_to([plane, 1 - plane], (3, 2, 64, 64)), centre, half)
    found = resampled(*(torch.tensor(x, dtype=torch.float32, device=device) for x in given), 20)
    for square, box in zip(found.cpu(), boxes, strict=True):
        wanted = np.array(Image.fromarray(plane).resize((20, 20), Image.BILINEAR, tuple(box)))
        np.testing.assert_allclose(square, [wanted, 1 - wanted], atol=1e-4)


def test_a_square_is_empty_beyond_the_picture(device):
    one = torch.ones(1, 1, 16, 16, device=device)
    found = resampled(one, one[0, 0, :1, :2], one[0, 0, :1, :1], 8)[0, 0].cpu()
    np.testing.assert_allclose(found, np.pad(np.ones((4, 4)), (0, 4)), atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 300), (300, 2), (5, 300)])
def test_the_mask_of_a_thin_picture_is_finite(device, shape):
    views = squared(next(gv.Images(np.zeros(shape, np.uint8)).batches(device)), 256)
    assert (SurfaceMask().to(device)(views.pixels[:, :3], views.extent)[0] == 0).all()


def test_verifier_equals_a_plain_loop(device):
    cells, reach, block, stiffness = 6, 2, 2.5, 0.02
    fixed, other = np.random.default_rng(0).normal(size=(2, 3, cells, cells)) + 0.5
    padded = np.pad(other, [(0, 0), (reach, reach), (reach, reach)])
    total = weight = 0
    for y, x in itertools.product(range(0, cells, 2), repeat=2):

        def tent(side, at):
            return (1 - abs(np.arange(side) - at) / block).clip(0)

        window = np.outer(tent(cells, y), tent(cells, x))
        energy, best = (window * fixed**2).sum(), 0
        for dy, dx in itertools.product(range(2 * reach + 1), repeat=2):
            cross = (window * fixed * padded[:, dy : dy + cells, dx : dx + cells]).sum()
            there = np.outer(tent(len(padded[0]), y + dy), tent(len(padded[0]), x + dx))
            kept = 1 - stiffness * ((dy - reach) ** 2 + (dx - reach) ** 2)
            best = max(best, kept * 2 * cross / (energy + (there * padded**2).sum()))
        total, weight = total + energy * best**2, weight + energy
    maps = torch.tensor(np.stack([fixed, other]), dtype=torch.float32, device=device)
    score = BlockVerifier(cells, block, reach, stiffness).to(device)(maps[:1], maps[1:])
    assert float(score) == pytest.approx(total / weight, abs=1e-4)


@pytest.mark.parametrize(("quarters", "mirror"), [(1, False), (2, False), (0, True), (3, True)])
def test_turning_features_equals_turning_the_picture(known, device, quarters, mirror):
    colours, stage = framed(known[0][0], device).canvas[:, :3], OrientationMap().to(device)
    changed = colours.flip(2) if mirror else colours
    features = stage(changed.rot90(-quarters, (2, 3)))
    angle = torch.tensor([[quarters * math.pi / 2]], device=device)
    pose = similarity(angle.new_ones(1), angle, angle.new_tensor(mirror).bool(), angle.new_zeros(2))
    back = sampled(features, orders_of(stage, features), pose, 48)[:, 0]
    torch.testing.assert_close(back, stage(colours), atol=5e-3, rtol=0)


@pytest.mark.parametrize(("degrees", "mirror"), [(0, False), (35, False), (200, False), (80, True)])
def test_rotation_search_peaks_at_the_true_turn(device, degrees, mirror):
    stage, search = OrientationMap().to(device), RotationSearch().to(device)
    rings = []
    for image in (polygon(LETTER), moved(polygon(LETTER), degrees, mirror=mirror)):
        features = stage(framed(image, device).canvas[:, :3])
        orders = orders_of(stage, features)
        rings.append(search(features, orders, nothing_hidden(1, device)))
    values = search.correlations(
        rings[1], rings[0].spectra, rings[0].energy[None], orders, Invariance()
    ).flatten()
    angle, mirrored = (column[values.argmax()] for column in even_turns(search.turns, device))
    # Pillow turns anticlockwise on the screen, and negating x is negating y and half a turn.
    assert math.cos(angle - math.radians(180 * mirror - degrees)) > math.cos(math.radians(4))
    assert mirrored == mirror and 0.9 < values.max() < 1.02


def test_turn_of_undoes_similarity(device):
    angle, mirrored = even_turns(7, device)
    found = turn_of(similarity(angle + 1, angle, mirrored, angle.new_ones(2)))
    torch.testing.assert_close((found[0] - angle).cos(), torch.ones_like(angle))
    assert torch.equal(found[1], mirrored)


def test_framing_centres_and_scales_as_scikit_image_measures(device):
    image = moved(polygon(LETTER), 25, 0.7, (120, 40))[:250]
    frames = framed(image, device)
    before = regionprops((image[..., 3] > 127).astype(int))[0]
    after = regionprops((frames.canvas[0, 3] > 0.5).int().cpu().numpy())[0]
    assert after.centroid == pytest.approx((47.5, 47.5), abs=0.3)
    assert math.sqrt(sum(after.inertia_tensor_eigvals)) == pytest.approx(22, abs=0.3)
    assert frames.to_original[0, :, 2].tolist() == pytest.approx(before.centroid[::-1], abs=0.3)


def test_a_long_thin_part_stays_on_the_canvas(device):
    pan = [(-110, -40), (-30, -40), (-30, -4), (120, -4), (120, 4), (-30, 4), (-30, 40), (-110, 40)]
    frames = framed(polygon(pan), device)
    right_edge = frames.to_original[0, 0, 2] + frames.to_original[0, 0, 0]
    assert right_edge > 128 + 120 - 12


@pytest.mark.parametrize("degrees", [0, 100, 225])
def test_a_guess_finds_the_whole_object_behind_a_cut(device, degrees):
    turn = np.linspace(0, 2 * np.pi, 60)
    frames = framed(cut(polygon(np.c_[100 * np.cos(turn), 70 * np.sin(turn)]), degrees), device)
    guesses = Occlusion().to(device)(frames.canvas[:, 3, ::2, ::2])
    direction = guesses.edge.new_tensor(
        [math.cos(math.radians(degrees)), math.sin(math.radians(degrees))]
    )
    alignment, best = (-guesses.edge[0, :, :2] @ direction).max(0)
    assert alignment > 0.99 and guesses.weight[0, best] > 0.9 > guesses.weight.min()
    to_original = frames.to_original[0]
    centre = to_original[:, :2] @ guesses.centre[0, best] + to_original[:, 2]
    assert centre.tolist() == pytest.approx([128, 128], abs=5)


def masked(picture, device):
    colours = torch.from_numpy(picture).permute(2, 0, 1)[None].to(device) / 255
    mask, plain = SurfaceMask().to(device)(colours, colours.new_ones(1, 2))
    return mask[0, 0].cpu().numpy() > 0.5, bool(plain)


@pytest.mark.parametrize("colour", [(70, 90, 150), (30, 30, 30), (120, 170, 90)])
def test_surface_mask_recovers_the_true_mask(asked, device, colour):
    overlaps = []
    for picture in asked[0][::3]:
        mask, plain = masked(over(picture, surface(colour=colour)), device)
        truth = picture[..., 3] > 127
        overlaps.append(plain * (mask & truth).sum() / (mask | truth).sum())
    assert np.median(overlaps) > 0.95 and min(overlaps) > 0.75


def test_surface_mask_ignores_a_speck_and_declines_clutter(known, device):
    picture = over(known[0][1], surface())
    picture[20:24, 230:234] = 255
    assert not masked(picture, device)[0][15:30, 225:240].any()
    assert not masked(over(known[0][1], clutter()), device)[1]


def test_colour_histogram_ignores_what_is_masked_out(device):
    stage = ColourHistogram()
    red, blue, grey = torch.tensor([[0.8, 0.1, 0.1], [0.1, 0.1, 0.8], [0.5] * 3], device=device)
    both = torch.stack([red, blue], 1)
    first = torch.tensor([1.0, 0.0], device=device)
    assert stage(both, first).square().sum().item() == pytest.approx(1)
    torch.testing.assert_close(stage(both, first), stage(red[:, None], first[:1]))
    assert stage(both, first) @ stage(both, 1 - first) == 0
    assert not stage(grey[:, None], first[:1]).any()


def cliques(sizes, within, between, device):
    group = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    likeness = torch.where(group[:, None] == group, within, between).fill_diagonal_(0)
    values, other = likeness.topk(min(14, len(group) - 1))
    return Neighbours(other.to(device), values.to(device))


def test_propagation_corrects_an_image_by_its_neighbours(device):
    scores = torch.tensor([[0.6, 0.4]] * 4 + [[0.49, 0.51]] + [[0.4, 0.6]] * 5, device=device)
    spread = Propagation()(scores, cliques([5, 5], 0.7, 0.3, device))
    assert spread.argmax(1).tolist() == [0] * 5 + [1] * 5
    torch.testing.assert_close(spread.amax(1), scores.amax(1))


def test_propagation_does_not_outvote_a_rare_category(device):
    scores = torch.tensor([[0.6, 0.4]] * 6 + [[0.45, 0.6]], device=device)
    spread = Propagation()(scores, cliques([6, 1], 0.7, 0.45, device))
    assert spread.argmax(1).tolist() == [0] * 6 + [1]


def test_propagate_leaves_a_blank_and_a_lone_image_as_they_are(model, asked):
    images = [*asked[0][:6], np.zeros((50, 50), np.uint8)]
    assert model.propagate(images).labels == [*asked[1][:6], None]
    assert torch.equal(model.propagate(images[0]).scores, model(images[0]).scores)


@pytest.mark.parametrize("others", [0, 3])
def test_propagation_does_not_hand_a_large_category_to_an_absent_lookalike(device, others):
    scores = torch.tensor([[0.8, 0.72, 0.2]] * 9 + [[0.2, 0.2, 0.55]] * others, device=device)
    spread = Propagation()(scores, cliques([9, others], 0.8, 0.2, device))
    assert spread.argmax(1).tolist() == [0] * 9 + [2] * others
