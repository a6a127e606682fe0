"""Keras's OrbaxCheckpoint, and the state tree that it stores."""

import keras
import numpy as np
import pytest
import twins

pytestmark = pytest.mark.not_simulated


@pytest.fixture
def model():
    made = twins.model_of([make(kind) for kind, make in twins.LAYERS.items()])
    made.compile(keras.optimizers.Adam(0.1), "mse")
    return made


def train(model, **options):
    model.fit(twins.IDS, np.arange(6), shuffle=False, verbose=0, **options)
    return model(twins.IDS)


def test_a_state_tree_holds_only_numbers(model):
    train(model)
    leaves = keras.tree.flatten(model.get_state_tree("numpy_array"))
    assert {np.asarray(leaf).dtype.kind for leaf in leaves} == set("fiu")


def test_a_run_resumes_from_the_callbacks_folder(model, tmp_path):
    pytest.importorskip("orbax.checkpoint")
    saved = train(model, epochs=2, callbacks=[keras.callbacks.OrbaxCheckpoint(str(tmp_path))])
    loaded = keras.saving.load_model(str(tmp_path))
    np.testing.assert_array_equal(loaded(twins.IDS), saved)
    np.testing.assert_allclose(train(loaded), train(model), atol=1e-6)
