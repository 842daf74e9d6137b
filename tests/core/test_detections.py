import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from features.scenes import pasted, pose, texture

import gpuvis as gv
from gpuvis.core.detections import BatchDetections, Detections


@dataclass(frozen=True, eq=False, repr=False)
class Masked(Detections):
    mask: torch.Tensor


def test_a_subclass_gives_its_columns_to_each_object():
    score, box, mask = torch.tensor([0.5, 0.25, 1]), torch.rand(3, 4), torch.rand(3, 2, 2)
    rows = Masked(("a", "b"), torch.tensor([1, 0, 1]), score, box, -score, mask)
    found = BatchDetections.grouped(rows, torch.tensor([2, 0, 2]), 3)
    assert [[one.label for one in table] for table in found] == [["a"], [], ["b", "b"]]
    last = found[2][-1]
    assert (last.score, last.angle) == (1, -1)
    assert last.box.equal(box[2]) and last.mask.equal(mask[2])
    assert [row["label"] for row in found.records()] == found.numpy()["label"].tolist()
    x0, y0, x1, y1 = box[1].tolist()
    drawn = found.plot([np.zeros((4, 4))] * 3).axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(drawn[:4], [(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
    with pytest.raises(IndexError):
        found[1][0]


@pytest.mark.parametrize("stage", [gv.ObjectFinder(), gv.TemplateMatcher(angles=[math.pi / 2])])
def test_stages_agree_on_label_box_and_angle(device, stage):
    picture = texture(0, 80, 100)
    scene = pasted(texture(1), picture, pose(picture, (120.5, 70.5), -90))
    (found,) = stage.to(device).fit([picture], ["tea"])(scene)[0]
    assert (found.label, found.angle) == ("tea", pytest.approx(math.pi / 2, abs=0.01))
    assert found.box.tolist() == pytest.approx([80.5, 20.5, 160.5, 120.5], abs=0.5)
