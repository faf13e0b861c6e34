"""The manual's examples run, its links hold, and its reference is complete."""

import re
from pathlib import Path

import pytest
from matplotlib import pyplot

import bhpm_sk

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    pyplot.close("all")
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    modules = bhpm_sk, bhpm_sk.checks, bhpm_sk.datasets, bhpm_sk.plots, bhpm_sk.report
    assert [name for m in modules for name in m.__all__ if not re.search(rf"`{name}\b", text)] == []
