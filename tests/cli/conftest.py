import shutil

import pytest

import gpuvis as gv
from gpuvis.cli import main
from gpuvis.datasets import demo_pictures, save_pictures

CATEGORIES = ("cup", "fish", "key")


@pytest.fixture(scope="package")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    save_pictures(folder / "known", *demo_pictures(categories=CATEGORIES))
    save_pictures(folder / "asked", *demo_pictures(seed=1, categories=CATEGORIES))
    gv.Categorizer().fit(folder / "known").save(folder / "m")
    return folder


@pytest.fixture
def run(prepared, tmp_path, monkeypatch, capsys):
    """Runs a command beside `known/`, `asked/` and a model `m`; gives status, output and errors."""
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        return exit.value.code, *capsys.readouterr()

    return run
