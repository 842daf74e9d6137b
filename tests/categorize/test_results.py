"""Results and explanations, as a user reads them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from categorize.pictures import LETTER, clutter, moved, over, polygon, surface
from matplotlib.text import Text
from PIL import Image

import gpuvis as gv
from gpuvis.datasets import demo_pictures, demo_tray


def test_result_ranks_and_converts():
    scores = torch.tensor([[0.2, 0.7, 0.6], [0.4, 0.1, 0.0], [0.0, 0.0, 0.0]])
    labels = ["c", "b", "a"]
    counts, box = torch.zeros(3, 3, 5), torch.arange(12.0).view(3, 4)
    flags, confidence = torch.tensor([True, False, False]), torch.tensor([0.6, 0.9, 0.0])
    columns = confidence, box, torch.tensor([1.5, 0, 0]), flags, ~flags
    result = gv.Result(
        scores, scores.flip(1), counts, labels[::-1], labels, [*"xyz"], *columns, 0.5
    )
    assert result.labels == ["b", None, None] and result.runners_up == ["c", "a", None]
    assert result.margin.tolist() == pytest.approx([0.1, 0.3, 0])
    assert result.numpy()["prototype"][:2].tolist() == [1, 2]
    table = pd.DataFrame(result.records())
    assert table.path.tolist() == ["x", "y", "z"] and table.prototype[0] == 1
    assert table.loc[0, "x0":"several"].tolist() == [0, 1, 2, 3, 1.5, True, False]
    assert repr(result) == "Result(3 images: 2 None, 1 'b')"
    assert replace(result, min_score=0, min_confidence=0.7).labels == [None, "a", None]


def test_results_draw_themselves_with_any_label(known, device):
    model = gv.Categorizer().to(device).fit(known[0][:2], [r"<b>&$\x$", "_b"])
    result = model(known[0][:2])
    assert result._repr_png_().startswith(b"\x89PNG")
    figure = result.plot(known[0][:2])
    assert figure._repr_png_() and figure.axes[0].get_title().startswith(r"<b>&$\x$")


@pytest.mark.parametrize(
    ("background", "mask_kind"), [(None, "given"), (surface, "automatic"), (clutter, "none")]
)
def test_the_explanation_points_at_the_object(model, known, background, mask_kind, tmp_path):
    image = moved(known[0][2], 0, 2.4, (300, 420), side=960)
    y, x = np.nonzero(image[..., 3] > 127)
    if background:
        small = Image.fromarray(background(320).astype(np.uint8))
        image = over(image, np.array(small.resize((960, 960))))
    why = model.explain(image)
    assert (why.label, why.mask_kind) == (known[1][2], mask_kind)
    assert why.score == pytest.approx(float(model(image).score), abs=1e-5)
    assert why.corners.mean(0).tolist() == pytest.approx([x.mean(), y.mean()], abs=40)
    assert why.trace is None and 0.9 < why.blocks.weight.sum() <= 1.001
    why.save(tmp_path / "why.png")
    assert Image.open(tmp_path / "why.png").width > 500


def test_explaining_the_runner_up_gives_its_score(model, asked):
    image = over(asked[0][4], surface())
    result = model(image)
    why = model.explain(image, label=result.runners_up[0])
    assert (why.label, why.mask_kind) == (result.runners_up[0], "automatic")
    assert why.score == pytest.approx(float(result.score - result.margin), abs=0.02)


@pytest.mark.parametrize("each", [1, 3])
def test_the_costs_and_levels_add_up_to_the_score(asked, device, each):
    model = gv.Categorizer().to(device).fit(*demo_pictures(each, seed=4, side=96))
    image = asked[0][7]
    why, result = model.explain(image), model(image)
    assert (why.label, why.runner_up.label) == (result.labels[0], result.runners_up[0])
    assert why.confidence == pytest.approx(float(result.confidence), abs=1e-5)
    assert why.prototype_index == result.prototype
    for match in (why, why.runner_up):
        distance = torch.tensor(sum(match.costs.values()))
        score = model.calibration.scores(distance, model.gallery().weights)
        assert float(score) == pytest.approx(match.score, abs=1e-4)
    top, mismatch = why.levels[-1], why.costs["mismatch"] / model.weights["mismatch"]
    # Faint parts are not listed.
    assert float(top.likeness @ top.weight) == pytest.approx(1 - mismatch, abs=0.04)


def test_close_rivals_differ_where_the_explanation_says(device):
    with_foot = [*LETTER[:8], (-10, 40), (50, 40), (50, 70), (-40, 70)]
    model = gv.Categorizer().to(device).fit([polygon(LETTER), polygon(with_foot)], ["F", "E"])
    why = model.explain(polygon(with_foot))
    y, x = divmod(int(why.advantage().argmax()), why.image.shape[-1])
    x, y = (why.to_original.cpu() @ torch.tensor([x, y, 1.0]) - 128).tolist()
    assert why.label == "E" and -15 < x < 65 and 25 < y < 85


def test_a_runner_up_elsewhere_in_the_picture_is_not_compared(model, known):
    why = model.explain(known[0][0])
    shift = why.to_original.new_tensor([[0, 0, 300], [0, 0, 0]])
    other = replace(why.runner_up, to_original=why.to_original + shift)
    assert replace(why, runner_up=other).advantage() is None
    assert replace(why, runner_up=None).advantage() is None


def test_a_detected_object_is_explained(model):
    tray = demo_tray(4, size=(480, 480))[0]
    found = model.detect(tray)[0][2]
    why = model.explain(tray, box=found.box)
    assert why.label == found.label and why.score == pytest.approx(found.score, abs=1e-4)
    assert ((why.corners.mean(0) > found.box[:2]) & (why.corners.mean(0) < found.box[2:])).all()


def test_the_papers_trace_has_the_counts_that_decided(known, device):
    model = gv.Categorizer.paper().to(device).fit(known[0][:3], known[1][:3])
    image = moved(known[0][1], 90)
    why, result = model.explain(image), model(image)
    assert why.label == known[1][1] and why.confidence == pytest.approx(float(result.confidence))
    assert (why.runner_up and why.runner_up.label) == result.runners_up[0]
    assert list(why.trace.counts) == pytest.approx(
        result.counts[0, 1].tolist(), rel=0.3 * result.counts.is_cuda
    )


def test_a_blank_image_is_explained_as_such(model):
    why = model.explain(np.full((80, 80), 9, np.uint8))
    assert (why.label, why.pose, why.mask_kind) == (None, None, "none")
    assert why._repr_png_()


@pytest.mark.filterwarnings("error:Glyph")
def test_a_label_beyond_the_usual_font_is_drawn(known, tmp_path):
    label = "\N{HIRAGANA LETTER NO}"  # of matplotlib's own fonts, only STIX has it
    model = gv.Categorizer().fit(known[0][0], [label])
    model.explain(known[0][0]).save(tmp_path / "why.png")
    for figure in (model(known[0][0]).plot(), model(known[0][0]).plot(known[0][0])):
        figure.savefig(tmp_path / "result.png")
        assert any(label in text.get_text() for text in figure.findobj(Text))
