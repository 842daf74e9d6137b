"""What the categorizer gets right, on synthetic and on real pictures."""

import copy

import numpy as np
import pytest
import torch
from categorize.pictures import LETTER, clutter, cropped, cut, moved, over, polygon, surface
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter
from skimage import data as photographs

import gpuvis as gv
from gpuvis.categorize import KeypointCue, Occlusion
from gpuvis.datasets import demo_pictures


def share_right(labels, truth):
    return np.mean([a == b for a, b in zip(labels, truth, strict=True)])


def test_labels_other_objects_of_the_categories(model, asked):
    result = model(asked[0])
    assert share_right(result.labels, asked[1]) >= 0.9
    assert result.scores.shape == (24, 8) and result.counts.shape == (24, 8, 5)
    assert result.scores.min() >= 0 and result.scores.max() <= 1


def test_a_prototype_matches_itself_perfectly(model, known):
    result = model(known[0])
    assert result.labels == known[1]
    assert result.score.min() > 0.98


@settings(max_examples=12)
@given(
    index=st.integers(0, 7),
    angle=st.floats(0, 360),
    scale=st.floats(0.5, 1.1),
    at=st.tuples(st.integers(0, 80), st.integers(0, 80)),
    mirror=st.booleans(),
)
def test_position_size_rotation_and_mirroring_do_not_matter(
    model, known, index, angle, scale, at, mirror
):
    result = model(moved(known[0][index], angle, scale, at, mirror))
    assert result.labels == [known[1][index]]
    assert result.score > 0.8


def test_a_hidden_quarter_is_made_up_for(model, known, device):
    hidden = [cut(picture, 40 + 70 * n) for n, picture in enumerate(known[0])]
    # Without keypoints, which would find these copies whether or not a part is hidden.
    guessing, blind = (
        gv.Categorizer(occlusion=stage, keypoints=KeypointCue(weight=0)).to(device).fit(*known)
        for stage in (Occlusion(), Occlusion(sides=0))
    )
    assert model(hidden).labels == known[1]
    assert guessing(hidden).score.mean() > blind(hidden).score.mean() + 0.1


@pytest.mark.parametrize("colour", [(70, 90, 150), (30, 30, 30)])
def test_objects_on_a_plain_surface_need_no_mask(model, asked, colour):
    pictures = [over(picture, surface(colour=colour)) for picture in asked[0]]
    assert share_right(model(pictures).labels, asked[1]) >= 0.85


@pytest.mark.parametrize("angle", [0, 115])
def test_a_masked_prototype_is_found_in_clutter(model, known, angle):
    scenes = [
        over(moved(picture, angle, 0.9, (30 + 5 * n, 50), side=320), clutter(320, n))
        for n, picture in enumerate(known[0])
    ]
    assert share_right(model(scenes).labels, known[1]) >= 0.75


def test_photographs_serve_as_prototypes(device):
    names = ["astronaut", "chelsea", "coffee", "rocket"]
    pictures = [getattr(photographs, name)() for name in names]
    model = gv.Categorizer().to(device).fit(pictures, names)
    assert model(pictures).score.min() > 0.98
    assert model([picture[20:-30, 30:-10] for picture in pictures]).labels == names
    assert model([np.rot90(picture) for picture in pictures]).labels == names


@pytest.mark.parametrize("number", range(8))
def test_no_evidence_gets_no_label(model, number):
    rng = np.random.default_rng(0)
    empty = [
        np.full((200, 300, 3), 255, np.uint8),
        np.zeros((64, 64, 4), np.uint8),
        np.zeros((1, 1), np.uint8),
        rng.integers(0, 256, (256, 256, 3), np.uint8),
        rng.integers(0, 256, (40, 40, 4), np.uint8),
        rng.integers(0, 256, (900, 700), np.uint8),
        rng.integers(127, 129, (256, 256), np.uint8),
        surface().astype(np.uint8),
    ]
    result = model(empty[number])
    assert result.labels == [None] == result.runners_up
    assert not result.scores.any() and not model.has_evidence(empty[number])
    assert not result.confidence and not result.box.any()


def test_smooth_noise_gets_no_label(model):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (256, 256), np.uint8))
    assert model(noise.filter(ImageFilter.GaussianBlur(1.5))).labels == [None]


def with_alpha(picture, draw):
    alpha = Image.new("L", picture.shape[1::-1], 0)
    draw(ImageDraw.Draw(alpha))
    return np.dstack([over(picture, surface()), alpha])


def wood():
    grain = np.random.default_rng(0).normal(1, 0.2, 72).repeat(4)
    y, x = np.indices((256, 256))
    return np.array([90, 60, 35]) * grain[y + x // 16, None]


AS_PEOPLE_SAVE_THEM = {
    "round corners": lambda p: with_alpha(
        p, lambda d: d.rounded_rectangle((0, 0, 255, 255), 20, 255)
    ),
    "even alpha": lambda p: with_alpha(p, lambda d: d.rectangle((0, 0, 255, 255), 200)),
    "12 bits in 16": lambda p: over(p, surface()).astype(np.uint16) * 16,
    "faint": lambda p: (225 + over(p, 255) * (30 / 255)).astype(np.uint8),
    "cropped tightly": lambda p: over(cropped(p), np.array([20, 60, 200])),
    "on wood": lambda p: over(p, wood()),
    "an icon": lambda p: np.array(Image.fromarray(cropped(p)).reduce(6)),
}


@pytest.mark.parametrize("form", AS_PEOPLE_SAVE_THEM)
def test_ordinary_pictures_serve_as_images_and_as_prototypes(model, known, form, device):
    pictures = [AS_PEOPLE_SAVE_THEM[form](picture) for picture in known[0]]
    assert model(pictures).labels == known[1]
    other = gv.Categorizer().to(device).fit(pictures, known[1])
    assert all(other.masked)
    assert other([moved(picture, 100) for picture in known[0]]).labels == known[1]


def test_min_score_rejects_a_category_that_the_model_lacks(known, asked, device):
    model = gv.Categorizer(min_score=0.5).to(device).fit(known[0][1:], known[1][1:])
    result = model(asked[0])
    unknown = [label == known[1][0] for label in asked[1]]
    assert all(label is None for label, odd in zip(result.labels, unknown, strict=True) if odd)
    assert share_right(result.labels, asked[1]) >= 0.6
    assert None not in model(asked[0], min_score=0).labels


@pytest.mark.parametrize(
    ("switch", "change"),
    [("mirror", {"mirror": True}), ("rotation", {"angle": 180}), ("size", {"scale": 0.6})],
)
def test_a_switch_makes_its_change_count(switch, change, device):
    first, second = moved(polygon(LETTER)), moved(polygon(LETTER), **change)
    tolerant = gv.Categorizer().to(device).fit([first, second], ["a", "b"])
    assert [(pair.first, pair.second) for pair in tolerant.lookalikes()] == [(0, 1)]

    strict = gv.Categorizer(**{switch: False}).to(device).fit([first, second], ["a", "b"])
    result = strict(
        [moved(picture, angle=4, scale=1.03, at=(50, 70)) for picture in (first, second)]
    )
    assert result.labels == ["a", "b"] and result.margin.min() > 0.15
    assert strict.lookalikes() == []


def test_distinct_prototypes_are_no_lookalikes(model):
    assert model.lookalikes() == []


def test_colour_decides_between_equal_shapes_but_not_for_grey_images(device):
    shape = polygon(LETTER)
    red, green = shape * np.uint8([1, 0, 0, 1]), shape * np.uint8([0, 1, 0, 1])
    model = gv.Categorizer().to(device).fit([red, green], ["red", "green"])
    result = model([moved(green, 30), moved(red, 30), shape])
    assert result.labels[:2] == ["green", "red"]
    assert result.score[2] > 0.9


def test_many_prototypes_are_shortlisted(asked, device):
    many, labels = demo_pictures(12, seed=2, side=96)
    model = gv.Categorizer().to(device).fit(many, labels)
    result = model(asked[0])
    assert share_right(result.labels, asked[1]) >= 0.95
    assert model(many[::7]).prototype.tolist() == list(range(0, 96, 7))
    scene = over(moved(many[40], scale=2.2, at=(40, 60), side=320), clutter(320))
    assert model(scene).labels == [labels[40]]


def test_exhaustive_counts_every_prototype_and_keeps_the_scores(model, asked):
    plain, full = model(asked[0][:4]), model(asked[0][:4], exhaustive=True)
    assert (full.counts >= plain.counts).all() and (full.counts >= 0).all()
    assert torch.equal(full.scores, plain.scores)


def test_only_the_traced_prototypes_are_given_to_the_hierarchy(known, asked, device):
    model, tried = gv.Categorizer(traced=2).to(device).fit(*known), []
    model.hierarchy.register_forward_pre_hook(lambda _, inputs: tried.append(inputs[1].shape))
    assert model(asked[0][::6]).labels == asked[1][::6]
    assert tried == [(4, 2)]


def test_the_hierarchy_alone_finds_the_poses(known, device):
    model = gv.Categorizer(searched=False, traced=4).to(device).fit(*known)
    result = model([moved(picture, 50 * n, 0.8) for n, picture in enumerate(known[0])])
    assert result.labels == known[1] and result.score.median() > 0.8


def test_the_paper_decides_by_the_top_count(known, device):
    more = {known[1][0]: demo_pictures(2, seed=5, categories=known[1][:1])[0]}
    model = gv.Categorizer.paper().to(device).fit(known[0][:4], known[1][:4], codebook_images=more)
    result = model([moved(picture, 90) for picture in known[0][:4]])
    assert (result.counts >= 0).all()
    assert result.labels == [known[1][n] for n in result.counts[..., -1].argmax(1)] == known[1][:4]
    plain = copy.deepcopy(model).fit(known[0][:4], known[1][:4])
    before, after = (m(known[0][0]).counts[0] for m in (plain, model))
    assert not torch.equal(before[0], after[0]) and torch.equal(before[1:], after[1:])


@pytest.mark.parametrize("decision", ["count", "coverage"])
def test_the_papers_confidence_is_low_for_a_tie_and_never_certain(known, device, decision):
    pictures = [*known[0][:3], known[0][2]]
    model = gv.Categorizer.paper(decision=decision).to(device).fit(pictures, [*"abcd"])
    clear, tie, unknown, blank = model(
        [known[0][0], known[0][2], polygon(LETTER), np.zeros((9, 9))]
    ).confidence
    assert 0.8 < clear < 1 and 0.4 < tie <= 0.5 and unknown < min(clear, 0.95) and blank == 0


def test_eth80_from_one_example(data, device):
    files = sorted(data.glob("eth80/*/*-090-000.*"))
    labels = [file.parent.name.rstrip("0123456789") for file in files]
    model = gv.Categorizer().to(device).fit(files[::10], labels[::10])
    others = [n for n in range(len(files)) if n % 10]
    truth = [labels[n] for n in others]
    plain = share_right(model([files[n] for n in others]).labels, truth)
    assert plain >= 0.85
    assert share_right(model.propagate([files[n] for n in others]).labels, truth) >= plain
