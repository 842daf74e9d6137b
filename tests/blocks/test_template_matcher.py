import math

import cv2
import numpy as np
import pytest
import torch
from skimage import data

import gpuvis as gv
from gpuvis.blocks import TemplateMatcher
from gpuvis.blocks.coarse import CELL, promising_cells
from gpuvis.blocks.scores import score_tiles
from gpuvis.core.counting import OperationCount


def texture(seed, height, width):
    smooth = cv2.GaussianBlur(np.random.default_rng(seed).random((height, width)), (0, 0), 1.5)
    return cv2.normalize(smooth, None, 0, 1, cv2.NORM_MINMAX).astype(np.float32)


def pasted(scene, template, xy, angle=0.0, scale=1.0):
    """The scene with the template's centre at xy, and the (4, 2) corners that it gets."""
    height, width = template.shape
    centre = np.array([width - 1, height - 1]) / 2
    move = cv2.getRotationMatrix2D(centre, -math.degrees(angle), scale)
    move[:, 2] += np.array(xy) - centre
    size, mode = scene.shape[::-1], cv2.BORDER_REPLICATE
    drawn = cv2.warpAffine(template, move, size, flags=cv2.INTER_CUBIC, borderMode=mode).clip(0, 1)
    inside = cv2.warpAffine(np.ones_like(template), move, size) > 0
    outline = np.array([[[0, 0], [width, 0], [width, height], [0, height]]]) - 0.5
    return np.where(inside, drawn, scene), cv2.transform(outline, move)[0]


@pytest.mark.parametrize("metric", ["zncc", "zssd", "ssd"])
def test_finds_each_copy_once_to_a_fraction_of_a_pixel(device, metric):
    templates, scene = [texture(0, 21, 30), texture(1, 25, 25)], texture(2, 120, 160)
    places = [(0, (40.8, 30.3)), (0, (100.5, 90.0)), (1, (120.25, 29.6))]
    for number, xy in places:
        scene = pasted(scene, templates[number], xy)[0]
    hits = TemplateMatcher(metric).to(device).fit(templates, ["a", "b"])(scene)[0]
    assert hits.score.diff().max() <= 0
    hits = hits.take(hits.xy[:, 0].argsort())
    assert hits.labels == ["a", "a", "b"]
    np.testing.assert_allclose(hits.xy.cpu(), [xy for _, xy in places], atol=0.12)


@pytest.mark.parametrize(("degrees", "scale"), [(30, 1.25), (90, 1.0), (240, 0.8)])
def test_finds_angle_and_scale(device, degrees, scale):
    template, angle = texture(0, 25, 40), math.radians(degrees)
    scene, corners = pasted(texture(1, 110, 130), template, (70.2, 50.6), angle, scale)
    matcher = TemplateMatcher(angles=np.radians(range(0, 360, 30)), scales=(0.8, 1, 1.25))
    (hit,) = (hits := matcher.to(device).fit(template)(scene)[0]).records()
    assert (hit["angle"], hit["scale"]) == pytest.approx((angle, scale))
    np.testing.assert_allclose(hits.corners[0].cpu(), corners, atol=0.3)


def test_says_not_there(device):
    scenes = [texture(1, 90, 90), np.zeros((50, 60), np.uint8), texture(2, 10, 90)]
    for metric in ("zncc", "zssd", "ssd"):
        found = TemplateMatcher(metric).to(device).fit(texture(0, 24, 24))(scenes)
        assert [len(hits) for hits in found] == [0, 0, 0]
        assert found[0].corners.shape == (0, 4, 2)


def test_only_the_masked_pixels_count():
    template, scene = texture(0, 30, 30), texture(1, 80, 80)
    mask = cv2.circle(np.zeros((30, 30), np.uint8), (15, 15), 10, 255, -1)
    scene[20:50, 40:70][mask > 0] = template[mask > 0]
    assert not len(TemplateMatcher().fit(template)(scene)[0])
    hits = TemplateMatcher().fit(template, masks=[mask])(scene)[0]
    np.testing.assert_allclose(hits.xy, [[54.5, 34.5]], atol=0.01)


def test_no_peak_is_lost_or_doubled_at_the_edge_of_a_tile_or_the_image():
    scene, template = texture(0, 300, 1100), texture(1, 9, 9)
    scores = gv.match_template(scene, template)[0, 0].numpy()
    peaks = np.argwhere((scores >= cv2.dilate(scores, None)) & (scores > 0.4))[:, ::-1]
    hits = TemplateMatcher(threshold=0.4, max_overlap=1, max_hits=10**5).fit(template)(scene)[0]
    apart = np.abs(hits.xy.numpy()[:, None] - 4 - peaks).max(2)
    assert len(hits) == len(peaks) > 300
    assert apart.min(0).max() <= 0.5


@pytest.mark.parametrize("metric", ["zncc", "zssd", "ssd"])
@pytest.mark.parametrize("turns", [0, 1])
@pytest.mark.parametrize("side", [9, 60])
def test_only_an_exact_copy_reaches_a_threshold_of_one(device, metric, turns, side):
    scene = data.coffee()[100:300, 150:400].copy()
    template = np.rot90(scene[70 : 70 + side, 31 : 33 + side], turns).copy()
    matcher = TemplateMatcher(metric, 1, (0, math.pi / 2)).to(device).fit(template)
    (hit,) = matcher(scene)[0]
    assert hit.score == 1
    assert hit.box.tolist() == pytest.approx([30.5, 69.5, 32.5 + side, 69.5 + side], abs=0.02)
    scene[74, 35] ^= 64
    assert not len(matcher(scene)[0])


def shape(side=48):
    """The (side, side, 1) soft alpha of a hook."""
    line = np.int32(np.array([[0.2, 0.8], [0.2, 0.25], [0.8, 0.25], [0.7, 0.5]]) * side)
    drawn = cv2.polylines(
        np.zeros((side, side), np.uint8), [line], False, 255, side // 7, cv2.LINE_AA
    )
    return drawn[..., None] / 255


def drawn(alpha, colour, background):
    return np.uint8((alpha * colour + (1 - alpha) * np.array(background)).round())


@pytest.mark.parametrize("metric", ["zncc", "zssd", "ssd"])
@pytest.mark.parametrize(
    ("colour", "backgrounds"),
    [
        ((0, 0, 0), [(255, 255, 255), (200, 60, 40)]),
        ((255, 255, 255), [(0, 0, 0), (20, 90, 200)]),
        ((200, 0, 0), [(255, 255, 255), (0, 0, 0), (60, 60, 60)]),  # the last is as bright
    ],
)
def test_a_cut_out_of_one_colour_is_found_by_its_outline(device, metric, colour, backgrounds):
    logo = np.dstack([np.full((48, 48, 3), colour), shape() * 255]).round().astype(np.uint8)
    alpha = np.pad(np.rot90(shape(), -1), ((20, 12), (30, 22), (0, 0)))
    copies = [drawn(alpha, colour, background) for background in backgrounds]
    others = [
        drawn(alpha, backgrounds[0], colour),
        drawn(alpha, (0, 255, 0), backgrounds[0]),
        drawn(alpha * 0, colour, colour),
        drawn(np.pad(np.ones((30, 30, 1)), ((25, 25), (35, 35), (0, 0))), colour, backgrounds[0]),
    ]
    found = TemplateMatcher(metric, angles=(0, math.pi / 2)).to(device).fit(logo)(copies + others)
    assert [len(hits) for hits in found] == [1] * len(copies) + [0] * len(others)
    np.testing.assert_allclose(found.rows.xy.cpu(), [(53.5, 43.5)] * len(copies), atol=0.05)


@pytest.mark.parametrize("metric", ["zncc", "zssd", "ssd"])
def test_the_same_shape_in_another_colour_is_no_hit(device, metric):
    def button(colour, noise=0):
        pixels = drawn(np.pad(shape(), ((5, 5), (5, 5), (0, 0))), colour, (235, 235, 235))
        return np.uint8(
            (pixels + np.random.default_rng(0).normal(0, noise, pixels.shape)).clip(0, 255)
        )

    matcher = TemplateMatcher(metric).to(device).fit(button((120, 120, 120))[5:-5, 5:-5])
    alike = [button((120, 120, 120), 12), button((126, 120, 110)), button((100, 100, 100))]
    others = [button(colour) for colour in ((30, 120, 240), (70, 130, 180), (60, 170, 70))]
    assert [len(hits) for hits in matcher(alike + others)] == [1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize("metric", ["zncc", "ssd"])
@pytest.mark.parametrize("size", [(56, 56), (30, 80)])
def test_the_coarse_search_loses_no_hit(device, metric, size, monkeypatch):
    random, angles = np.random.default_rng(0), np.radians(range(0, 360, 10))
    template = np.float32(data.camera()[120 : 120 + size[0], 230 : 230 + size[1]] / 255)
    flaws = [0, random.normal(0, 0.5, size), np.linspace(-0.8, 0.8, size[1])]
    copies = [template + residual * template.std() for residual in flaws] + [template / 5 + 0.7]
    scene = np.float32(data.coffee()[:210, :310, 1] / 255)
    for copy, xy in zip(
        copies, [(45.3, 50.8), (150.5, 60), (260.7, 155.5), (80, 160.4)], strict=True
    ):
        scene = pasted(scene, np.float32(copy), xy, random.choice(angles))[0]
    matcher, searched = TemplateMatcher(metric, angles=angles).to(device).fit(template), []

    def watched(*arguments):
        searched.append(promising_cells(*arguments))
        return searched[-1]

    monkeypatch.setattr("gpuvis.blocks.search.promising_cells", watched)
    found = matcher(scene)[0]
    monkeypatch.setattr("gpuvis.blocks.search.promising_cells", lambda *_: None)
    everywhere = matcher(scene)[0]
    assert len(everywhere) >= 3
    torch.testing.assert_close(found.corners, everywhere.corners, atol=0.01, rtol=0)
    assert len(searched[0]) * CELL**2 < 0.05 * scene.size * len(angles)


def peak_memory(call):
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return np.cumsum([event.nbytes() for event in events if event.name() == "[memory]"]).max()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("masked", [False, True])
def test_a_tile_keeps_within_its_memory(channels, masked, monkeypatch):
    budget = 2**23
    monkeypatch.setattr("gpuvis.core.device.CPU_CHUNK_BYTES", budget)
    monkeypatch.setattr("gpuvis.blocks.scores.CPU_OVERDRAFT", 1)  # as on CUDA
    images, templates = torch.rand(3, channels, 400, 400), torch.rand(9, channels, 24, 24)
    masks = torch.rand(9, 1, 24, 24) if masked else None
    tiles = score_tiles(images, templates, masks, "zncc")
    assert peak_memory(lambda: [tile.place for tile in tiles]) <= budget


@pytest.mark.parametrize(("side", "threshold"), [(12, 0.8), (64, 0.8), (64, 0.3)])
def test_a_search_keeps_within_its_memory(side, threshold, monkeypatch):
    monkeypatch.setattr("gpuvis.core.device.CPU_CHUNK_BYTES", budget := 2**24)
    monkeypatch.setattr("gpuvis.blocks.scores.CPU_OVERDRAFT", 1)  # as on CUDA
    images = torch.from_numpy(data.astronaut()[:200, 100:300]).permute(2, 0, 1).repeat(6, 1, 1, 1)
    matcher = TemplateMatcher(threshold=threshold, angles=(0.1, 1))
    matcher.fit(images[:1, :, 60 : 60 + side, 90 : 90 + side])
    assert peak_memory(lambda: matcher(images)) <= budget


def test_slanted_neighbours_are_both_kept():
    template, scene, angle = texture(0, 10, 70), texture(1, 110, 110), math.pi / 4
    for xy in [(50, 60), (60, 50)]:
        scene = pasted(scene, template, xy, angle)[0]
    assert len(TemplateMatcher(angles=[angle]).fit(template)(scene)[0]) == 2
    assert len(TemplateMatcher(angles=[angle], max_hits=1).fit(template)(scene)[0]) == 1


def test_results_are_the_same_alone_batched_and_loaded(tmp_path):
    scenes = [texture(1, 60, 70), texture(2, 50, 50), texture(3, 60, 70)]
    matcher = TemplateMatcher(threshold=0.4, angles=(0, 1)).fit([texture(0, 12, 14)], ["$a_"])
    matcher.save(tmp_path / "matcher.safetensors")
    together = gv.load(tmp_path / "matcher.safetensors")(scenes)
    for scene, hits in zip(scenes, together, strict=True):
        assert set(hits.labels) == {"$a_"}
        torch.testing.assert_close(matcher(scene)[0].corners, hits.corners, atol=1e-3, rtol=0)
    figure = together.plot(scenes)
    figure.savefig(tmp_path / "hits.png")
    assert [len(axes.lines) for axes in figure.axes] == [len(hits) for hits in together]


def test_suits_cuda():
    scene = torch.from_numpy(texture(0, 16, 16))
    matcher, counts = TemplateMatcher(angles=(0, 1)).fit(scene[None, 3:11, 2:10]), []
    matcher(scene[None])  # makes the constants
    for images in (scene.expand(8, 1, -1, -1), scene.expand(64, 1, -1, -1)):
        with torch.device("meta"), OperationCount() as count:
            matcher(images)
        counts.append((count.operations, count.syncs))
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TemplateMatcher(angles=range(0, 360, 10)), "radians"),
        (lambda: TemplateMatcher(scales=[0]), "positive"),
        (lambda: TemplateMatcher(threshold=80), "at most 1"),
        (lambda: TemplateMatcher().fit([]), "give one image or more"),
        (lambda: TemplateMatcher().fit(texture(0, 5, 5), ["a", "b"]), "2 labels for 1"),
        (lambda: TemplateMatcher()(texture(0, 5, 5)), "not fitted"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(gv.GpuvisError, match=message):
        call()
