from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import gpuvis as gv
from gpuvis.categorize.detect.objects import Objects
from gpuvis.datasets import demo_pictures
from gpuvis.plot import detections
from gpuvis.plot import model as model_plots
from gpuvis.plot.outlines import mask_outlines


def texts(figure):
    FigureCanvasAgg(figure).draw()
    return [text.get_text() for text in figure.findobj(Text)]


def test_outlines_follow_a_mask_and_its_holes():
    mask = torch.full((8, 4), 255, dtype=torch.uint8)
    mask[2:6, 1:3] = 0
    outer, hole = mask_outlines(mask, (10, 20, 50, 100))
    assert [*outer.min(0), *outer.max(0)] == [10, 20, 50, 100]
    assert [*hole.min(0), *hole.max(0)] == [20, 40, 40, 80]
    assert len(mask_outlines(mask, (0, 0, 1, 1), holes=False)) == 1
    assert mask_outlines(0 * mask, (0, 0, 1, 2))[0].tolist() == [[0, 0], [1, 0], [1, 2], [0, 2]]


def test_objects_are_drawn_by_their_masks_with_or_without_a_label(monkeypatch):
    none = Objects.none(("_$a^$",), torch.device("cpu"))
    found = none.map(lambda column: column.new_zeros(2, *column.shape[1:]))
    found.box_mask[:, :32] = 255
    box = torch.tensor([[0.0, 0, 20, 20], [30, 10, 50, 30]])
    found = replace(found, box=box, label_index=torch.tensor([0, -1]))
    image = np.zeros((40, 60), np.uint8)
    figure = found.plot(image)
    assert {"1: _$a^$ 0%", "2: no label 0%"} <= set(texts(figure))
    assert figure.axes[0].collections[-1].get_paths()[1].vertices.max(0).tolist() == [50, 20]
    assert "not found" in texts(none.plot(image))
    monkeypatch.setattr(detections, "MOST_CAPTIONS", 1)
    assert {"1", "2", "1 _$a^$", "1 no label"} <= set(texts(found.plot(image)))


def test_a_large_model_is_drawn_page_by_page(monkeypatch):
    monkeypatch.setattr(model_plots, "PAGE", 3)
    pictures, _ = demo_pictures(2, categories=["cup", "key"], side=96)
    for picture in pictures:
        picture[..., :3] = 0
    model = gv.Categorizer().fit(pictures, ["b", "a", "b", "a"])
    first, last = (model_plots.plot_model(model, page=page, lookalikes=[]) for page in (1, 2))
    assert [text for text in texts(first) + texts(last) if text[:1] == "#"] == [
        "#1 a",
        "#3 a",
        "#0 b",
        "#2 b",
    ]
    assert any("4 to 4 of 4" in text for text in texts(last))
    black_object = last.axes[0].images[0].get_array()
    assert black_object.min() == pytest.approx(0, abs=0.05) and black_object[0, 0, 0] > 0.5
