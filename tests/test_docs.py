"""Runs the examples: the docs' Python blocks, in order, and those in docstrings."""

import doctest
import re
from pathlib import Path

import keras
import pytest
import tensorflow as tf

import tensorflow_bhe as bhe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_page_prints_what_it_says(page, python):
    code = "".join(examples(page))
    promised = re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert promised
    assert python(code).splitlines() == promised


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w/.-]+\.(?:md|png))", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


MODULES = bhe, bhe.callbacks, bhe.layers
PUBLIC = [getattr(module, name) for module in MODULES for name in module.__all__]


@pytest.mark.parametrize("item", [item for item in PUBLIC if callable(item)])
def test_docstring_example(item):
    names = {"bhe": bhe, "keras": keras, "tf": tf}
    test = doctest.DocTestParser().get_doctest(item.__doc__, names, "", None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert (failed, attempted > 0) == (0, True)
