"""Runs the examples: the docs' Python blocks, in order, and those in docstrings."""

import doctest
import inspect
import re
from pathlib import Path

import keras
import pytest
import tensorflow as tf

import tensorflow_bhe as bhe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


# Stands for the command on a page whose Python makes the command's files.
COMMAND = """
import contextlib, sys
from tensorflow_bhe._tools.command import main
with contextlib.redirect_stdout(sys.stderr):
    main({!r}.split()[1:])
"""

# A page runs in a process of its own. This binds no name, so the page still needs its imports.
SEED = "__import__('keras').utils.set_random_seed(0)\n"


def examples(page):
    pattern = r"^```(python|sh(?=\ntensorflow-bhe compress items))\n(.*?)^```"
    blocks = re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE)
    return [COMMAND.format(code) if kind == "sh" else code for kind, code in blocks]


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_page_prints_what_it_says(page, python):
    code = "".join(examples(page))
    promised = re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert promised
    assert python(SEED + code).splitlines() == promised


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_contents_list_every_page():
    listed = set(re.findall(r"\]\((\w+/[\w-]+\.md)\)", (ROOT / "docs/README.md").read_text()))
    assert listed == {str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/*/*.md")}


MODULES = bhe, bhe.callbacks, bhe.layers, bhe.numpy, bhe.optimizers
PUBLIC = [getattr(module, name) for module in MODULES for name in module.__all__]


@pytest.mark.parametrize("item", [item for item in PUBLIC if callable(item)])
def test_docstring_example(item):
    names = {"bhe": bhe, "keras": keras, "tf": tf}
    test = doctest.DocTestParser().get_doctest(item.__doc__, names, "", None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert (failed, attempted > 0) == (0, True)


def own_methods(cls):
    """The public ones that Keras does not define."""
    known = {*dir(keras.Layer), *dir(keras.Optimizer), *dir(keras.callbacks.Callback), *dir(tuple)}
    members = inspect.getmembers(cls, inspect.isroutine) if inspect.isclass(cls) else []
    return [member for name, member in members if name[0] != "_" and name not in known]


@pytest.mark.parametrize("item", [item for item in PUBLIC if callable(item)])
def test_docstrings_name_every_argument(item):
    for each in (item, *own_methods(item)):
        names = set(inspect.signature(each).parameters) - {"self", "kwargs"}
        assert names <= set(re.findall(r"\w+", each.__doc__)), each.__qualname__


def test_the_docstrings_of_stats_name_every_key():
    variable = bhe.layers.DynamicDimensionEmbedding(2, 2, features=["a"]).variable
    learned = bhe.layers.LearnedCodeEmbedding.from_vectors([1], [[1.0]], "1KB")
    for table in (variable, bhe.layers.AdaptiveEmbedding(2, 1000, features=["a"]), learned):
        assert set(table.stats()) <= set(re.findall(r"\w+", table.stats.__doc__))
