"""Run each page's `python` and `sh` blocks, in order, among made-up files. `console` blocks are only shown."""

import contextlib
import re
import shlex
from pathlib import Path

import pytest

from thali.cli import app
from thali.data import samples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [
        (language, code) for language, code in found if language == "python" or re.search("^thali ", code, re.MULTILINE)
    ]


@pytest.mark.filterwarnings("ignore::thali.DataWarning")  # examples show what a newcomer types
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run(page, tmp_path):
    samples.write_examples(tmp_path)
    with contextlib.chdir(tmp_path):
        names = {}
        for language, code in blocks(page):
            if language == "python":
                exec(compile(code, str(page), "exec"), names)
                continue
            for line in re.findall("^thali (.*)", code.replace("\\\n", ""), re.MULTILINE):
                assert not app(shlex.split(line, comments=True), standalone_mode=False), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
