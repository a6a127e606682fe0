"""`tensorflow-bhe inspect`."""

import re
import sys

import keras
import numpy as np
import pytest

import tensorflow_bhe as bhe
from tensorflow_bhe._tools.command import main

pytestmark = pytest.mark.cpu_only("the layers have their own tests")


@pytest.mark.parametrize("frozen", [False, True])
def test_each_embedding_is_listed(frozen, tmp_path, capsys):
    ids = keras.Input((), dtype="int64")
    inner = keras.Sequential([ids, bhe.layers.AdaptiveEmbedding(4, "9KB", name="users")])
    layers = [
        inner,
        bhe.layers.DynamicDimensionEmbedding(2, 3, name="items"),
        bhe.layers.HashEmbedding(4, num_bins=10, sparse_updates=True, name="tags"),
        keras.layers.Embedding(50, 2, name="days"),
    ]
    model = keras.Model(ids, keras.layers.Concatenate()([layer(ids) for layer in layers]))
    model.compile("sgd", "mse")
    model.fit(np.arange(30), np.ones((30, 16)), verbose=0)
    small = bhe.freeze(model)
    (small if frozen else model).save(path := str(tmp_path / "m.keras"))
    sizes = [layer.stats()["bytes"] for layer in (small.layers[1].layers[0], small.layers[2])]

    def rows(*options):
        main(["inspect", path, *options])
        return re.sub(" +", " ", capsys.readouterr().out)

    out = rows()
    assert f"users 30 4: 30 {sizes[0]:,} {30 * 16 / sizes[0]:.1f}x" in out
    assert f"items 30 2: 30 {sizes[1]:,} {30 * 24 / sizes[1]:.1f}x" in out
    assert "tags hashed 4 160 -" in out
    assert "days 50 2 400 1.0x" in out
    assert "tags hashed 4 160 100.0x" in rows("--distinct-ids", "1000")


OWN = """
import keras
@keras.saving.register_keras_serializable("mine")
class Twice(keras.Layer):
    def call(self, x):
        return 2 * x
"""


def test_a_model_with_its_own_classes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "own_layers.py").write_text(OWN)
    exec(OWN, names := {"__name__": "elsewhere"})
    keras.Sequential([keras.Input((1,)), names["Twice"]()]).save("m.keras")
    del keras.saving.get_custom_objects()["mine>Twice"]
    with pytest.raises(SystemExit):
        main(["inspect", "m.keras"])
    assert re.search("(?s)Twice.*--import", capsys.readouterr().err)
    main(["inspect", "m.keras", "--import", "own_layers"])
    assert capsys.readouterr().out == "m.keras has no embedding.\n"


def test_code_in_the_file_is_not_run(tmp_path, capsys):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x)])
    model.save(path := str(tmp_path / "m.keras"))
    for options, message in ([], "has a Python lambda"), (["--import", "./a.py"], "module's name"):
        with pytest.raises(SystemExit):
            main(["inspect", path, *options])
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(("data", "message"), [(None, "there is no file"), (b"PK", "not a whole")])
def test_a_bad_file_is_explained(data, message, tmp_path, capsys):
    if data:
        (tmp_path / "m.keras").write_bytes(data)
    with pytest.raises(SystemExit):
        main(["inspect", str(tmp_path / "m.keras")])
    assert message in capsys.readouterr().err
