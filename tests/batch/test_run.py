import copy
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from batch.tables import interrupt_after, labels, read
from PIL import Image

from gpuvis.batch import categorize_files, decoding
from gpuvis.categorize import Categorizer, network
from gpuvis.datasets import demo_pictures
from gpuvis.errors import GpuvisError, NotFittedError
from gpuvis.io.tables import write_table


def test_rows_agree_with_the_model(model, images):
    summary = categorize_files(model, images, "out.csv")
    table = read("out.csv")
    assert [row["path"] for row in table] == sorted(map(str, Path(images).glob("*/*")))
    good = [row for row in table if not row["error"]]
    result = model([row["path"] for row in good])
    assert [row["label"] or None for row in good] == result.labels
    assert [float(row["score"]) for row in good] == pytest.approx(result.score.tolist(), abs=1e-3)
    names = ("confidence", "x0", "y0", "x1", "y1", "angle", "mirrored", "several")
    assert tuple(table[0])[9:] == ("page", *names)
    for row, record in zip(good, result.records(), strict=True):
        assert [float(row[n]) for n in names[:6]] == pytest.approx(
            [record[n] for n in names[:6]], abs=0.06
        )
        assert [row[n] for n in names[6:]] == [str(record[n]) for n in names[6:]]
    assert summary.errors == ("images/fish/empty.png: the file is empty; copy it again",)
    assert (sum(summary.labels.values()), summary.unreadable, summary.passed_over) == (12, 1, 1)
    assert not Path("out.csv.partial").exists()


def test_rows_are_written_as_they_come_and_few_pictures_wait(model, images, monkeypatch):
    decoded, seen, read_one = [], [], model.read
    monkeypatch.setattr(model, "read", lambda *args, scene: decoded.append(args) or read_one(*args))

    def progress(done, total):
        assert len(read("out.csv.partial")) == done
        assert len(decoded) <= done + 4
        seen.append(done)

    categorize_files(model, images, "out.csv", batch_size=2, progress=progress)
    assert len(seen) >= 8 and seen[-1] == 13


def test_slow_files_do_not_hold_rows_back(model, images, monkeypatch):
    seen, read_one = [], model.read
    monkeypatch.setattr(decoding, "WAIT_SECONDS", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)

    def read_after_the_first_row(path, mask, scene):
        for _ in range(3000 if path != "images/cup/000.png" else 0):
            if len(seen) > 1:
                break
            time.sleep(0.01)
        return read_one(path, mask)

    monkeypatch.setattr(model, "read", read_after_the_first_row)
    categorize_files(model, images, "out.csv", progress=lambda done, total: seen.append(done))
    assert seen[:2] == [0, 1]


@pytest.mark.parametrize("table", ["out.csv", "out.jsonl"])
def test_resuming_after_an_interruption_and_a_torn_row(model, images, table):
    for name in (b"=a,\n.png", b"caf\xe9.png"):
        shutil.copy("images/cup/000.png", os.fsdecode(b"images/cup/" + name))
    categorize_files(model, images, table)
    whole = Path(table).read_bytes(), labels(table)
    with pytest.raises(KeyboardInterrupt):
        categorize_files(model, images, table, batch_size=1, progress=interrupt_after(8))
    assert Path(table).read_bytes() == whole[0]
    partial = Path(f"{table}.partial")
    os.truncate(partial, partial.stat().st_size - 9)
    assert categorize_files(model, images, table, resume=True).resumed == 7
    assert labels(table) == whole[1]


def test_resuming_after_a_full_disk(model, images):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (700, limits[1]))
    try:
        with pytest.raises(GpuvisError, match=r"make room.*--resume"):
            categorize_files(model, images, "out.csv")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert categorize_files(model, images, "out.csv", resume=True).resumed > 0
    categorize_files(model, images, "whole.csv")
    assert labels("out.csv") == labels("whole.csv")


def test_resuming_after_kill(model, images):
    for copy_number in range(8):
        shutil.copytree("images/cup", f"images/more{copy_number}")
    model.save("m")
    command = ["categorize", "m", images, "-o", "out.csv", "--batch-size", "1"]
    with subprocess.Popen([sys.executable, "-m", "gpuvis", *command]) as process:
        partial = Path("out.csv.partial")
        while process.poll() is None and not (partial.exists() and len(read(partial)) > 2):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert categorize_files(model, images, "out.csv", resume=True).resumed >= 2
    assert [path for path, _ in labels("out.csv")] == sorted(map(str, Path(images).glob("*/*")))


def test_resuming_redoes_what_has_changed(model, images):
    categorize_files(model, images, "out.csv")
    fish = dict(labels("out.csv"))["images/fish/004.png"]
    for changed in ("cup/000.png", "fish/empty.png", "new.png"):
        shutil.copy("images/fish/004.png", f"images/{changed}")
    Path("images/cup/001.png").unlink()
    assert categorize_files(model, images, "out.csv", resume=True).resumed == 10
    found = dict(labels("out.csv"))
    assert len(found) == len(read("out.csv")) == 13
    assert found["images/cup/000.png"] == found["images/fish/empty.png"] == fish
    assert categorize_files(model, Path(images).absolute(), "out.csv", resume=True).resumed == 13
    assert categorize_files(model, images, "out.csv", resume=True, min_score=1).labels == {None: 13}


def test_resuming_is_refused_where_it_would_mix_or_lose_rows(model, images):
    categorize_files(model, images, "out.csv")
    Path("foreign.csv").write_text("name,age\nx,1\n")
    before = Path("out.csv").read_bytes()
    other = Categorizer().fit(*demo_pictures(seed=5, categories=("cup", "fish", "key")))
    for arguments, cause in [
        ((other, images, "out.csv"), "another model"),
        ((model, "images/cup", "out.csv"), "would lose its row"),
        ((model, images, "foreign.csv"), "not a table as gpuvis wrote it"),
        ((model, images, None), "only a table in a file"),
    ]:
        with pytest.raises(GpuvisError, match=cause):
            categorize_files(*arguments, resume=True)
    assert Path("out.csv").read_bytes() == before
    assert not list(Path().glob("*.partial"))


def test_two_runs_do_not_mix_their_rows(model, images):
    def start_another(done, total):
        if not done:
            categorize_files(model, "images/cup", "out.csv")

    with pytest.raises(GpuvisError, match="another run"):
        categorize_files(model, images, "out.csv", progress=start_another)
    assert len(read("out.csv")) == 4


@pytest.mark.parametrize(
    ("room", "error"),
    [
        (3, torch.OutOfMemoryError()),
        (3, RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")),
        (0, torch.OutOfMemoryError()),
    ],
)
def test_the_batch_shrinks_when_memory_runs_out(model, images, room, error):
    def refuse(module, args, kwargs):
        if min(len(args[0]), kwargs["batch_size"] or 99) > room:
            raise error

    cramped = copy.deepcopy(model)
    cramped.register_forward_pre_hook(refuse, with_kwargs=True)
    if not room:
        with pytest.raises(GpuvisError, match="no memory left even for one image"):
            categorize_files(cramped, images, "out.csv")
        return
    categorize_files(cramped, images, "out.csv")
    categorize_files(model, images, "whole.csv")
    assert labels("out.csv") == labels("whole.csv")


def test_propagate(model, images, monkeypatch):
    categorize_files(model, images, "out.csv", propagate=True, batch_size=5)
    good = [row for row in read("out.csv") if not row["error"]]
    wanted = model.propagate([row["path"] for row in good]).score.tolist()
    assert [float(row["score"]) for row in good] == pytest.approx(wanted, abs=1e-3)
    monkeypatch.setattr(network, "MAX_IMAGES", 12)
    with pytest.raises(GpuvisError, match="at most 12 images, not 13"):
        categorize_files(model, images, "out.csv", propagate=True)


def test_a_missing_mask_is_an_error_in_its_row(model, images):
    Path("masks").mkdir()
    Image.open("images/cup/000.png").getchannel("A").save("masks/000_mask.png")
    Image.new("L", (5, 5)).save("masks/001.png")
    categorize_files(model, "images/cup", "out.csv", masks="masks")
    errors = [row["error"][:16] for row in read("out.csv")]
    assert errors == ["", "the mask is 5 x ", "no mask in masks", "no mask in masks"]


def test_nothing_to_do_leaves_no_file(model, images):
    with pytest.raises(GpuvisError, match="found no images"):
        categorize_files(model, "images/notes.txt", "out.csv")
    with pytest.raises(NotFittedError):
        categorize_files(Categorizer(), images, "out.csv")
    for setting in ({"min_score": 2}, {"batch_size": 0}):
        with pytest.raises(GpuvisError, match=next(iter(setting))):
            categorize_files(model, images, "out.csv", **setting)
    assert os.listdir() == ["images"]  # noqa: PTH208


def test_into_links_every_image_once(model, images):
    shutil.copytree("images/cup", "images/same-names")
    for resume in (False, False, True):
        categorize_files(
            model, images, "out.csv", into="images/sorted", resume=resume, min_confidence=0
        )
        links = Path("images/sorted").glob("*/*")
        linked = sorted((os.path.relpath(link.readlink()), link.parent.name) for link in links)
        assert linked == [pair for pair in labels("out.csv") if "empty" not in pair[0]]
    assert len(linked) == 16


@pytest.mark.parametrize("other", ["feb", "images"])
def test_resuming_from_another_folder_loses_no_row(model, images, other, monkeypatch):
    categorize_files(model, images, "out.csv")
    before = Path("out.csv").read_bytes()
    shutil.copytree(images, f"elsewhere/{other}")
    monkeypatch.chdir("elsewhere")
    with pytest.raises(GpuvisError, match="another working folder"):
        categorize_files(model, other, "../out.csv", resume=True)
    assert Path("../out.csv").read_bytes() == before
    shutil.copy("../images/cup/001.png", "../images/cup/000.png")
    assert categorize_files(model, ["../images", other], "../out.csv", resume=True).resumed == 11
    assert len(read("../out.csv")) == 26


def test_sorted_links_are_no_further_images(model, images):
    shutil.move("images/key/008.png", "outside.png")
    Path("images/key/008.png").symlink_to(Path("outside.png").absolute())
    categorize_files(model, images, "first.csv", into="images/sorted")
    for inputs in (images, sorted(Path(images).iterdir(), reverse=True)):
        assert categorize_files(model, inputs, "again.csv").passed_over == 1
        assert labels("again.csv") == labels("first.csv")
    assert sum(categorize_files(model, "images/sorted", "again.csv").labels.values()) == 12


def test_a_file_of_ones_own_in_the_folder_of_links_is_an_image(model, images):
    categorize_files(model, images, "out.csv", into="images/cup")
    assert len(read("out.csv")) == 13


@pytest.mark.parametrize("propagate", [False, True])
def test_each_page_of_a_tiff_gets_a_row(model, images, propagate):
    pages = [Image.fromarray(picture) for picture in demo_pictures(categories=model.categories)[0]]
    pages[0].save("scan.tif", save_all=True, append_images=pages[1:])
    for _ in range(2):
        summary = categorize_files(
            model, "scan.tif", "out.csv", into="sorted", propagate=propagate, resume=not propagate
        )
        rows = [(row["path"], row["page"], row["label"]) for row in read("out.csv")]
        assert rows == [("scan.tif", str(n), label) for n, label in enumerate(model.categories, 1)]
    assert (summary.resumed, summary.sorted_by_user) == (0 if propagate else 3, 0)
    assert len(list(Path("sorted").glob("*/*"))) == 3


@pytest.mark.parametrize("table", ["out.csv", "out.jsonl"])
def test_resuming_a_table_with_the_first_columns_only_loses_nothing(model, images, table):
    categorize_files(model, images, table)
    whole = read(table)
    write_table(table, whole, list(whole[0])[:10])
    before = Path(table).read_bytes()
    with pytest.raises(GpuvisError, match="would lose its row"):
        categorize_files(model, "images/cup", table, resume=True)
    assert Path(table).read_bytes() == before
    assert categorize_files(model, images, table, resume=True).resumed == 0
    assert read(table) == whole
    write_table(table, [row | {"model": "earlier"} for row in whole], list(whole[0])[:9])
    with pytest.raises(GpuvisError, match="another release"):
        categorize_files(model, images, table, resume=True)
    assert len(read(table)) == 13
