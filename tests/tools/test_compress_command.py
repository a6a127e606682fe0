"""`tensorflow-bhe compress`."""

import re

import keras
import numpy as np
import pytest

import tensorflow_bhe as bhe
from tensorflow_bhe._tools.command import main

pytestmark = pytest.mark.cpu_only("the layers have their own tests")


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = keras.Input((), dtype="int64")
    rows = keras.layers.IntegerLookup(vocabulary=np.arange(2999) * 7)(ids)
    hashed = bhe.layers.HashEmbedding(8, num_bins=1000, name="tags")
    vectors = keras.layers.Embedding(3000, 8, name="users")(rows) + hashed(ids)
    model = keras.Model(ids, keras.layers.Dense(8, "relu")(vectors))
    model.compile("adam", "mse")
    model.save("model.keras")
    return model


def test_the_result_fits_evaluates_and_is_listed_by_inspect(model, capsys):
    main(["compress", "model.keras", "--memory", "0.25", "-o", "small.keras"])
    assert re.search(r"users +96,000", capsys.readouterr().out)
    small, ids = keras.saving.load_model("small.keras"), np.arange(2999) * 7
    sizes = [small.get_layer(name).stats()["bytes"] for name in ("users", "tags")]
    assert 28_000 < sum(sizes) <= 32_000
    assert small.evaluate(ids, model(ids), 999, verbose=0) < 0.1 * np.var(model(ids))

    main(["inspect", "small.keras"])
    listed = re.sub(" +", " ", capsys.readouterr().out)
    assert f"users 2,999 8 {sizes[0]:,}" in listed
    assert f"tags hashed 8 {sizes[1]:,} -" in listed
    assert "codes" not in listed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--memory 9 -o small.keras", "too few for any code"),
        ("--memory 1/4,1/5 -o small.keras", "not a share"),
        ("--memory 1/4 -o small.keras --max-strays 16", "no share from 1/65536 to 1"),
        ("--memory 1/4 -o model.keras", "the model itself"),
        ("--memory 1/4 -o small.h5", "no .keras, .onnx or .tflite file"),
        ("--memory 1/4 -o nowhere/small.keras", "cannot write"),
        ("--memory 1/4 -o small.keras --layers tags,user", "'user', which is no embedding"),
    ],
)
def test_bad_input_is_explained_and_nothing_is_written(model, options, message, capsys, tmp_path):
    with pytest.raises(SystemExit):
        main(["compress", "model.keras", *options.split()])
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["model.keras"]
