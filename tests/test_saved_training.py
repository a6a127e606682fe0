"""Files that were saved between two accumulated batches train on as the saving run did."""

from pathlib import Path

import keras
import numpy as np
import pytest

import tensorflow_bhe  # noqa: F401  It registers the layers.

SAVED = Path(__file__).with_name("saved")


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.saved_by_later_keras
def test_a_resumed_run_equals_the_unbroken_one(version, saved_again, tmp_path):
    """Each file has three kinds of table, under an Adam that is a batch into its third step."""
    model = keras.saving.load_model(SAVED / f"accumulating_version_{version}.keras")
    if saved_again:
        model.save(tmp_path / "again.keras")
        model = keras.saving.load_model(tmp_path / "again.keras")
    run = np.load(SAVED / f"accumulating_version_{version}.npz")
    for ids, targets in zip(run["ids"], run["targets"], strict=True):
        model.train_on_batch(ids, targets)
    np.testing.assert_allclose(model(run["ids"].ravel()), run["outputs"], atol=1e-5)
