"""The claims of docs/internals/architecture.md that import-linter and ruff do not hold."""

import ast
import re
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tensorflow_bhe as bhe
from tensorflow_bhe._readers.frozen import FrozenReader
from tensorflow_bhe._readers.lookup import flat
from tensorflow_bhe.layers._id_embedding import IdEmbedding, layer_for

ROOT = Path(__file__).parents[1]
PACKAGE = Path(bhe.__file__).parent


def test_includes_go_down_the_list():
    page = (ROOT / "docs/internals/architecture.md").read_text()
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


def test_no_layer_has_more_than_three_ancestors_here():
    layers = [x for x in keras.saving.get_custom_objects().values() if isinstance(x, type)]
    ours = [x for x in layers if x.__module__.startswith("tensorflow_bhe.")]
    assert bhe.layers.QREmbedding in ours
    for layer in ours:
        assert sum(x.__module__.startswith("tensorflow_bhe.") for x in layer.__mro__[1:]) <= 3, (
            layer
        )


class Ring(FrozenReader):
    """A new kind of storage, in which key k reads row k mod 3."""

    saved_as = "RingEmbedding"

    def __init__(self, output_dim, target, max_error=0.0):
        super().__init__(output_dim, target, max_error)

    def arrays(self):
        return {"rows": ((3, self.width), "float32")}

    def read(self, lookup):
        return lookup.finish(tf.gather(self.tensors()["rows"], flat(lookup.keys) % 3))

    def config(self):
        return super().config() | {"output_dim": self.width}


@keras.saving.register_keras_serializable("tensorflow_bhe")
class RingEmbedding(IdEmbedding):
    _reader_from = Ring


def test_a_new_reader_is_pooled_masked_and_saved_with_no_other_change(tmp_path):
    (ring := Ring(1, "tensorflow")).contents = {"rows": np.float32([1, 2, 4])}
    layer = layer_for(ring, combiner="sum", mask_value=-1)
    keras.Sequential([keras.Input((3,), dtype="int64"), layer]).save(tmp_path / "ring.keras")
    loaded = keras.saving.load_model(tmp_path / "ring.keras")
    assert loaded(np.array([[3, 5, -1]])).numpy().tolist() == [[5]]


def test_the_files_that_the_manual_names_exist():
    files = {
        path.as_posix()
        for folder in ("cc", "tests", "benchmarks", "examples")
        for path in (ROOT / folder).glob("**/*")
    }
    files |= {path.as_posix() for path in PACKAGE.glob("**/*.py")}
    for page in "internals/architecture.md", "internals/formats.md":
        for name in re.findall(r"`([\w/]+\.(?:py|cc|h))`", (ROOT / "docs" / page).read_text()):
            assert any(file.endswith(f"/{name}") for file in files), name
