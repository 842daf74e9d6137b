"""`detect` finds, names and outlines every object."""

import numpy as np
import pytest
import torch
from categorize.pictures import box_of, clutter, cropped, laid_out, moved, over, polygon, surface
from torchvision.ops import box_iou

from gpuvis.datasets import demo_tray


def assert_finds(objects, labels, boxes, overlap=0.8):
    assert len(objects) == len(labels)
    best, rows = box_iou(torch.tensor(np.array(boxes)).float(), objects.box.cpu()).max(1)
    assert best.min() > overlap and [objects.labels[row] for row in rows] == labels


@pytest.fixture(scope="module")
def three(known):
    """An RGBA picture with a car, a cup and a fish, and one with each of them alone."""
    objects = [moved(picture, 50 * n, 0.6) for n, picture in enumerate(known[0][:3])]
    corners, size = [(30, 40), (230, 30), (120, 220)], (400, 400)
    alone = [laid_out([one], [at], size) for one, at in zip(objects, corners, strict=True)]
    return laid_out(objects, corners, size), alone


def test_a_tray_of_twelve(model):
    tray, labels, boxes = demo_tray(12)
    objects = model.detect(tray)[0]
    assert_finds(objects, labels, boxes)
    assert objects.counts() == {label: labels.count(label) for label in labels}
    assert (objects.score.diff() <= 0).all()
    assert objects.confidence.min() > 0 and objects.confidence.max() <= 1


@pytest.mark.parametrize("on_surface", [True, False])
def test_masks_and_angles_are_in_the_originals_pixels(model, known, three, on_surface):
    objects = model.detect(over(three[0], surface(400)) if on_surface else three[0])[0]
    assert_finds(objects, known[1][:3], [*map(box_of, three[1])])
    for found in objects:
        number = known[1].index(found.label)
        mask, truth = found.mask.cpu().numpy(), three[1][number][..., 3] > 127
        assert (mask & truth).sum() / (mask | truth).sum() > 0.85
        assert np.degrees(found.angle) == pytest.approx(-50 * number, abs=2)


def test_touching_objects_are_told_apart(model, known):
    cup, pear = (moved(known[0][n], 0, 0.7) for n in (1, 6))
    corners, size = [(60, 110), (48 + cropped(cup).shape[1], 85)], (400, 400)
    alone = [laid_out([one], [at], size) for one, at in zip((cup, pear), corners, strict=True)]
    assert (alone[0][..., 3] & alone[1][..., 3]).any()
    objects = model.detect(over(laid_out([cup, pear], corners, size), surface(400)))[0]
    assert_finds(objects, ["cup", "pear"], [*map(box_of, alone)], overlap=0.7)


def test_an_unknown_thing_that_touches_a_known_one_is_found(model, known):
    turns = np.arange(18) * np.pi / 9
    star = polygon(np.c_[np.cos(turns), np.sin(turns)] * np.resize([70, 40], 18)[:, None])
    cup = moved(known[0][1], 0, 0.7)
    corners, size = [(40, 110), (28 + cropped(cup).shape[1], 100)], (400, 400)
    alone = [laid_out([one], [at], size) for one, at in zip((cup, star), corners, strict=True)]
    assert (alone[0][..., 3] & alone[1][..., 3]).any()
    objects = model.detect(over(laid_out([cup, star], corners, size), surface(400)))[0]
    overlap = box_iou(torch.tensor(np.array([*map(box_of, alone)])).float(), objects.box.cpu())
    assert len(objects) == 2 and overlap.amax(1).min() > 0.5 and objects.labels[0] == "cup"


def test_every_object_of_a_crowded_tray_is_found(model):
    tray, labels, boxes = demo_tray(200, seed=2, size=(2048, 1536))
    overlap = box_iou(torch.tensor(boxes).float(), model.detect(tray)[0].box.cpu())
    assert overlap.shape[1] <= len(labels) + 2 and (overlap.amax(1) > 0.5).sum() >= len(labels) - 2


def test_an_unknown_thing_is_reported_without_a_label(model, known):
    turns = np.arange(18) * np.pi / 9
    star = polygon(np.c_[np.cos(turns), np.sin(turns)] * np.resize([80, 22], 18)[:, None])
    corners, size = [(20, 30), (220, 220)], (400, 400)
    objects = model.detect(over(laid_out([known[0][0], star], corners, size), surface(400)))[0]
    assert_finds(
        objects,
        ["car", None],
        [
            box_of(laid_out([one], [at], size))
            for one, at in zip((known[0][0], star), corners, strict=True)
        ],
    )
    assert objects[1].label is None and objects.records()[1]["label"] is None


def test_the_minima_withhold_labels_but_not_objects(model):
    tray = demo_tray(3, size=(480, 200))[0]
    assert model.detect(tray, min_score=1)[0].labels == [None] * 3


def test_an_empty_surface_has_no_objects(model):
    empty = [surface(side, seed=side).astype(np.uint8) for side in (128, 700)]
    found = model.detect([*empty, surface().astype(np.uint8)])
    assert [len(objects) for objects in found] == [0, 0, 0]


def test_each_picture_has_its_own_objects_whatever_the_batch(model, three):
    pictures = [np.zeros((90, 120), np.uint8), over(three[0], surface(400)), three[1][1]]
    together = model.detect(pictures, batch_size=2)
    assert [len(objects) for objects in together] == [0, 3, 1]
    for picture, objects in zip(pictures, together, strict=True):
        alone = model.detect(picture)[0]
        assert objects.labels == alone.labels
        torch.testing.assert_close(objects.score, alone.score, atol=2e-3, rtol=0)
    assert len(model.detect([])) == 0


def test_clutter_alone_has_no_confident_object(model):
    assert not any(model.detect(clutter(320, 3), min_confidence=0.5)[0].labels)


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (3000, 2, 3), (2, 2, 4), (7, 5, 2), (40, 900)])
def test_tiny_and_thin_pictures_have_no_objects(model, shape):
    ramp = np.linspace(0, 255, np.prod(shape)).astype(np.uint8).reshape(shape)
    assert [len(objects) for objects in model.detect([ramp, 0 * ramp])] == [0, 0]
