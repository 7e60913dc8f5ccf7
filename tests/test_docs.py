"""Runs the examples of the README and the manual, in page order, in an empty directory."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


def extract_script(text):
    """The blocks, with blank lines for the prose, so that a traceback gives the page's lines."""
    script = ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    script, directory = tmp_path / f"{page.name}.py", tmp_path / "empty"
    script.write_text(extract_script(page.read_text(encoding="utf-8")), encoding="utf-8")
    directory.mkdir()
    run = subprocess.run([sys.executable, script], cwd=directory, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
