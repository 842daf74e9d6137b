import json

import numpy as np
import pytest
from PIL import Image

import gpuvis as gv
from gpuvis.datasets import coco_prototypes, demo_tray, read_coco

PIXELS = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)
TRIANGLE = [40, 30, 90, 30, 40, 70]


def export(root, file="boxes.json", picture="a.png", image=(), box=(), encoding="utf-8", **lists):
    """Writes a picture and a COCO file with one box, whose entries take the given changes."""
    data = {
        "categories": [{"id": 0, "name": "unused"}, {"id": 7, "name": "écrou"}],
        "images": [{"id": 1, "file_name": "a.png", "width": 160, "height": 120, **dict(image)}],
        "annotations": [{"image_id": 1, "category_id": 7, "bbox": [40, 30, 50, 40], **dict(box)}],
    }
    for name in (file, picture):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(PIXELS).save(root / picture)
    (root / file).write_text(json.dumps(data | lists, ensure_ascii=False), encoding)
    return root / file


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
        {"categories": [{"id": 7, "name": " écrou "}]},
        {"file": "annotations/instances_default.json", "picture": "images/default/a.png"},
        {"file": "annotations/instances_val2017.json", "picture": "val2017/a.png"},
        {"picture": "images/a.png", "image": {"file_name": "images\\a.png"}},
        {"picture": "images/a.png", "image": {"file_name": "/gone/upload/3/a.png"}},
        {"image": {"file_name": "C:\\Users\\me\\a.png", "width": None, "height": None}},
        {"image": {"width": 320, "height": 240}, "box": {"bbox": [80, 60, 100, 80]}},
        {"box": {"image_id": "1", "category_id": 7.0, "bbox": ["40", "30", "50", "40"]}},
        {"box": {"bbox": [90, 70, -50, -40], "iscrowd": "0", "segmentation": [[]]}},
        {"box": {"bbox": [], "segmentation": [[40, 30, 90, 30, 90, 70, 40, 70]]}},
    ],
    ids=str,
)
def test_each_tools_export_gives_the_box_with_a_margin(tmp_path, form):
    (picture,), labels = coco_prototypes(export(tmp_path, **form))
    assert (labels, picture.box) == (["écrou"], (35, 25, 60, 50))
    assert picture.name == str(tmp_path / form.get("picture", "a.png"))
    np.testing.assert_array_equal(picture.pixels.permute(1, 2, 0), PIXELS[25:75, 35:95])


def test_the_pictures_may_lie_anywhere(tmp_path):
    file = export(tmp_path, picture="else/where/a.png")
    with pytest.raises(gv.GpuvisError, match=r"such as a\.png, were not found"):
        coco_prototypes(file)
    assert len(coco_prototypes(file, tmp_path / "else/where")[0]) == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("form", ["polygon", "flat", "packed runs", "runs"])
def test_an_outline_becomes_the_mask_that_pycocotools_draws(tmp_path, form):
    from pycocotools import mask as oracle

    (runs,) = oracle.frPyObjects([TRIANGLE], 120, 160)
    mask = oracle.decode(runs)
    changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=0, append=2))
    outline = {
        "polygon": [TRIANGLE],
        "flat": TRIANGLE,
        "packed runs": runs | {"counts": runs["counts"].decode()},
        "runs": runs | {"counts": np.diff(changes, prepend=0).tolist()},
    }[form]
    (picture,), _ = coco_prototypes(export(tmp_path, box={"segmentation": outline}))
    wrong = (picture.pixels[3].numpy() > 127) != mask[25:75, 35:95]
    assert wrong.sum() <= (0 if "runs" in form else 0.02 * mask.sum())


def test_crowds_and_stray_clicks_are_no_prototypes_and_a_margin_ends_at_the_edge(tmp_path):
    boxes = [
        {"bbox": [9, 9, 0, 0]},
        {"bbox": [0, 0, 9, 9], "iscrowd": 1},
        {"bbox": [-2, 0, 20, 20]},
    ]
    file = export(tmp_path, annotations=[{"image_id": 1, "category_id": 7} | b for b in boxes])
    assert [annotation.crowd for annotation in read_coco(file)[0].annotations] == [True, False]
    assert [picture.box for picture in coco_prototypes(file)[0]] == [(0, 0, 20, 22)]


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"categories": None}, "no list of 'categories'"),
        ({"annotations": []}, "no box around a single object"),
        ({"annotations": [3]}, "annotation 1 is not as COCO has it"),
        ({"images": [{"id": 1}]}, "image 1 has no 'file_name'"),
        ({"images": [{"id": 1, "file_name": "a.png"}] * 2}, "image 2 has the id 1"),
        ({"images": [{"id": n, "file_name": f"{n}/a.png"} for n in (1, 2)]}, "both lead to"),
        ({"box": {"category_id": 3}}, "category_id 3, which the file does not list"),
        ({"box": {"bbox": [1, 2, 3]}}, r"not \[x, y, width, height\]"),
        ({"box": {"bbox": [200, 0, 9, 9]}}, "lies outside"),
        ({"box": {"segmentation": {"size": [120, 160], "counts": [5]}}}, "do not fill"),
        ({"image": {"width": 120, "height": 160}}, "save it turned"),
        ({"encoding": "cp1252"}, "is not JSON"),
    ],
)
def test_a_faulty_file_gets_one_line(tmp_path, form, message):
    with pytest.raises(gv.GpuvisError, match=message) as error:
        coco_prototypes(export(tmp_path, **form))
    assert "\n" not in str(error.value)


def test_a_model_fits_on_the_boxes_of_a_tray(tmp_path):
    picture, labels, boxes = demo_tray(3, size=(480, 160))
    annotations = [
        {"image_id": 1, "category_id": n, "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for n, (x0, y0, x1, y1) in enumerate((boxes + 0.5).tolist())
    ]
    categories = [{"id": n, "name": label} for n, label in enumerate(labels)]
    file = export(tmp_path, image={"width": 0}, annotations=annotations, categories=categories)
    Image.fromarray(picture).save(tmp_path / "a.png")
    model = gv.Categorizer().fit(*coco_prototypes(file))
    assert model.names == [str(tmp_path / "a.png")] * 3
    assert sorted(model.detect(picture)[0].labels) == sorted(labels)
