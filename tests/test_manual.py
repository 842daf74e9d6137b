import re
from pathlib import Path

import pytest

from gpuvis.datasets import demo_pictures, save_pictures

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
WITH_EXAMPLES = sorted(page for page, text in PAGES.items() if EXAMPLE.search(text))


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_the_examples_of_a_page_run_in_their_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_pictures("prototypes", *demo_pictures(1, upright=True))
    save_pictures("images", *demo_pictures(2, seed=1, surface=True))
    names = {}
    for example in EXAMPLE.finditer(PAGES[page]):
        lines_before = "\n" * PAGES[page].count("\n", 0, example.start(1))
        exec(compile(lines_before + example[1], page, "exec"), names)
