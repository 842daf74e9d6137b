import re
from pathlib import Path


def test_the_examples_run():
    manual = (Path(__file__).parents[2] / "docs" / "toolbox.md").read_text(encoding="utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)
    assert len(names["hits"]) > 10
