"""The claims of docs/architecture.md that import-linter and ruff do not hold."""

import ast
import re
from pathlib import Path

import keras
import tensorflow as tf

import tensorflow_bhe as bhe

ROOT = Path(__file__).parents[1]
PACKAGE = Path(bhe.__file__).parent


def test_includes_go_down_the_list():
    page = (ROOT / "docs/architecture.md").read_text()
    folders = re.findall(r"^\| `(cc/[\w/]+)` \|", page, re.MULTILINE)

    def rank(path):
        (found,) = (rank for rank, folder in enumerate(folders) if path.startswith(f"{folder}/"))
        return found

    sources = [path for path in ROOT.glob("cc/**/*") if path.is_file()]
    assert len(sources) > 100
    for source in sources:
        name = source.relative_to(ROOT).as_posix()
        for included in re.findall(r'^#include "(.*)"', source.read_text(), re.MULTILINE):
            if included.startswith("cc/"):
                assert rank(included) >= rank(name), (name, included)
            else:
                assert name.startswith(("cc/kernels/", "cc/ops/")), (name, included)


def test_only_the_store_sees_its_index_and_slabs():
    for source in ROOT.glob("cc/**/*.*"):
        if source.parent.name != "store":
            code = re.sub(r"//.*", "", source.read_text())
            assert not re.search(r"\b(Cell|KeyIndex|Slab)\b", code), source


def test_private_names_of_keras_and_tensorflow_stay_in_compat():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    owners = [model, model.layers[0], model.weights[0], keras.optimizers.Adam(), model.inputs[0]]
    owners += [tf.Graph(), tf.Variable(0.0), tf.saved_model.experimental.TrackableResource()]
    private = {name for each in owners for name in dir(each) if re.match(r"_[a-z]", name)}
    for source in PACKAGE.glob("**/*.py"):
        if source.parent.name == "_compat":
            continue
        nodes = list(ast.walk(ast.parse(source.read_text())))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        methods = [x for node in nodes if isinstance(node, ast.ClassDef) for x in node.body]
        used = {x.attr for x in attributes} | {getattr(x, "name", None) for x in methods}
        # A class with no base may call its own attributes what it likes.
        for node in nodes:
            if isinstance(node, ast.ClassDef) and not node.bases:
                stored = (x for x in ast.walk(node) if isinstance(x, ast.Attribute))
                used -= {x.attr for x in stored if isinstance(x.ctx, ast.Store)}
        assert used & private == set(), source
