from collections.abc import Sequence
from typing import Any

import keras

from tensorflow_bhe._compat.keras_models import overrides
from tensorflow_bhe._compress.attempts import Task
from tensorflow_bhe._compress.calibration import Calibration
from tensorflow_bhe._compress.copies import DirectUseError, result_of
from tensorflow_bhe._compress.data import Data
from tensorflow_bhe._compress.fine_tuning import fine_tune
from tensorflow_bhe._compress.report import Report
from tensorflow_bhe._compress.selection import find_sources
from tensorflow_bhe._compress.skill import (
    harm_to_loss,
    harm_to_outputs,
    harm_to_vectors,
    mean_loss,
    warn_of,
)
from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._compress.survey import Survey
from tensorflow_bhe._compress.training import moved_matrices
from tensorflow_bhe._inputs.arguments import as_bool, as_in_range, as_seed
from tensorflow_bhe._learned.budget import as_budget, in_bytes, room_for_codes
from tensorflow_bhe._models.optimizer_state import carry_on
from tensorflow_bhe._models.tracing import SharedWeightError


def compress(
    model: keras.Layer,
    memory: Any,
    data: Any = None,
    *,
    keep_vocabularies: bool = False,
    layers: Sequence[str | keras.Layer] | None = None,
    epochs: int = 0,
    seed: int = 0,
    verbose: str | int = "auto",
) -> keras.Layer:
    """Returns a copy of a trained model whose embeddings are learned codes that fit in `memory`.

    The copy is compiled as the original was, and evaluates, trains on, saves, freezes and exports.
    A `StringLookup` or `IntegerLookup` that feeds only embeddings is absorbed into them, so its
    vocabulary is gone too. The original is left as it is. If the budget has cost the model much of
    its skill, there is a warning.

    Args:
        model: A functional, Sequential or subclassed model, or a layer. Its embeddings are
            `keras.layers.Embedding`, or any of this package's.
        memory: The most that the weights of all the new layers take together: bytes, text such as
            `"64MB"`, or a share of the embeddings' values in float32, such as `"1/100"`.
        data: A finite `tf.data.Dataset` of batches, or arrays as `(x, y)` or `x`. It shows how
            often each ID is read, and which errors move the loss or, with no labels, the output.
            Without it, a table's own counts serve, or else equal ones.
        keep_vocabularies: Leaves every lookup in the model, for code of your own that needs its
            vocabulary or its row numbers.
        layers: The embeddings to compress, or their names; by default all.
        epochs: How many times to `fit` the result on `data`, with the codes fixed. If that
            raises the loss, it is undone with a warning.
        seed: For the hashes and the random choices.
        verbose: 0 for silence, 1 for progress bars, 2 for a line for each stage, or `"auto"` for
            bars on a terminal. All but 0 end with a report on each layer.

    Example:
        >>> model = keras.Sequential([keras.Input(()), keras.layers.Embedding(900, 8)])
        >>> small = bhe.compress(model, "1/10", verbose=0)
        >>> small.layers[0].stats()["bytes"] <= 900 * 8 * 4 / 10
        True
    """
    if not isinstance(model, keras.Layer):
        raise TypeError(f"compress takes a Keras model or layer, not {type(model).__name__}")
    if not model.built:
        raise ValueError(f'"{model.name}" is not built; train or load it first')
    as_budget(memory)
    report, seed = Report(verbose), as_seed(seed)
    epochs = as_in_range("epochs", epochs, 0, 2**31 - 1)
    sources = find_sources(model, layers)
    batches = None if data is None else Data.of(data)
    for source in sources:
        source.check_values()

    try:
        survey = Survey(
            model, sources, batches, seed, as_bool("keep_vocabularies", keep_vocabularies)
        )
    except (DirectUseError, SharedWeightError) as error:
        raise ValueError(*error.args) from None
    trains = getattr(model, "compiled", False) and overrides(model, "train_step")
    if epochs and (batches is None or not (survey.has_loss or trains)):
        raise ValueError(f"epochs = {epochs} needs a compiled model, and data with labels")
    absorbed = survey.absorb_vocabularies(report)
    survey.list_keys(report)
    room = _room(memory, sources)
    task = Task(sources, survey.importances(report), room, seed, report)
    calibration = None
    if batches is not None and room < _exact_bytes(sources):
        # The probe gives the model's outputs, where a stock Embedding may copy its table each time.
        calibration = Calibration(survey.probe, batches)
    result = task.best(lambda layers: result_of(model, layers, absorbed), model, calibration)
    small, made, loss_before = result.copy(model), result.layers, survey.loss
    carry_on(result.copy, model, moved_matrices(result.readers))

    loss = None
    if batches is not None and epochs:
        loss = fine_tune(small, batches, survey.has_loss, epochs, seed, report.verbose)
    elif batches is not None and survey.has_loss and report.verbose:
        loss = mean_loss(small, batches, batches.spec)
    if batches is None or calibration is None:
        warn_of(harm_to_vectors(result.error), model, memory)
    else:
        sample = calibration.sample
        harm = harm_to_loss(survey.probe, small, sample, batches.spec) if survey.has_loss else None
        warn_of(harm_to_outputs(result.error) if harm is None else harm, model, memory)
    losses = None if loss_before is None or loss is None else (loss_before, loss)
    report.finish([(x.layer.name, x.full_bytes, made[x].stats()) for x in sources], losses)
    return small


def _exact_bytes(sources: Sequence[Source]) -> int:
    return sum(source.vectors.layout.of_values(32).bytes for source in sources)


def _room(memory: Any, sources: Sequence[Source]) -> int:
    """The bytes that are left for codes."""
    size = in_bytes(memory, sum(source.full_bytes for source in sources))
    tables = [source.vectors.layout for source in sources]
    other = sum(source.other_bytes for source in sources)
    padded = [source.vectors.layout for source in sources if source.padding is not None]
    # The exact rows of a stock table include that of its padding.
    if (exact := _exact_bytes(sources)) + other <= size:
        return exact
    return room_for_codes(memory, size, tables, other + sum(4 * table.width for table in padded))
