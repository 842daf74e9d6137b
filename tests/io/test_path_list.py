import os
from pathlib import Path

import pytest

from gpuvis.errors import GpuvisError
from gpuvis.io.path_list import read_path_list


@pytest.fixture
def listed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def listed(content):
        Path("list").write_bytes(content)
        return list(map(os.fsencode, read_path_list(Path("list"))))

    return listed


def test_a_list_from_a_spreadsheet(listed):
    content = (
        b'\xef\xbb\xbf"a, b.png" \r\n\r\n""\r\n" "\r\n,,\r\n"",""\r\nc.png;;\r\n"6"" nail.png",'
    )
    assert listed(content) == [b"a, b.png", b"c.png", b'6" nail.png']


def test_the_name_of_a_file_is_taken_as_it_is(listed):
    names = [b"caf\xe9.png", b' "a",']
    for name in names:
        Path(os.fsdecode(name)).touch()
    assert listed(b"\n".join(names)) == names


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1), ("utf-16-le", 1)])
def test_another_encoding_is_named(listed, encoding, line):
    Path("café.png").touch()
    with pytest.raises(GpuvisError, match=f"line {line} is not UTF-8"):
        listed("a.png\ncafé.png".encode(encoding))
