"""Results and explanations, as a user reads them."""

import numpy as np
import pandas as pd
import pytest
import torch
from categorize.pictures import clutter, moved, over, surface
from matplotlib.text import Text
from PIL import Image

import gpuvis as gv


def test_result_ranks_and_converts():
    scores = torch.tensor([[0.2, 0.7, 0.6], [0.4, 0.1, 0.0], [0.0, 0.0, 0.0]])
    labels = ["c", "b", "a"]
    counts = torch.zeros(3, 3, 5)
    result = gv.Result(scores, scores.flip(1), counts, labels[::-1], labels, ["x", "y", "z"], 0.5)
    assert result.labels == ["b", None, None] and result.runners_up == ["c", "a", None]
    assert result.margin.tolist() == pytest.approx([0.1, 0.3, 0])
    assert result.numpy()["prototype"][:2].tolist() == [1, 2]
    table = pd.DataFrame(result.records())
    assert table.path.tolist() == ["x", "y", "z"] and table.prototype[0] == 1
    assert repr(result) == "Result(3 images: 2 None, 1 'b')"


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
    assert why.trace.counts[0] > 0 and 0.9 < why.blocks.weight.sum() <= 1.001
    why.save(tmp_path / "why.png")
    assert Image.open(tmp_path / "why.png").width > 500


def test_explaining_the_runner_up_gives_its_score(model, asked):
    image = over(asked[0][4], surface())
    result = model(image)
    why = model.explain(image, label=result.runners_up[0])
    assert (why.label, why.mask_kind) == (result.runners_up[0], "automatic")
    assert why.score == pytest.approx(float(result.score - result.margin), abs=0.02)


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
