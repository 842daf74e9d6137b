import json
import os
import stat

import pandas as pd
import pytest
import safetensors.torch
import torch

from gpuvis.errors import GpuvisError
from gpuvis.io import model_file
from gpuvis.io.atomic import replacing
from gpuvis.io.model_file import read_model, write_model
from gpuvis.io.tables import TableFormat, write_table

TENSORS = {
    "words": torch.arange(6.0, device="cpu").view(2, 3).T,
    "flag": torch.tensor(True),
    "none": torch.empty(0, 3),
}
ROWS = [
    {"path": 'č, "杯"\n.png', "score": "0.5", "error": None},
    {"path": "=1+1", "score": "-1", "error": "@x"},
]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    with (
        pytest.raises(GpuvisError, match=r"a\.txt: .*No space"),
        replacing(tmp_path / "a.txt") as new,
    ):
        new.write_text("ne")
        raise OSError(28, "No space left on device")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("a.txt", "old")]


def test_links_and_permissions_are_kept(tmp_path):
    (tmp_path / "a.txt").touch(0o640)
    (tmp_path / "link").symlink_to("a.txt")
    with replacing(tmp_path / "link") as new:
        new.write_text("new")
    assert (tmp_path / "a.txt").read_text() == "new"
    assert stat.S_IMODE((tmp_path / "a.txt").stat().st_mode) == 0o640


def test_streams_are_written_to_and_not_replaced(tmp_path):
    reader, writer = os.pipe()
    with (tmp_path / "log").open("a") as log:
        print("before", file=log, flush=True)
        for descriptor in (writer, log.fileno()):
            with replacing(f"/dev/fd/{descriptor}") as new:
                new.write_text("new")
    assert (os.read(reader, 9), (tmp_path / "log").read_text()) == (b"new", "before\nnew")
    os.close(reader), os.close(writer)


@pytest.mark.parametrize(
    ("name", "cause"), [("", "is a folder"), ("file/a.csv", "not a folder"), ("a.xlsx", "ends in")]
)
def test_places_that_cannot_hold_a_table(tmp_path, name, cause):
    (tmp_path / "file").touch()
    with pytest.raises(GpuvisError, match=cause):
        write_table(tmp_path / name, [], ["path"])


def test_formulas_stay_text_in_csv_and_as_they_are_in_json(tmp_path):
    write_table(tmp_path / "a.csv", ROWS, list(ROWS[0]))
    table = pd.read_csv(tmp_path / "a.csv", keep_default_na=False)
    assert table.to_numpy().tolist() == [[ROWS[0]["path"], 0.5, ""], ["'=1+1", -1, "'@x"]]
    write_table(tmp_path / "a.jsonl", ROWS, list(ROWS[0]))
    assert list(map(json.loads, (tmp_path / "a.jsonl").read_bytes().splitlines())) == ROWS


def test_names_that_are_not_utf8(tmp_path):
    name = os.fsdecode(b"caf\xe9.png")
    for ending in ("csv", "jsonl"):
        write_table(tmp_path / f"a.{ending}", [{"path": name}], ["path"])
    assert pd.read_csv(tmp_path / "a.csv").path[0] == "caf\\udce9.png"
    assert json.loads((tmp_path / "a.jsonl").read_text("utf-8"))["path"] == name


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_table_cut_anywhere_gives_only_whole_rows(tmp_path, name):
    path = tmp_path / name
    table = TableFormat(path, list(ROWS[0]))
    content = table.header() + table.encode(ROWS)
    for length in range(len(content) + 1):
        path.write_bytes(content[:length])
        rows = list(table.read(path))
        assert rows == ROWS[: len(rows)]
    assert rows == ROWS


def test_a_model_file_is_plain_safetensors(tmp_path):
    write_model(tmp_path / "m", {"labels": ("č", "b")}, TENSORS)
    description, tensors = read_model(tmp_path / "m")
    assert description == {"format": 2, "labels": ["č", "b"]}
    torch.testing.assert_close(tensors, TENSORS)
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "m"), TENSORS)


def test_every_flipped_byte_and_every_cut_is_noticed(tmp_path):
    path = tmp_path / "m"
    write_model(path, {"labels": ["cup"]}, TENSORS)
    content = path.read_bytes()
    for at in range(len(content)):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]):
            path.write_bytes(damaged)
            # A flip in the format's own digit cannot be told from a later release's file.
            newer = b'format\\": 3' in damaged
            with pytest.raises(GpuvisError, match="newer" if newer else "damaged"):
                read_model(path)


def test_newer_foreign_and_missing_models(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT", model_file.FORMAT + 1)
        write_model(tmp_path / "newer", {}, TENSORS)
    safetensors.torch.save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    causes = {"newer": "upgrade gpuvis", "foreign": "not a gpuvis model", "gone": "no such model"}
    for name, cause in causes.items():
        with pytest.raises(GpuvisError, match=cause):
            read_model(tmp_path / name)
