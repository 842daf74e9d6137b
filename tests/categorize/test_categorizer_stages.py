"""Each stage of the categorizer, against plain loops and known geometry."""

import functools
import itertools
import math

import numpy as np
import pytest
import torch
from categorize.pictures import LETTER, clutter, cut, moved, over, painted, polygon, surface
from PIL import Image
from scipy import linalg, ndimage
from skimage.measure import regionprops

import gpuvis as gv
from gpuvis.categorize import (
    BlockVerifier,
    ColourHistogram,
    Framing,
    Occlusion,
    OrientationMap,
    RotationSearch,
    SurfaceMask,
    Texture,
)
from gpuvis.categorize.align.occlusion import nothing_hidden
from gpuvis.categorize.compare import colour, texture, verification
from gpuvis.categorize.describe.describer import Describer
from gpuvis.categorize.describe.feature_map import orders_of, sampled
from gpuvis.categorize.detect.suppression import shared_areas, survivors
from gpuvis.categorize.locate.components import connected_components
from gpuvis.categorize.locate.locator import Locator
from gpuvis.categorize.locate.regions import Kind
from gpuvis.categorize.pose import even_turns, similarity, turn_of
from gpuvis.categorize.sampling import resampled, smoothed


def located(image, device):
    locator = Locator(Framing(), SurfaceMask()).to(device)
    return locator, next(locator.chunks(gv.Images(image)))


def framed(image, device):
    locator, found = located(image, device)
    return locator.main_regions(found)


def test_resampled_squares_equal_pillows(device):
    plane = np.random.default_rng(0).random((64, 64), np.float32)
    boxes = np.array([[0, 0, 64, 64], [3.3, 20.1, 40.6, 57.4], [30, 50, 37, 57]])
    centre, half = (boxes[:, :2] + boxes[:, 2:]) / 64 - 1, (boxes[:, 2] - boxes[:, 0]) / 64
    given = (np.array([[plane, 1 - plane]]), np.full((3, 2), 64), np.zeros(3), centre, half)
    maps, size, rows, centre, half = (torch.tensor(x, device=device).float() for x in given)
    found = resampled(maps, size, rows.long(), centre, half, 20)
    for square, box in zip(found.cpu(), boxes, strict=True):
        wanted = np.array(Image.fromarray(plane).resize((20, 20), Image.BILINEAR, tuple(box)))
        np.testing.assert_allclose(square, [wanted, 1 - wanted], atol=1e-4)


def test_a_square_is_transparent_beyond_the_picture(device):
    views = located(np.full((16, 16), 255, np.uint8), device)[1].views
    one = torch.ones(1, 2, device=device)
    found = views.cut(one[:, 0].long() - 1, one, one[:, 0], 8)[0, 3].cpu()
    np.testing.assert_allclose(found, np.pad(np.ones((4, 4)), (0, 4)), atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 300), (300, 2), (5, 300)])
def test_the_surface_of_a_thin_picture_is_finite(device, shape):
    found = located(np.zeros(shape, np.uint8), device)[1]
    coarse = found.views.whole(64)
    assert not len(found.objects)
    assert all((model.deviation(coarse[:, :3]) < 1).all() for model in SurfaceMask()(coarse))


def best_tree(fixed, other, block, reach, stiffness):
    """The verifier's score, by recursion over all slips of all parts."""
    cells = fixed.shape[-1]
    padded = np.pad(other[:-1], [(0, 0), (reach, reach), (reach, reach)])

    def window(side, y, x):
        return np.outer(*((1 - abs(np.arange(side) - at) / block).clip(0) for at in (y, x)))

    def own_energy(y, x):
        return (window(cells, y, x) * fixed[:-1] ** 2).sum()

    def other_energy(y, x):
        return (window(len(padded[0]), y + reach, x + reach) * padded**2).sum()

    def weight(y, x):
        own, theirs = own_energy(y, x) * fixed[-1, y, x], other_energy(y, x) * other[-1, y, x]
        return own + verification.QUERY_SHARE * (theirs - own)

    @functools.cache
    def value(level, y, x, dy, dx):
        if max(y, x) >= cells:
            return 0
        if level == 0:
            there = padded[:, reach + dy :, reach + dx :][:, :cells, :cells]
            cross = (window(cells, y, x) * fixed[:-1] * there).sum()
            alike = max(2 * cross / (own_energy(y, x) + other_energy(y + dy, x + dx)), 0) ** 2
            return weight(y, x) * (alike + verification.LENIENCE * alike * (1 - alike))
        return sum(
            max(
                (1 - stiffness) ** (abs(v) + abs(u))
                * value(level - 1, y + j, x + i, dy + v, dx + u)
                for v, u in itertools.product((-1, 0, 1), repeat=2)
            )
            for j, i in itertools.product((0, 2**level), repeat=2)
        )

    roots, blocks = (itertools.product(range(0, cells, n), repeat=2) for n in (2 << reach, 2))
    return sum(value(reach, *at, 0, 0) for at in roots) / sum(weight(*at) for at in blocks)


@pytest.mark.parametrize(("cells", "reach"), [(6, 0), (7, 1), (10, 2), (12, 3)])
def test_the_verifier_equals_a_plain_loop_and_its_trace_sums_to_the_score(device, cells, reach):
    rng = np.random.default_rng(0)
    pair = rng.normal(size=(2, 4, cells, cells)) + 0.5
    pair[:, -1] = rng.random((2, cells, cells))
    maps = torch.tensor(pair, dtype=torch.float32, device=device)
    verifier = BlockVerifier(cells, 2.5, reach, 0.05).to(device)
    score, top = float(verifier(maps[:1], maps[1:])[0]), verifier.trace(*maps)[-1]
    assert score == pytest.approx(best_tree(*pair, 2.5, reach, 0.05), abs=1e-4)
    assert float(top.likeness @ top.weight) == pytest.approx(score, abs=1e-5)
    # Without a cost for slips, nothing is lost from one level to the next.
    supple = BlockVerifier(cells, 2.5, reach, 0).to(device)
    sums = [float(level.likeness @ level.weight) for level in supple.trace(*maps)]
    assert sums == pytest.approx([best_tree(*pair, 2.5, reach, 0)] * (reach + 1), abs=1e-4)


def test_the_trace_finds_a_shift(device):
    maps = torch.randn(4, 16, 16, generator=torch.Generator().manual_seed(0)).to(device)
    maps[-1] = 1
    blocks = BlockVerifier(16).to(device).trace(maps, maps.roll((-1, 2), (1, 2)))[0]
    assert (blocks.shift.median(0).values * 8).tolist() == [2, -1]


@pytest.mark.parametrize(("quarters", "mirror"), [(1, False), (2, False), (0, True), (3, True)])
def test_turning_features_equals_turning_the_picture(known, device, quarters, mirror):
    colours, stage = framed(known[0][0], device).canvas[:, :3], OrientationMap().to(device)
    changed = colours.flip(3) if mirror else colours
    features = stage(changed.rot90(-quarters, (2, 3)))
    angle = torch.tensor([[quarters * math.pi / 2]], device=device)
    pose = similarity(angle.new_ones(1), angle, angle.new_tensor(mirror).bool(), angle.new_zeros(2))
    back = sampled(features, orders_of(stage, features), pose, 48)[:, 0]
    torch.testing.assert_close(back, stage(colours), atol=5e-3, rtol=0)


@pytest.mark.parametrize(("degrees", "mirror"), [(0, False), (35, False), (200, False), (80, True)])
def test_rotation_search_peaks_at_the_true_turn(device, degrees, mirror):
    search = RotationSearch().to(device)
    describer = Describer(OrientationMap().to(device), search, {})
    images = polygon(LETTER), moved(polygon(LETTER), degrees, mirror=mirror)
    known, query = (describer(framed(image, device)) for image in images)
    orders = describer.orders(query.features)
    rings = search(query.coarse, orders, nothing_hidden(1, device))
    values = search.correlations(rings, known.spectra[None], known.energy[None], orders).flatten()
    angle, mirrored = (column[values.argmax()] for column in even_turns(search.turns, device))
    # Pillow turns anticlockwise on the screen.
    assert math.cos(angle - math.radians(-degrees)) > math.cos(math.radians(4))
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
    oval = polygon(np.c_[100 * np.cos(turn), 70 * np.sin(turn)])
    frames = framed([cut(oval, degrees), polygon(np.c_[np.cos(turn), np.sin(turn)], 90)], device)
    guesses = Occlusion().to(device)(frames.canvas[:, 3, ::2, ::2])
    direction = guesses.edge.new_tensor(
        [math.cos(math.radians(degrees)), math.sin(math.radians(degrees))]
    )
    alignment, best = (-guesses.edge[0, :, :2] @ direction).max(0)
    assert alignment > 0.99 and guesses.weight[0, best] > 0.9 > guesses.weight[1].min()
    to_original = frames.to_original[0]
    centre = to_original[:, :2] @ guesses.centre[0, best] + to_original[:, 2]
    assert centre.tolist() == pytest.approx([128, 128], abs=5)


def masked(picture, device):
    """The likeliest mask in the picture's pixels, and whether it is trusted."""
    region = framed(picture, device)
    side = region.canvas.shape[-1]
    (a, _, x), (_, b, y) = region.to_original[0].tolist()
    rows, columns = np.indices(picture.shape[:2])
    places = ((np.array([(rows - y) / b, (columns - x) / a]) + 1) * side - 1) / 2
    mask = ndimage.map_coordinates(region.canvas[0, 3].cpu().numpy(), places, order=1)
    return mask > 0.5, bool(region.kind == Kind.MASKED)


@pytest.mark.parametrize("shade", [(70, 90, 150), (30, 30, 30), (120, 170, 90)])
def test_surface_mask_recovers_the_true_mask(asked, device, shade):
    overlaps = []
    for picture in asked[0][::3]:
        mask, plain = masked(over(picture, surface(colour=shade)), device)
        truth = picture[..., 3] > 127
        overlaps.append(plain * (mask & truth).sum() / (mask | truth).sum())
    assert np.median(overlaps) > 0.95 and min(overlaps) > 0.75


def test_surface_mask_ignores_a_speck_and_declines_clutter(known, device):
    picture = over(known[0][1], surface())
    picture[20:24, 230:234] = 255
    assert not masked(picture, device)[0][15:30, 225:240].any()
    assert not masked(over(known[0][1], clutter()), device)[1]


@pytest.mark.parametrize("density", [0, 0.3, 0.6, 1])
def test_connected_components_equal_scipys(device, density):
    masks = np.random.default_rng(0).random((3, 70, 90)) < density
    masks[0, :, ::2] = masks[0, 0, 1::4] = masks[0, -1, 3::4] = True  # one long, winding path
    found, bound = connected_components(torch.from_numpy(masks).to(device))
    in_plane = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])
    wanted, found = ndimage.label(masks, in_plane)[0].ravel(), found.cpu().numpy().ravel()
    assert len(set(zip(found, wanted, strict=True))) == len(set(found)) == len(set(wanted))
    assert ((found == 0) == (wanted == 0)).all() and found.max() < bound


def test_the_colour_histogram_equals_a_plain_loop(known, device):
    region, bins, wanted = framed(known[0][2], device), 7, np.zeros((7, 7))
    small = smoothed(region.canvas[0], region.subject.shape[-1], 0.625).flatten(1)
    cells = (small[:3] / small[3].clamp(min=0.05)).T.tolist(), region.subject.flatten().tolist()
    for (red, green, blue), share in zip(*cells, strict=True):
        chroma = np.array([red - green, (red + green) / 2 - blue])
        chroma /= (red + green + blue) / 3 + colour.DARK
        place = ((chroma - colour.WARM).clip(-1, 1) + 1) / 2 * (bins - 1)
        wanted += share**2 * np.outer(*(1 - abs(place[:, None] - np.arange(bins))).clip(0))
    found = ColourHistogram(bins).describe(region).square().view(bins, bins)
    np.testing.assert_allclose(found.cpu(), wanted / wanted.sum(), atol=1e-5)


def test_colour_ignores_what_is_masked_out_and_grey_pictures(device):
    shape, stage = polygon(LETTER), ColourHistogram()
    red, blue = painted(shape, (200, 25, 25)), painted(shape, (25, 25, 200))
    red_on_blue = np.where(shape[..., 3:] > 0, red, blue)
    described = stage.describe(framed([red, red_on_blue, blue, shape], device))
    torch.testing.assert_close(described[0], described[1])
    assert stage(described, described[:1])[:, 0].tolist() == pytest.approx([0, 0, 1, 0], abs=0.02)
    assert not described[3].any()


def test_texture_is_the_logarithm_of_a_covariance_as_scipy_has_it(known, device):
    region = framed(known[0][2], device)
    weights = (region.subject / region.subject.sum()).flatten(1)[:, None]
    values = texture._responses(region.grey()[:, 0], weights, region.subject.shape[-1])[0]
    values, weights = values.cpu().numpy(), weights.flatten().cpu().numpy()
    covariance = np.cov(values, aweights=weights, ddof=0) + texture.FLOOR * np.eye(len(values))
    wanted = np.r_[linalg.logm(covariance).ravel(), values @ weights]
    np.testing.assert_allclose(Texture().describe(region)[0].cpu(), wanted, atol=2e-3)


def test_texture_ignores_a_turn_and_tells_stripes_from_dots(device):
    y, x = np.indices((256, 256)) - 128
    disc = 255 * (np.hypot(x, y) < 100)
    patterns = np.sin(x / 3) > 0, np.sin(x / 4) * np.sin(y / 4) > 0.4
    stripes, dots = (np.dstack([200 * p] * 3 + [disc]).astype(np.uint8) for p in patterns)
    stage = Texture()
    described = stage.describe(framed([stripes, moved(stripes, 55, 0.8), dots], device))
    distances = stage(described, described)
    wanted = torch.cdist(described.double(), described.double()).float()
    torch.testing.assert_close(
        distances / distances.max(), wanted / wanted.max(), atol=2e-3, rtol=0
    )
    assert distances[0, 1] < 0.3 * distances[0, 2]


def test_suppression_equals_a_greedy_loop(device):
    clash = np.triu(np.random.default_rng(0).random((80, 80)) < 0.05, 1)
    kept = []
    for row in range(80):
        if not clash[kept, row].any():
            kept.append(row)
    first, second = torch.from_numpy(clash).to(device).nonzero().T
    assert survivors(first, second, 80).nonzero()[:, 0].tolist() == kept


def test_shared_areas_equal_those_of_drawn_discs(device):
    discs = np.array([[100, 100, 60], [140, 110, 40], [90, 95, 20], [300, 300, 50]])
    y, x = np.indices((400, 400))
    drawn = [np.hypot(x - a, y - b) < 0.7 * half for a, b, half in discs]
    mask = np.hypot(*np.indices((64, 64)) - 31.5) < 0.7 * 32
    masks = torch.tensor(mask, device=device).float().expand(4, -1, -1)
    poses = masks.new_tensor([[[half, 0, a], [0, half, b]] for a, b, half in discs.tolist()])
    first, second, shared, area = (c.cpu().numpy() for c in shared_areas(masks, poses))
    np.testing.assert_allclose(4 * area, [disc.sum() for disc in drawn], rtol=0.05)
    found = dict(zip(zip(first, second, strict=True), 4 * shared, strict=True))
    for a, b in itertools.combinations(range(4), 2):
        wanted = (drawn[a] & drawn[b]).sum()
        assert found.get((a, b), 0) == pytest.approx(wanted, abs=0.08 * drawn[b].sum())
