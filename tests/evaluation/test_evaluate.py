import base64
import csv
import json
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.text import Text
from PIL import Image

import gpuvis as gv
from gpuvis.datasets import ETH80, demo_picture, demo_pictures, labelled_samples, save_pictures
from gpuvis.evaluation import Settings, reading, run

CATEGORIES = ["car", "key", "pear"]
ODD_LABEL = "<b>&$x$"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_pictures(
        tmp_path_factory.mktemp("labelled"), *demo_pictures(4, categories=CATEGORIES)
    )


@pytest.fixture(scope="module")
def messy_report(folder, tmp_path_factory):
    """Of a folder with an odd label, a wrongly filed image, a copy, a blank and a bad file."""
    messy = shutil.copytree(folder, tmp_path_factory.mktemp("messy") / "data")
    (messy / "key").rename(messy / ODD_LABEL)
    Image.fromarray(demo_picture("car", 99)).save(messy / "pear" / "<i>car.png")
    shutil.copy(messy / "car" / "000.png", messy / "car" / "again.png")
    Image.new("RGB", (64, 64)).save(messy / "car" / "0-blank.png")
    (messy / "car" / "broken.png").write_bytes(b"no picture")
    return gv.evaluate(gv.Categorizer(), messy, trials=2, paper_figures=True)


def test_decisions_are_those_of_fitting_each_object_in_turn(folder, device):
    model, seen = gv.Categorizer().to(device), []
    report = gv.evaluate(model, folder, baseline=False, progress=lambda *step: seen.append(step))
    assert not model.fitted
    files, expected = np.reshape(sorted(folder.glob("*/*")), (3, 4)), []
    for turn in range(4):
        queries = np.roll(files, -turn, 1)[:, 1:].ravel().tolist()
        result = model.fit(files[:, turn].tolist(), CATEGORIES)(queries)
        expected += zip(queries, result.labels, result.score.tolist(), strict=True)
    assert [(d.sample.source, d.predicted) for d in report.decisions] == [e[:2] for e in expected]
    assert report.numpy()["score"] == pytest.approx([e[2] for e in expected], abs=1e-3)
    assert report.accuracy == np.mean([path.parent.name == label for path, label, _ in expected])
    assert seen == sorted(seen, key=lambda step: step[0])
    assert seen[-1] == (60, 60)


def test_a_rival_score_is_the_best_of_the_other_categories(folder):
    report = gv.evaluate(gv.Categorizer(), folder, trials=1, baseline=False)
    cars = [decision for decision in report.decisions if decision.sample.label == "car"]
    files = [folder / name for name in ("car/000.png", "key/004.png", "pear/008.png")]
    scores = gv.Categorizer().fit(files, CATEGORIES)([d.sample.source for d in cars]).scores
    assert [d.rival for d in cars] == pytest.approx(scores[:, 1:].amax(1).tolist(), abs=1e-3)
    assert report.auroc > 0.9


def test_copies_blanks_and_damaged_files_take_no_part(messy_report):
    assert [(skipped.name, skipped.unreadable) for skipped in messy_report.skipped] == [
        ("car/again.png", False),
        ("car/broken.png", True),
        ("car/0-blank.png", False),
    ]
    assert len(messy_report.decisions) == 2 * 10


def test_the_wrongly_filed_image_is_the_worst_error_once(messy_report):
    names = [mistake.decision.sample.name for mistake in messy_report.mistakes]
    assert names[0] == "pear/<i>car.png"
    assert len(names) == len(set(names))
    assert messy_report.confusion["pear"]["car"] == 2


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_saved_page_stands_alone_and_keeps_labels_as_text(messy_report, tmp_path):
    page = Page(messy_report.save(tmp_path).read_text("utf-8"))
    assert ODD_LABEL in page.texts
    assert f"{messy_report.accuracy:.1%}" in page.texts
    assert not {"i", "script", "link"} & set(page.tags)
    assert all(link.startswith(("data:image/", "#")) for link in page.links)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics == messy_report.metrics()
    assert (metrics["settings"]["trials"], metrics["settings"]["seed"]) == (2, 0)
    assert 1 / 3 < metrics["baseline_accuracy"] <= 1
    with (tmp_path / "decisions.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert np.mean([row["label"] == row["predicted"] for row in rows]) == metrics["accuracy"]


def test_figures_keep_labels_as_text(messy_report):
    for figure in (messy_report.plot(), messy_report.matches.plot()):
        texts = [text for text in figure.findobj(Text) if ODD_LABEL in text.get_text()]
        assert texts
        assert not any(text.get_parse_math() for text in texts)


def test_a_fitted_model_is_never_asked_about_its_prototypes(folder, tmp_path):
    for label, file in (("car", "car/001.png"), ("key", "key/006.png")):
        shutil.copy(folder / file, tmp_path / f"{label}.png")
    model = gv.Categorizer().fit(tmp_path)
    report = gv.evaluate(model, folder, turn=True)
    assert [skipped.name for skipped in report.skipped] == ["car/001.png", "key/006.png"]
    metrics = report.metrics()
    assert (metrics["decisions"], metrics["unknown_images"], metrics["accuracy"]) == (6, 4, 1)
    pears = model(folder / "pear", min_score=report.min_score)
    assert pears.labels == [None] * 4
    with pytest.raises(gv.GpuvisError, match="every image shows a prototype"):
        gv.evaluate(model, tmp_path)
    with pytest.raises(gv.GpuvisError, match="none of the model's labels"):
        gv.evaluate(model, *demo_pictures(categories=["cup"]))


def test_other_views_of_a_prototypes_object_are_left_out_too(data):
    model = gv.Categorizer().fit([data / "eth80/cow1/cow1-090-000.jpg"], ["cow"])
    dataset = ETH80(data / "eth80", "090-045")
    dataset.samples = [sample for sample in dataset.samples if sample.label == "cow"]
    report = gv.evaluate(model, dataset, baseline=False)
    assert [skipped.name for skipped in report.skipped] == ["cow1/cow1-090-045.jpg"]
    assert report.auroc is None


def test_the_papers_experiment_counts_matches_as_the_model_does(folder):
    report = gv.evaluate(gv.Categorizer.paper(), folder, protocol="paper", trials=1, baseline=False)
    files = {label: sorted((folder / label).iterdir()) for label in CATEGORIES}
    model = gv.Categorizer.paper().fit(
        [files[label][0] for label in CATEGORIES],
        CATEGORIES,
        codebook_images={label: files[label][1:3] for label in CATEGORIES},
    )
    counts = model([files[label][3] for label in CATEGORIES]).counts.numpy()
    np.testing.assert_array_equal(report.matches.mean, counts.transpose(1, 0, 2))
    for column, exemplars in enumerate(report.matches.exemplars):
        assert [e.count for e in exemplars] == sorted(filter(None, counts[:, column, -1]))[::-1]


@pytest.mark.parametrize(
    ("settings", "decisions"),
    [
        ({"protocol": "leave-one-out", "trials": 2}, 12),
        ({"prototypes": 2, "trials": 1, "tabletop": True, "change_prototypes": True}, 6),
        ({"trials": 1, "propagate": True}, 9),
    ],
)
def test_other_protocols(folder, settings, decisions):
    report = gv.evaluate(gv.Categorizer(), folder, baseline=False, paper_figures=True, **settings)
    assert len(report.records()) == decisions
    assert report.accuracy > 0.8
    assert report.matches.mean.shape == (3, 3, 5)
    assert report.matches.mean.min() >= 0


@pytest.mark.filterwarnings("error")
def test_a_model_without_a_hierarchy_and_labels_in_any_script_get_a_page(tmp_path):
    pictures, _ = demo_pictures(2, categories=CATEGORIES[:2])
    report = gv.evaluate(gv.Categorizer(hierarchy=None), pictures, ["車", "車", "鍵\x01", "鍵\x01"])
    assert report.metrics()["matches"] is None
    links = Page(report.save(tmp_path).read_text("utf-8")).links
    confusion = [link for link in links if "svg" in link[:20]][-1]
    drawing = ElementTree.fromstring(base64.b64decode(confusion.partition(",")[2]))
    assert {"車", "鍵?"} <= set(drawing.itertext())


def test_changes_depend_on_the_seed_and_reach_only_the_queries(folder):
    samples = labelled_samples(folder)[:2]
    reader = reading.Reader(gv.Categorizer(), Settings(clutter=folder))
    assert [len(picture.pixels) for picture in reader.prototypes(samples)] == [4, 4]
    assert [len(picture.pixels) for picture in reader.queries(samples)] == [3, 3]
    first, again, other = (
        reading.Changer(Settings(turn=True, seed=s))(samples[0]) for s in (0, 0, 1)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_unmasking_a_large_picture_shows_its_background():
    pixels = np.full((900, 900, 4), 200, np.uint8)
    pixels[..., 3] = np.pad(np.full((100, 100), 255), 400)
    changed = reading.Changer(Settings(unmask=True))(labelled_samples([pixels], ["a"])[0])
    assert changed.shape[2] == 3
    assert (changed == 200).all()


def test_a_change_that_needs_masks_says_so():
    pictures, labels = demo_pictures(2, categories=CATEGORIES[:2], surface=True)
    with pytest.raises(gv.GpuvisError, match="no mask, which occlude needs"):
        gv.evaluate(gv.Categorizer(), pictures, labels, occlude=True, baseline=False)


def test_the_reader_keeps_no_more_than_its_budget(folder, monkeypatch):
    monkeypatch.setattr(reading, "KEPT_BYTES", 1)
    reader = reading.Reader(gv.Categorizer(), Settings())
    for sample in labelled_samples(folder):
        reader.read(sample)
    assert len(reader.kept) == 1


def test_labels_in_another_case_or_unicode_form_are_the_models():
    model = gv.Categorizer().fit(demo_pictures(categories=CATEGORIES)[0], ["Car", "cle\u0301", "P"])
    pictures, _ = demo_pictures(2, seed=1, categories=CATEGORIES)
    labels = ["car", "car", "cl\xe9", "cl\xe9", "P", "p"]
    report = gv.evaluate(model, pictures, labels, baseline=False)
    assert report.respelt == {"car": "Car", "cl\xe9": "cle\u0301"}
    assert (report.metrics()["decisions"], report.accuracy, report.unknown_labels) == (5, 1, ["p"])
    assert "a label that the model lacks ('p')" in "".join(report.summary())
    model.add(demo_picture("cup", 0), "CAR")
    with pytest.raises(gv.GpuvisError, match="'CAR' or 'Car'"):
        gv.evaluate(model, pictures, labels)


def test_unknown_images_stand_alone_and_are_right_without_a_label(tmp_path):
    known, _ = demo_pictures(categories=["car", "car", "key"])
    model = gv.Categorizer(min_score=0.05).fit(known, ["car", "van", "key"])
    pictures, labels = demo_pictures(3, seed=1, categories=["car", "key"])
    blanks = [np.full((64, 64), grey, np.uint8) for grey in (0, 100, 200)]
    report = gv.evaluate(model, [*pictures, *blanks], [*labels, *["wall"] * 3], baseline=False)
    best = report.thresholds[0]
    assert (report.auroc, best.known_kept, best.unknown_rejected) == (1, 1, 1)
    assert [row["right"] for row in report.records() if not row["known"]] == [True] * 3
    texts = [text for text in Page(report.save(tmp_path).read_text("utf-8")).texts if text]
    assert texts[texts.index("wall") :][:4] == ["wall", "(unknown)", "3", "100.0%"]


class Choosy(gv.Categorizer):
    """Refuses the picture `car/000.png`, and every picture that is given as a tensor."""

    def fit(self, prototypes, *args, **options):
        if any(getattr(picture, "name", None) in ("car/000.png", None) for picture in prototypes):
            raise gv.GpuvisError("no regions")
        return super().fit(prototypes, *args, **options)


def test_a_prototype_that_the_model_refuses_does_not_end_the_run(folder):
    report = gv.evaluate(Choosy(), folder, trials=2, baseline=False)
    assert [skipped.name for skipped in report.skipped] == ["car/000.png"]
    assert (report.metrics()["decisions"], report.unknown_labels) == (6 + 9, [])


def test_a_fitted_model_gets_its_report_though_it_cannot_be_refitted(folder, monkeypatch):
    monkeypatch.setattr(run, "MOST_DRAWN_CATEGORIES", 2)
    model = Choosy().add(*demo_pictures(seed=1, categories=CATEGORIES))
    report = gv.evaluate(model, folder, baseline=False, paper_figures=True)
    assert (len(report.decisions), report.matches) == (12, None)


def test_the_papers_figures_come_only_where_the_hierarchy_decides_or_on_request(folder):
    model = gv.Categorizer().fit(*demo_pictures(seed=1, categories=CATEGORIES))
    assert gv.evaluate(model, folder, baseline=False).matches is None
    assert gv.evaluate(model, folder, baseline=False, paper_figures=True).matches.mean.min() >= 0
    assert not any(buffer.numel() for buffer in model.hierarchy.codebook.buffers())
    assert gv.evaluate(gv.Categorizer.paper(), folder, trials=1, baseline=False).matches
    with pytest.raises(gv.GpuvisError, match="need a model with a hierarchy"):
        gv.evaluate(gv.Categorizer(hierarchy=None), folder, paper_figures=True)


def test_the_page_leads_with_what_decides_and_every_error_is_in_a_table(messy_report, tmp_path):
    text = messy_report.save(tmp_path).read_text("utf-8")
    parts = ["by chance", "--min-confidence", "against images kept", "its prototype", "Figure 7"]
    assert sorted(parts, key=text.index) == parts
    assert messy_report.chance == pytest.approx(1 / 3)
    with (tmp_path / "errors.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == sum(not decision.right for decision in messy_report.decisions)
    assert [float(r["confidence"]) for r in rows] == sorted(float(r["confidence"]) for r in rows)[
        ::-1
    ]
    for row in rows:
        assert row["true_prototype"].startswith(row["label"] + "/")
        assert row["prototype"].startswith(row["predicted"] + "/")


def test_an_error_is_shown_beside_the_nearest_prototype_of_its_true_category():
    known, _ = demo_pictures(categories=["key", "car", "pear"], side=128)
    model = gv.Categorizer().fit(
        [*known, demo_picture("car", 5)], ["mixed", "mixed", "pear", "car"]
    )
    query = demo_picture("pear", 7, side=128), demo_picture("car", 5, upright=True)
    report = gv.evaluate(model, query, ["pear", "mixed"], baseline=False)
    (mistake,) = report.mistakes
    np.testing.assert_array_equal(mistake.true_prototype, known[1])
    assert report.errors()[0]["prototype"] == "prototype 3"


def test_each_point_of_the_curve_is_what_that_min_confidence_does(folder):
    model = gv.Categorizer(min_confidence=0.99).fit(
        *demo_pictures(seed=1, categories=CATEGORIES[:2])
    )
    report = gv.evaluate(model, folder, baseline=False)
    truth = np.repeat(CATEGORIES, 4)
    assert (report.curve[0].kept, report.curve[0].accuracy) == (1, pytest.approx(8 / 12))
    for point in report.curve[10::40]:
        labels = np.array(model(folder, min_confidence=point.min_confidence).labels, object)
        assert point.kept == np.mean(labels.astype(bool))
        assert point.accuracy == np.mean((labels == truth)[labels.astype(bool)])


def test_an_image_beside_the_folders_is_its_categorys_prototype(folder, tmp_path):
    data = shutil.copytree(folder, tmp_path / "data")
    for label in ("car", "key"):
        Image.fromarray(demo_picture(label, 9, upright=True)).save(data / f"{label}.png")
    report = gv.evaluate(gv.Categorizer(), data, trials=2, baseline=False)
    used = {row["true_prototype"] for row in report.records()}
    assert used == {"car.png", "key.png", "pear/008.png", "pear/010.png"}
    shutil.copy(data / "pear/009.png", data / "pear.png")
    report = gv.evaluate(gv.Categorizer(), data, baseline=False)
    assert [skipped.name for skipped in report.skipped] == ["pear/009.png"]
    assert (report.examples, len(report.decisions)) == (3, 11)
    assert "beside the folders" in "".join(report.summary())


@pytest.mark.parametrize("ending", ["jpg", "png"])
def test_large_pictures_and_small_objects_are_known_as_prototypes(tmp_path, ending):
    for number, (label, side) in enumerate([("car", 900), ("key", 160)] * 2):
        picture = Image.new("RGBA", (1300, 900))
        picture.paste(Image.fromarray(demo_picture(label, number, side=side)), (300, 0))
        if ending == "jpg":
            picture = Image.alpha_composite(
                Image.new("RGBA", picture.size, "navy"), picture
            ).convert("RGB")
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        picture.save(tmp_path / "data" / label / f"{number}.{ending}", compress_level=1)
    names = [f"car/0.{ending}", f"key/1.{ending}"]
    copies = [shutil.copy(tmp_path / "data" / name, tmp_path) for name in names]
    model = gv.Categorizer().fit(copies, ["car", "key"])
    report = gv.evaluate(model, tmp_path / "data", baseline=False)
    assert [skipped.name for skipped in report.skipped] == names


def test_a_prototype_that_is_only_a_part_of_a_file_is_known_by_its_name(folder):
    picture = gv.Images(folder / "car/000.png").read(0, 64)
    model = gv.Categorizer().fit([replace(picture, pixels=picture.pixels[:, 8:])], ["car"])
    report = gv.evaluate(model, folder, baseline=False)
    assert [skipped.name for skipped in report.skipped] == ["car/000.png"]
