import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if (blocks := re.findall(r"```(python|console)\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run_in_order(markov, page):
    shutil.copytree(ROOT / "configs", "configs", ignore=shutil.ignore_patterns("out"))
    names = {}
    for language, block in PAGES[page]:
        if language == "python":
            exec(block, names)
        else:
            for line in block.splitlines():
                assert line.startswith("$ markov ")
                markov(*shlex.split(line)[2:])
