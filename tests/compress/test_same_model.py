"""With room for exact values, a compressed or frozen copy cannot be told from its original."""

import warnings

import generated_models
import keras
import numpy as np
import pytest
import tensorflow as tf
from coded import lookups_in

import tensorflow_bhe as bhe

QUICK, ALL = 3, 200
SEEDS = [*range(QUICK), *(pytest.param(x, marks=pytest.mark.slow) for x in range(QUICK, ALL))]


def answers(model, x, y):
    """Evaluating twice shows a metric that is not reset."""
    scores = {}
    if model.compiled:
        model.evaluate(tf.data.Dataset.from_tensors((x, y + 100)), verbose=0)
        scores = model.evaluate(tf.data.Dataset.from_tensors((x, y)), verbose=0, return_dict=True)
    return {"outputs": np.asarray(model(x)), **keras.tree.map_structure(float, scores)}


def step(model, x, y):
    model.fit(tf.data.Dataset.from_tensors((x, y)), shuffle=False, verbose=0)


def reloaded(model, folder):
    model.save(folder / "model.keras")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Skipping variable loading")
        return keras.saving.load_model(folder / "model.keras")


def served(model, x, folder):
    spec = tf.nest.map_structure(tf.type_spec_from_value, x)
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", tf.function(lambda x: model(x), input_signature=[spec]))
    archive.write_out(folder / "export", verbose=False)
    server = tf.saved_model.load(folder / "export")
    return np.asarray(server.serve(x))


def assert_agree(made, original):
    assert made.keys() == original.keys()
    for name, value in original.items():
        np.testing.assert_allclose(made[name], value, rtol=1e-4, atol=1e-5, err_msg=name)


def if_the_original_can(action):
    """Keras itself cannot load some of these models."""
    try:
        return action()
    except Exception:
        return None


@pytest.mark.parametrize("seed", SEEDS)
def test_a_copy_is_the_same_model(seed, tmp_path):
    plan = generated_models.draw(seed)
    model, (x, y) = generated_models.make(plan), generated_models.data(plan)
    step(model, x, y)
    expected = answers(model, x, y)
    # Only data shows that a subclassed model takes sparse IDs, which an absorbed lookup refuses.
    keep = not plan["with_data"] and any(x["layout"] == "sparse" for x in plan["columns"])
    data = (x, y) if plan["with_data"] else None
    small = bhe.compress(model, "1MB", data, keep_vocabularies=keep, verbose=0)
    if plan["with_data"]:
        assert len(lookups_in(model)) - len(lookups_in(small)) == generated_models.absorbable(plan)
    frozen = bhe.freeze(model if seed % 2 and generated_models.has_ours(plan) else small)
    for copy in small, frozen:
        assert_agree(answers(copy, x, y), expected)
    try:
        exported = served(frozen if seed % 4 < 2 else small, x, tmp_path)
    except AssertionError:  # Keras does not find a vocabulary in nested lists.
        with pytest.raises(AssertionError, match="'untracked' resource"):
            served(model, x, tmp_path)
    else:
        np.testing.assert_allclose(exported, expected["outputs"], rtol=1e-4, atol=1e-5)
    with pytest.raises(ValueError, match="is frozen, so it has nothing to train"):
        step(frozen, x, y)

    if loaded := if_the_original_can(lambda: reloaded(model, tmp_path)):
        after_load, loaded_copy = answers(loaded, x, y), reloaded(small, tmp_path)
        assert_agree(answers(loaded_copy, x, y), after_load)
        assert_agree(answers(reloaded(frozen, tmp_path), x, y), after_load)
        for each in loaded, loaded_copy:
            step(each, x, y)
        if plan["head"] != "dropout":  # No file has the state of its random numbers.
            assert_agree(answers(loaded_copy, x, y), answers(loaded, x, y))

    step(small, x, y)
    assert_agree(answers(model, x, y), expected)
    step(model, x, y)
    assert_agree(answers(small, x, y), answers(model, x, y))
    assert_agree(answers(frozen, x, y), expected)
