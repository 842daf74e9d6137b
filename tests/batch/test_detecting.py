import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from batch.tables import interrupt_after, read
from PIL import Image

from gpuvis.batch import detect_files
from gpuvis.batch.pictures import CROP_MARGIN
from gpuvis.errors import GpuvisError

BOX = ("x0", "y0", "x1", "y1")
TRAYS = ["scenes/three.png", "scenes/two.png"]


def test_each_object_has_a_row_and_so_has_each_image_without_one(model, scenes):
    summary = detect_files(model, scenes, "out.jsonl")
    broken, bare, *rows = read("out.jsonl")
    assert "empty" in broken["error"] and broken["objects"] is None
    assert (bare["objects"], bare["object"], bare["error"], bare["width"]) == (0, None, None, 80)
    trays = model.detect(TRAYS)
    numbers = [(at + 1, len(found)) for found in trays for at in range(len(found))]
    assert [(row["object"], row["objects"]) for row in rows] == numbers and len(rows) >= 5
    objects = [one for found in trays for one in found]
    for row, one in zip(rows, objects, strict=True):
        assert [row[name] for name in BOX] == pytest.approx(one.box.tolist(), abs=0.06)
        assert (row["label"], row["mirrored"]) == (one.label, one.mirrored)
        assert row["confidence"] == pytest.approx(one.confidence, abs=1e-3)
        assert row["area"] == pytest.approx(int(one.mask.sum()), rel=0.1)
    assert summary.labels == Counter(one.label for one in objects)
    assert (summary.images, summary.empty, summary.unreadable) == (3, 1, 1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_pycocotools_reads_the_same_boxes_and_masks(model, scenes):
    coco_module = pytest.importorskip("pycocotools.coco")
    detect_files(model, scenes, "out.json", min_score=1)
    assert {a["category_id"] for a in coco_module.COCO("out.json").anns.values()} == {4}
    detect_files(model, scenes, "out.json")
    coco = coco_module.COCO("out.json")
    assert [image["file_name"] for image in coco.imgs.values()][2:] == TRAYS
    for number, found in enumerate(model.detect(TRAYS), 3):
        for annotation, one in zip(coco.imgToAnns[number], found, strict=True):
            x, y, width, height = annotation["bbox"]
            assert [x, y, x + width, y + height] == pytest.approx(
                (one.box + 0.5).tolist(), abs=0.06
            )
            assert coco.cats[annotation["category_id"]]["name"] == (one.label or "_no label")
            drawn, own = coco.annToMask(annotation) > 0, one.mask.numpy(force=True)
            assert (drawn & own).sum() > 0.9 * own.sum() > 0.7 * drawn.sum()  # it has no holes
    assert not list(Path().glob("*.partial"))


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", "out.json"])
def test_resuming_keeps_no_half_of_an_image(model, scenes, output):
    def content():
        if output != "out.json":
            return sorted(map(str, read(output)))
        coco = json.loads(Path(output).read_text())
        names = {image.pop("id"): image for image in coco["images"]}
        rows = [a | {"id": 0, "image_id": names[a["image_id"]]} for a in coco["annotations"]]
        return sorted(map(str, [*names.values(), *rows]))

    counts = detect_files(model, scenes, output).labels
    whole = content()
    with pytest.raises(KeyboardInterrupt):
        detect_files(model, scenes, output, progress=interrupt_after(4))
    partial = Path(f"{output}.partial")
    partial.write_bytes(b"".join(partial.read_bytes().splitlines(keepends=True)[:-1]))
    for resumed in (2, 3):
        summary = detect_files(model, scenes, output, resume=True)
        assert (summary.resumed, summary.labels, summary.empty) == (resumed, counts, 1)
        assert content() == whole
    with pytest.raises(GpuvisError, match="would lose its row"):
        detect_files(model, TRAYS[0], output, resume=True)


def test_another_programs_json_is_not_replaced(model, scenes):
    Path("boxes.json").write_text('{"images": [{"id": 1}], "annotations": [], "categories": []}')
    with pytest.raises(GpuvisError, match="as gpuvis wrote it"):
        detect_files(model, scenes, "boxes.json")


def test_few_scenes_are_decoded_ahead(model, scenes, monkeypatch):
    decoded, read_one = [], model.read
    for number in range(12):
        shutil.copy("scenes/bare.png", f"scenes/bare-{number}.png")

    def read_scene(path, mask, scene):
        decoded.append(scene)
        return read_one(path, mask, scene=scene)

    def progress(done, total):
        assert len(decoded) <= done + 4

    monkeypatch.setattr(model, "read", read_scene)
    detect_files(model, list(Path(scenes).glob("bare*")), "out.csv", progress=progress)
    assert decoded == [True] * 13


def test_drawings_and_crops_follow_the_table(model, scenes):
    folders = {"draw": "scenes/drawn", "crops": "scenes/crops"}

    def pictures():
        return {str(file) for folder in folders.values() for file in Path(folder).rglob("*.*g")}

    def named():
        return {row[name] for row in read("out.csv") for name in ("crop", "drawing")} - {""}

    counts = detect_files(model, scenes, "out.csv", **folders).labels
    assert pictures() == named() and len(pictures()) == 3 + sum(counts.values())
    row = read("out.csv")[-1]
    x0, y0, x1, y1 = (float(row[name]) + 0.5 for name in BOX)
    margin, crop = CROP_MARGIN * max(x1 - x0, y1 - y0), np.array(Image.open(row["crop"]))
    scene = torch.tensor(np.array(Image.open(row["path"])))
    places = scene.unfold(0, crop.shape[0], 1).unfold(1, crop.shape[1], 1)[..., :2, :2]
    same = (places == torch.tensor(crop[:2, :2]).permute(2, 0, 1)).flatten(2).all(2).nonzero()
    corner = torch.tensor([y0 - margin, x0 - margin]).clamp(min=0)
    assert ((same - corner).abs() < 1.2).all(1).any()

    Path(row["crop"]).unlink()
    assert detect_files(model, scenes, "out.csv", resume=True, **folders).resumed == 2
    assert pictures() == named()
    Path(row["drawing"]).write_text("edited")
    detect_files(model, TRAYS, "out.csv", min_score=1, **folders)
    assert pictures() - named() == {row["drawing"], "scenes/drawn/bare.jpg"}
    assert Path(row["drawing"]).read_text() == "edited"
    assert [folder.name for folder in Path("scenes/crops").glob("*/")] == ["_no label"]
