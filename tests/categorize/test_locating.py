"""Awkward pictures give the label of the clean one, and every result says where its object is."""

import math

import numpy as np
import pytest
from categorize.pictures import (
    ARROW,
    LETTER,
    box_of,
    clutter,
    cropped,
    laid_out,
    moved,
    over,
    painted,
    polygon,
    printed,
    surface,
)
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage import data as photographs

import gpuvis as gv
from gpuvis.categorize import KeypointCue


def padded(pixels, rows, columns, value):
    return np.pad(pixels, [rows, columns, (0, 0)], constant_values=value)


def opaque(pixels):
    return np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])


def unevenly_lit(pixels):
    y, x = np.indices(pixels.shape[:2]) / len(pixels)
    light = 0.45 + 0.55 * np.exp(-((x - 0.2) ** 2 + (y - 0.3) ** 2) / 0.5)
    return (pixels * light[..., None]).astype(np.uint8)


def with_shadow(picture):
    shadow = ndimage.gaussian_filter(np.roll(picture[..., 3], (12, 14), (0, 1)) / 255, 5)
    return over(picture, surface(colour=(190, 185, 170)) * (1 - 0.35 * shadow[..., None]))


BORDERS = {
    "white border": lambda p: padded(p, (30, 30), (30, 30), 255),
    "black bars": lambda p: padded(p, (70, 70), (0, 0), 0),
    "mat and frame": lambda p: padded(padded(p, (20, 20), (20, 20), 240), (9, 9), (9, 9), 20),
    "scan edge": lambda p: padded(p, (0, 8), (11, 0), 15),
    "transparent padding": lambda p: padded(opaque(p), (40, 40), (90, 90), 0),
}
AWKWARD = {name: lambda p, add=add: add(over(p, surface())) for name, add in BORDERS.items()} | {
    "faint alpha": lambda p: np.dstack([p[..., :3], p[..., 3] // 12]),
    "haze in the alpha": lambda p: np.dstack([p[..., :3], p[..., 3].clip(min=2)]),
    "uneven light": lambda p: unevenly_lit(over(p, surface(colour=(200, 200, 190)))),
    "shadow": with_shadow,
    "white on white": lambda p: over(painted(p, 250), surface(colour=(0, 0, 0)) / 8 + 232),
    "black on green": lambda p: over(painted(p, 12), surface(colour=(40, 130, 70))),
}


@pytest.mark.parametrize("form", AWKWARD)
def test_awkward_pictures_serve_as_images_and_as_prototypes(model, known, device, form):
    pictures = [AWKWARD[form](picture) for picture in known[0]]
    assert model(pictures).labels == known[1]
    other = gv.Categorizer().to(device).fit(pictures, known[1])
    assert other([moved(picture, 100) for picture in known[0]]).labels == known[1]


@pytest.fixture(scope="module")
def album(device):
    names = ["astronaut", "chelsea", "coffee", "rocket"]
    pictures = [getattr(photographs, name)()[::2, ::2] for name in names]
    model = gv.Categorizer(keypoints=KeypointCue(weight=0)).to(device)
    return model.fit(pictures, names), pictures


@pytest.mark.parametrize("form", BORDERS)
def test_a_border_leaves_a_photograph_as_it_is(album, form):
    model, pictures = album
    result = model([BORDERS[form](picture) for picture in pictures])
    assert result.labels == model.labels and result.score.min() > 0.85


def test_drawings_in_hairlines(device):
    def drawn(corners, side):
        image = Image.new("L", (side, side), 255)
        points = np.array(corners) * side / 220 + side / 2
        ImageDraw.Draw(image).polygon(points.ravel().tolist(), outline=0)
        return np.array(image)

    shapes = {"F": LETTER, "arrow": ARROW, "wedge": [(-80, 60), (80, 60), (-30, -70)]}
    model = gv.Categorizer().to(device).fit([drawn(s, 200) for s in shapes.values()], shapes)
    large = [np.rot90(drawn(shape, 1400)) for shape in shapes.values()]
    assert model(large).labels == [*shapes]
    assert model([np.dstack([0 * p, 255 - p]) for p in large]).labels == [*shapes]


@pytest.mark.parametrize("margin", [28, 30, 33, 35])
def test_a_hairline_frame_is_no_part_of_a_drawing(device, margin):
    shapes = {"F": LETTER, "arrow": ARROW}
    drawings = [255 - polygon(shape, side=512)[..., 3:].repeat(3, 2) for shape in shapes.values()]
    framed = [padded(padded(p, (2, 2), (2, 2), 0), *[(margin,) * 2] * 2, 255) for p in drawings]
    result = gv.Categorizer().to(device).fit(drawings, shapes)(framed)
    assert result.labels == [*shapes] and result.score.min() > 0.95


def test_crops_of_eight_pixels(device):
    y, x = abs(np.indices((64, 64)) - 31.5)
    radius = np.hypot(x, y)
    shapes = {"disc": radius < 30, "ring": abs(radius - 23) < 7, "cross": np.minimum(x, y) < 8}
    large = [(220 - 190 * shape).astype(np.uint8) for shape in shapes.values()]
    tiny = [np.array(Image.fromarray(picture).reduce(8)) for picture in large]
    for prototypes in (large, tiny):
        model = gv.Categorizer().to(device).fit(prototypes, shapes)
        assert model(tiny).labels == model(large).labels == [*shapes]


def test_a_small_object_in_a_large_photograph(model, known, tmp_path, device):
    small = moved(known[0][3], 40, 0.75)
    ground = Image.fromarray(surface().astype(np.uint8)).resize((4000, 3000))
    ground.paste(Image.fromarray(small), (2900, 700), Image.fromarray(small))
    ground.save(tmp_path / "large.jpg", quality=92)
    result = model(tmp_path / "large.jpg")
    assert result.labels == ["guitar"] and result.score > 0.85
    np.testing.assert_allclose(result.box[0].cpu(), box_of(small) + [2900, 700] * 2, atol=8)
    other = gv.Categorizer().to(device).fit([tmp_path / "large.jpg", known[0][4]], [*"ab"])
    assert other(known[0][3]).scores[0, 0] > 0.85


@pytest.mark.parametrize("form", ["black bars", "scan edge", "uneven light"])
def test_an_empty_surface_gets_no_label(model, form):
    empty = (BORDERS | {"uneven light": unevenly_lit})[form](surface().astype(np.uint8))
    assert model(empty).labels == [None]


@pytest.mark.parametrize("on_surface", [False, True])
def test_box_angle_and_mirrored(known, device, on_surface):
    shapes = [polygon(LETTER), known[0][0], known[0][1]]
    model = gv.Categorizer().to(device).fit(shapes, [*"abc"])
    poses = [(0, False), (7, False), (63, True), (138, False), (-101, True), (180, False)]
    for shape in shapes:
        images = [moved(shape, -turn, 0.9, (60, 85), mirror) for turn, mirror in poses]
        result = model([over(image, surface(400)) if on_surface else image for image in images])
        assert result.mirrored.tolist() == [mirror for _, mirror in poses]
        error = result.angle.rad2deg().cpu().numpy() - [turn for turn, _ in poses]
        assert abs((error + 180) % 360 - 180).max() < 1
        np.testing.assert_allclose(result.box.cpu(), [*map(box_of, images)], atol=5)


def test_left_and_right_arrows_need_no_switch(device):
    arrows = {"right": 0, "up": 90, "left": 180}
    pictures = [moved(polygon(ARROW), turn) for turn in arrows.values()]
    model = gv.Categorizer().to(device).fit(pictures, arrows)
    images = [moved(picture, 5, 0.7, (90, 120)) for picture in pictures]
    result = model([*images, *(over(image, surface(400)) for image in images)])
    assert result.labels == [*arrows] * 2
    assert not result.mirrored.any() and result.angle.abs().max() < math.radians(7)


def test_of_several_objects_one_is_labelled(model, known):
    corners = [(30, 40), (290, 60), (150, 290)]
    picture = over(laid_out(known[0][:3], corners, (540, 540)), surface(540))
    result = model([picture, over(known[0][0], surface())])
    assert result.several.tolist() == [True, False]
    number = known[1].index(result.labels[0])
    height, width = cropped(known[0][number]).shape[:2]
    wanted = np.tile(corners[number], 2) + np.array([0, 0, width, height])
    np.testing.assert_allclose(result.box[0].cpu(), wanted, atol=8)


def test_keypoints_tell_prints_apart_that_are_partly_hidden(device):
    cartons = [printed(seed) for seed in range(4)]
    model = gv.Categorizer().to(device).fit(cartons, [*"abcd"])
    scenes = [
        over(moved(carton, 35 + 80 * n, 0.9, (20, 30), side=320), clutter(320, n))
        for n, carton in enumerate(cartons)
    ]
    for scene in scenes:
        scene[:, 190:] = clutter(320, 9)[:, 190:]
    result = model(scenes)
    assert result.labels == [*"abcd"] and result.confidence.min() > 0.8
    assert model.explain(scenes[0]).runner_up.costs["keypoints"] > 1
    turns = np.radians(35 + 80 * np.arange(4))
    assert np.cos(result.angle.cpu().numpy() + turns).min() > math.cos(math.radians(3))


def test_plain_shapes_cost_no_keypoints(device):
    model = gv.Categorizer().to(device).fit([polygon(LETTER), polygon(ARROW)], [*"ab"])
    assert "keypoints" not in model.weights
