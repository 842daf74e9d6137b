import csv
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
import torch
from features.scenes import pasted, pose, texture
from PIL import Image, ImageDraw, ImageFont

import gpuvis as gv
from gpuvis.cli import main
from gpuvis.core import device as devices
from gpuvis.core.counting import OperationCount
from gpuvis.features.consensus import Pairs, distinct_poses, fit_poses
from gpuvis.features.recognition import recognize

PICTURES = {"tea": texture(10, 100, 130), "soap": texture(11, 120, 90), "jam": texture(12, 80, 80)}
PLACED = [
    ("tea", (90, 80), 20, 1.0, 1.0),
    ("tea", (300, 230), 160, 0.8, 1.0),
    ("tea", (110, 230), -70, 1.1, 0.8),
    ("soap", (300, 90), 45, 1.2, 1.0),
]
POSES = [(label, pose(PICTURES[label], *where)) for label, *where in PLACED]


@pytest.fixture(scope="module")
def scene():
    scene = texture(20, 320, 400)
    for label, where in POSES:
        scene = pasted(scene, PICTURES[label], where)
    scene[60:260, 100:140] = texture(21, 200, 40)  # hides a part of two copies
    return scene


@pytest.fixture(scope="module")
def finder(device):
    return gv.ObjectFinder().to(device).fit(list(PICTURES.values()), list(PICTURES))


def test_every_copy_is_found_once_with_its_pose(finder, scene):
    absent, found, blank = finder([texture(22, 320, 400), scene, np.zeros((50, 50))])
    assert (len(absent), len(blank)) == (0, 0)
    assert sorted(found.labels) == ["soap", "tea", "tea", "tea"]
    assert found.score.tolist() == sorted(found.score.tolist(), reverse=True)
    assert (found.score <= found.matches).all()
    for label, where in POSES:
        height, width = PICTURES[label].shape
        outline = np.array([(0, 0), (width, 0), (width, height), (0, height)]) - 0.5
        corners = np.c_[outline, np.ones(4)] @ where.T
        misses = np.abs(found.corners.cpu().numpy() - corners).max((1, 2))
        one = found[int(misses.argmin())]
        assert (one.label, len(one.keypoints)) == (label, one.matches)
        assert misses.min() < 2
        assert np.allclose(one.pose.cpu()[:, :2], where[:, :2], atol=0.03)
        polygon = corners.astype(np.float32)
        assert all(cv2.pointPolygonTest(polygon, xy, True) > -3 for xy in one.keypoints.xy.tolist())


def test_a_result_does_not_depend_on_its_batch(finder, scene):
    alone = finder(scene)[0]
    together = finder([PICTURES["jam"], scene[::-1, ::-1], scene])[2]
    assert together.labels == alone.labels
    assert torch.allclose(together.corners, alone.corners, atol=0.01)
    assert torch.allclose(together[-1].keypoints.xy, alone[-1].keypoints.xy, atol=0.01)


def test_autocast_changes_nothing(finder, scene):
    with torch.autocast(finder.device.type):
        found = finder(scene)
    assert found.records() == finder(scene).records()


def test_pictures_of_one_object_give_one_detection():
    tea = PICTURES["tea"]
    finder = gv.ObjectFinder().fit([tea, tea, np.rot90(tea), tea[5:, 5:]], ["tea"] * 4)
    assert finder(pasted(texture(20, 200, 200), tea, POSES[0][1]))[0].labels == ["tea"]


def test_many_copies_side_by_side(finder):
    assert finder(np.tile(PICTURES["jam"], (5, 6)))[0].labels == ["jam"] * 30


def test_more_copies_than_poses_are_fitted_do_not_cancel_out(finder, monkeypatch):
    monkeypatch.setattr("gpuvis.features.finder.recognize", partial(recognize, max_poses=8))
    assert finder(np.tile(PICTURES["jam"], (5, 6)))[0].labels == ["jam"] * 8


def page(seed, size, letters, font):
    random, sheet = np.random.default_rng(seed), Image.new("L", size, 255)
    for y in range(4, size[1] - font, font * 5 // 4):
        line = "".join(random.choice(list(letters), 80))
        ImageDraw.Draw(sheet).text((4, y), line, 0, ImageFont.load_default(font))
    return np.array(sheet)


@pytest.mark.parametrize(
    ("letters", "font", "size"),
    [
        ("abcdefghijklmnopqrstuvwxyz   ", 20, (240, 200)),
        ("ABCDEFGHKMNRSTUVW ", 30, (260, 160)),
        ("0123456789 ", 24, (220, 100)),
    ],
)
def test_other_text_is_not_the_object(device, letters, font, size):
    label, pages = (
        page(0, size, letters, font),
        [page(n, (600, 400), letters, font) for n in (1, 2)],
    )
    twice = pasted(pages[0], label, pose(label, (140, 120)))
    twice = pasted(twice, label, pose(label, (430, 270), 15))
    found = gv.ObjectFinder().to(device).fit([label], ["label"])([*pages, twice])
    assert [len(objects) for objects in found] == [0, 0, 2]
    centres = sorted(found[2].corners.mean(1).tolist())
    np.testing.assert_allclose(centres, [(140, 120), (430, 270)], atol=1)


def test_a_mirror_image_is_not_the_object(finder, scene):
    assert len(finder(scene[:, ::-1])[0]) == 0


def supported(source, target, axes=None):
    source, target = (torch.as_tensor(xy, dtype=torch.float32)[None] for xy in (source, target))
    count = source.shape[1]
    eye = 2 * torch.eye(2).expand(1, count, 2, 2)
    size = torch.full((1, count, 2), 200.0)
    pairs = Pairs(torch.zeros(1, count, dtype=torch.long), size, source, target, eye, eye)
    pairs = pairs if axes is None else replace(pairs, target_axes=eye @ torch.tensor(axes))
    poses, agree = fit_poses(pairs, pairs)
    return poses[distinct_poses(poses, size, agree, pairs, 6)]


def test_degenerate_matches_support_no_pose():
    points, others = np.random.default_rng(0).uniform(0, 200, (2, 100, 2))
    assert len(supported(points, others)) == 0
    assert len(supported(points[:2], points[:2])) == 0
    assert len(supported(points[:10], others[[0] * 10])) == 0
    assert len(supported(points, points * [-1, 1], [[-1.0, 0], [0, 1]])) == 0


def test_matches_on_one_line_still_fix_a_pose():
    line = np.c_[np.linspace(0, 200, 10), np.full(10, 50)]
    assert np.allclose(supported(line, line + 7), [[[1, 0, 7], [0, 1, 7]]], atol=1e-3)


def test_saves_and_loads(finder, scene, tmp_path):
    finder.save(tmp_path / "finder.safetensors")
    loaded = gv.load(tmp_path / "finder.safetensors").to(finder.device)
    assert loaded(scene).records() == finder(scene).records() != []


def test_operations_do_not_grow_with_the_batch(finder, monkeypatch):
    monkeypatch.setattr(devices, "CPU_CHUNK_BYTES", 2**40)
    counts = []
    for size in (2, 2, 16):
        with OperationCount() as count:
            finder([PICTURES["jam"]] * size)
        counts.append(count)
    assert counts[2].operations <= counts[1].operations < 3000
    assert counts[2].syncs == counts[1].syncs <= 20


def test_no_tensor_is_made_on_the_default_device():
    finder = gv.ObjectFinder()
    with torch.device("meta"):
        assert finder.fit([PICTURES["jam"]], ["jam"])(PICTURES["jam"])[0][0].label == "jam"


def test_bad_input_is_refused():
    for arguments, cause in [
        (([np.zeros((50, 50))], ["wall"]), "wall: has 0 keypoints"),
        (([PICTURES["jam"]], ["a", "b"]), "labels"),
        (([PICTURES["jam"]],), "labels"),
        (([], []), "no "),
    ]:
        with pytest.raises(gv.GpuvisError, match=cause):
            gv.ObjectFinder().fit(*arguments)
    with pytest.raises(gv.GpuvisError, match="not fitted"):
        gv.ObjectFinder()(PICTURES["jam"])


def test_the_box_is_found_in_its_photograph(data, device):
    finder = gv.ObjectFinder().to(device).fit(data / "box/box.png")
    (found,) = finder(data / "box/box_in_scene.png")[0]
    assert found.corners.mean(0).tolist() == pytest.approx([187, 224], abs=4)


def test_command(scene, tmp_path):
    def save(name, image):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / name)

    def run():
        with pytest.raises(SystemExit) as stop:
            main(["find", str(tmp_path / "objects"), str(scenes), "-o", str(output)])
        with (output / "found.csv").open() as table:
            return stop.value.code or 0, list(csv.DictReader(table))

    scenes, output = tmp_path / "scenes", tmp_path / "scenes/found"
    save("objects/$soap$.png", PICTURES["soap"])
    save("scenes/a/shelf.png", scene)
    save("scenes/b/shelf.png", texture(22))
    (scenes / "broken.png").write_bytes(b"no picture")
    for _ in range(2):  # the second run takes no drawing for a scene
        status, (found, absent, broken) = run()
        assert (status, found["label"], absent["label"], absent["error"]) == (1, "$soap$", "", "")
        assert np.mean([float(found[f"x{n}"]) for n in "1234"]) == pytest.approx(300, abs=1)
        assert broken["error"]
        assert list(map(str, output.rglob("*.png"))) == [found["drawing"]]

    (scenes / "broken.png").unlink()
    save("scenes/a/shelf.png", texture(23))
    assert run()[0] == 0
    assert not list(output.rglob("*.png"))
