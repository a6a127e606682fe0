"""Pickles and checkpoints name modules and attributes, so they break when those are renamed."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import released
import tensorflow as tf

import tensorflow_bhe as bhe

SAVED = Path(__file__).with_name("saved") / "version_1_objects"


@pytest.fixture(scope="module")
def objects():
    return pickle.loads((SAVED / "objects.pickle").read_bytes())


def check(actual, name):
    np.testing.assert_allclose(actual, np.load(SAVED / "outputs.npz")[name], atol=1e-5)


def test_a_pickled_model_answers_and_trains_on(objects):
    check(objects["model"](released.IDS), "live")
    check(released.train(objects["model"]), "trained_on")


def test_pickled_objects_are_todays(objects):
    for name, item in objects["public"].items():
        assert item is getattr(bhe, name, None) or item is getattr(bhe.layers, name)
    assert objects["policy"] == bhe.FrequencyPolicy(beta=0.5)
    assert objects["column"]({"tags": tf.constant([3], tf.int64)}).shape == (1, 2)
    copy = bhe.get_dynamic_dimension_embedding_variable("copy", 1, 2)
    copy.apply_delta(objects["delta"])
    for export in (objects["export"], objects["variable"].export(), copy.export()):
        assert export.values.numpy().tolist() == [[1, 2]]


def test_a_pickle_imports_the_package_by_itself(python):
    code = (
        "import pickle; print(pickle.loads(b'ctensorflow_bhe._dynamic.variable\\nTableDelta\\n.'))"
    )
    assert python(code).endswith(".TableDelta'>\n")


def test_a_checkpoint_restores_and_trains_on():
    model = released.make_model()
    tf.train.Checkpoint(model=model).read(str(SAVED / "live")).assert_consumed()
    check(model(released.IDS), "live")
    check(released.train(model), "trained_on")


@pytest.mark.parametrize("storage", released.STORAGES)
def test_a_frozen_model_loads_both_ways(objects, storage):
    name = f"frozen_{storage}"
    frozen = objects[name]
    check(frozen(released.IDS), name)
    frozen.set_weights([np.zeros_like(weight) for weight in frozen.get_weights()])
    tf.train.Checkpoint(model=frozen).read(str(SAVED / name)).assert_consumed()
    check(frozen(released.IDS), name)


def test_a_frozen_checkpoint_fits_a_new_freeze_of_the_compiled_model():
    model = pickle.loads((SAVED / "objects.pickle").read_bytes())["model"]
    frozen = bhe.freeze(model, "int8", target="native")
    frozen.set_weights([np.zeros_like(weight) for weight in frozen.get_weights()])
    tf.train.Checkpoint(model=frozen).read(str(SAVED / "frozen_int8")).assert_consumed()
    check(frozen(released.IDS), "frozen_int8")
