import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib.patches import ConnectionPatch
from matplotlib.text import Text
from PIL import Image

import gpuvis as gv
from gpuvis.datasets import demo_picture, demo_pictures, save_pictures


def texts(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=40)
    return [text.get_text() for text in figure.findobj(Text)]


def test_regions_are_drawn_by_octave(paper, prototypes):
    regions = paper.regions(prototypes[0])[0]
    panels = regions.plot(prototypes[0]).axes
    assert len(panels) == 4
    assert sum(len(axes.collections[0].get_segments()) for axes in panels) == len(regions)
    assert "0 regions" in texts(regions.take(slice(0)).plot(prototypes[0]))


def test_the_codebook_and_the_features_are_drawn(paper, prototypes):
    assert sum(len(axes.images) for axes in paper.codebook.plot(2).axes) == 5
    features = paper.features(2)
    assert f"H0: {len(features)} features" in texts(features.plot(prototypes[2]))


def test_each_level_of_a_trace_is_drawn_with_its_count(fast, prototypes):
    trace = fast.trace(prototypes[0], 0)
    figure = trace.plot(prototypes[0], prototypes[0])
    titles = texts(figure)
    for level, count in enumerate(trace.counts, 1):
        assert any(title.startswith(f"H{level}: {count:,} matches") for title in titles)
    links = figure.findobj(ConnectionPatch)
    assert len(links) >= 10
    assert np.median([np.hypot(*np.subtract(link.xy1, link.xy2)) for link in links]) < 0.1


@pytest.fixture(scope="module")
def model(device):
    pictures, labels = demo_pictures(categories=("car", "fish"))
    return (
        gv.Categorizer(traced=2).to(device).fit(pictures, [f"<b>&$\\{label}$" for label in labels])
    )


def test_an_explanation_shows_label_mask_and_pose(model):
    explanation = model.explain(demo_picture("fish", 1, surface=True))
    shown = "\n".join(texts(explanation.plot()))
    for part in ("<b>&$\\fish$, with a score", "an automatic mask", "verified pose", "H5"):
        assert part in shown
    flipped = torch.tensor([[-1.0, 0, 95], [0, 1, 0]], device=explanation.pose.device)
    bare = replace(explanation, pose=flipped, trace=None, label=None)
    shown = "\n".join(texts(bare.plot()))
    assert "mirrored, turned 0°" in shown
    assert "No label: the nearest" in shown
    assert "H1" not in shown


def test_an_explanation_names_the_files_the_levels_and_the_costs(tmp_path):
    folder = save_pictures(tmp_path, *demo_pictures(categories=("car", "fish")))
    explanation = gv.Categorizer().fit(folder).explain(demo_picture("fish", 1))
    shown = "\n".join(texts(explanation.plot()))
    for part in ("fish/001.png", "Runner-up: car", "Level 2", "Where each fits better", "texture"):
        assert part in shown
    for match in (explanation, explanation.runner_up):
        assert f"{match.label}: {sum(match.costs.values()):.1f}" in shown
    assert "H1" not in shown


@pytest.mark.parametrize("brightness", [0, 255])
def test_an_object_stands_out_from_its_backdrop(model, brightness):
    picture = demo_picture("fish", upright=True)
    picture[..., :3] = brightness
    figure = replace(model.explain(picture), trace=None).plot()
    drawn = np.array(Image.open(io.BytesIO(figure._repr_png_())).convert("L"), float)[::-1]
    x, y = figure.axes[1].transData.transform([(48, 48), (4, 4)]).astype(int).T
    assert abs(np.diff(drawn[y, x])) > 150


def test_a_blank_image_is_explained(model):
    shown = texts(model.explain(np.zeros((50, 80), np.uint8)).plot())
    assert "No label: nothing in the image matches a prototype" in shown
    assert not any(text.startswith("H1") for text in shown)
