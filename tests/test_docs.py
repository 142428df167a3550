"""The manual's Python blocks run, and its links lead somewhere."""

import importlib
import re
import runpy

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name
)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "manual"}
    for block in python_blocks(page):
        exec(compile(block, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_names_that_are_said_to_be_missing_are():
    table = (ROOT / "docs" / "differences.md").read_text("utf-8").split("| Missing names |")[1]
    rows = [re.findall(r"`([\w.]+)`", row) for row in table.splitlines() if row.startswith("| `")]
    assert rows
    for module, *names in rows:
        owner = importlib.import_module(f"keraslite.{module}".removesuffix(".keraslite"))
        assert [name for name in names if hasattr(owner, name)] == [], module


def test_the_api_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_api.py"))
    assert generator["PAGE"].read_text("utf-8") == generator["page"](), "run docs/generate_api.py"
