"""What `fit` learns from several examples, and how sure a label is."""

import numpy as np
import pytest
import torch
from categorize.pictures import ARROW, LETTER, moved, painted, polygon
from scipy import optimize, special

import gpuvis as gv
from gpuvis.categorize import ColourHistogram
from gpuvis.categorize.decide.learning import SOFTNESS, Trials, conditional_logit
from gpuvis.datasets import demo_pictures


@pytest.mark.parametrize("matches", [1, 3])
def test_the_conditional_logit_finds_scipys_optimum(device, matches):
    rng = np.random.default_rng(0)
    design, offset = rng.random((60, 4, matches, 3)), rng.normal(0, 0.2, (60, 4, matches))
    truth = ((design @ [4, 2, -3]).min(2) - rng.gumbel(size=(60, 4))).argmin(1)
    start, spread = np.ones(3), np.array([2, 0.5, 2])

    def loss(weights):
        distance = -SOFTNESS * special.logsumexp(-(offset + design @ weights) / SOFTNESS, 2)
        likelihood = special.log_softmax(-distance, 1)[np.arange(60), truth].sum()
        return (((weights - start) / spread) ** 2).sum() / 2 - likelihood

    wanted = optimize.minimize(loss, start, bounds=[(0, None)] * 3).x
    picture, category, _ = torch.from_numpy(np.indices(offset.shape)).flatten(1).to(device)
    right = category == picture.new_tensor(truth)[picture]
    given = (offset.ravel(), design.reshape(-1, 3), start, spread, np.ones(offset.size))
    tensors = [torch.tensor(values, dtype=torch.float32, device=device) for values in given]
    trials = Trials(tensors[1], 0 * picture, picture, category, right, ("a", "b", "c"))
    assert wanted[2] == 0
    np.testing.assert_allclose(conditional_logit(trials, *tensors).cpu(), wanted, atol=0.03)


@pytest.fixture(scope="module")
def by_colour():
    """Twelve objects of six shapes, whose labels are their colours."""
    shapes, colours = demo_pictures(side=96)[0], {"red": (200, 40, 40), "green": (40, 170, 60)}
    pairs = [(painted(shape, rgb), name) for shape in shapes[:6] for name, rgb in colours.items()]
    return [picture for picture, _ in pairs], [name for _, name in pairs]


@pytest.fixture(scope="module")
def arrows():
    """Four arrows to the right and four to the left, each of another width."""
    shapes = [polygon(np.array(ARROW) * [1, width]) for width in np.linspace(0.9, 1.1, 8)]
    return [moved(shape, 180 * n) for n, shape in enumerate(shapes)], ["right", "left"] * 4


def test_fit_learns_that_colour_decides(model, by_colour, device):
    learned = gv.Categorizer().to(device).fit(*by_colour)
    assert learned.weights["colour"] > 1.25 * model.weights["colour"]
    assert learned.weights["shape"] < model.weights["shape"]
    unseen = [painted(polygon(LETTER), rgb) for rgb in ((190, 50, 30), (50, 160, 50))]
    assert learned(unseen).labels == ["red", "green"]


def test_fit_learns_that_the_direction_decides(model, arrows, device):
    learned = gv.Categorizer().to(device).fit(*arrows)
    assert learned.weights["mirrored"] > model.weights["mirrored"]
    assert learned([moved(picture, 6, 0.8) for picture in arrows[0]]).labels == arrows[1]


@pytest.mark.parametrize(
    ("term", "settings"),
    [
        ("turned", {"rotation": True}),
        ("mirrored", {"mirror": True}),
        ("mirrored", {"mirror": False}),
        ("size", {"size": False}),
        ("colour", {"colour": ColourHistogram(weight=0.05)}),
    ],
)
def test_an_explicit_setting_wins_over_learning(arrows, by_colour, device, term, settings):
    pictures, labels = by_colour if term == "colour" else arrows
    model = gv.Categorizer(**settings).to(device)
    unlearned = model.fit(pictures[:2], labels[:2]).weights
    learned = model.fit(pictures, labels).weights
    assert learned[term] == unlearned[term] and learned != unlearned


def test_a_cue_that_is_switched_off_has_no_say(by_colour, device):
    model = gv.Categorizer(size=True, colour=ColourHistogram(weight=0)).to(device).fit(*by_colour)
    assert not {"size", "colour"} & (model.weights | model.explain(by_colour[0][0]).costs).keys()


def test_confidence_is_low_for_a_tie_and_withholds_the_label(known, device):
    model = gv.Categorizer(min_confidence=0.7).to(device)
    model.fit([*known[0][:4], known[0][3]], [*"abcde"])
    images = [moved(known[0][n], 20) for n in (0, 3)]
    result = model(images)
    assert result.confidence[0] > 0.85 and result.confidence[1] < 0.7
    assert result.labels == ["a", None] and result.runners_up[1] in "de"
    assert model.explain(images[1]).label is None
    assert None not in model(images, min_confidence=0).labels


def test_confidence_is_lower_for_categories_that_the_model_lacks(known, asked, device):
    confidence = gv.Categorizer().to(device).fit(known[0][:4], known[1][:4])(asked[0]).confidence
    assert confidence[:12].min() > max(0.9, confidence[12:].max())
    assert confidence[12:].median() < 0.7
