import copy
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from gpuvis.datasets import demo_pictures, save_pictures

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def figures(cells):
    return sum("image/png" in output.get("data", {}) for cell in cells for output in cell.outputs)


def test_there_are_four_notebooks_without_outputs():
    assert len(NOTEBOOKS) == 4
    for path in NOTEBOOKS:
        assert not any(cell.get("outputs") for cell in nbformat.read(path, 4).cells)
    assert len(nbformat.read(NOTEBOOKS[0], 4).cells) < 20


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_as_it_is_and_on_the_readers_folder(path, tmp_path):
    save_pictures(tmp_path / "mine", *demo_pictures(2, categories=["car", "fish", "plane"]))
    notebook = nbformat.read(path, 4)
    as_it_is = [cell for cell in notebook.cells if cell.cell_type == "code"]
    on_the_folder = copy.deepcopy(as_it_is)
    assert as_it_is[0].source.startswith("FOLDER = None")
    on_the_folder[0].source = "%reset -f\nFOLDER = 'mine'"
    unlabelled = copy.deepcopy(as_it_is) if path == NOTEBOOKS[0] else []
    for cell in unlabelled[:1]:
        cell.source = "%reset -f\nFOLDER = 'mine/car'"
    notebook.cells = as_it_is + on_the_folder + unlabelled  # one kernel, since it is slow to start
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert figures(as_it_is) == figures(on_the_folder) >= 4
    assert [file.name for file in tmp_path.iterdir()] == ["mine"]
