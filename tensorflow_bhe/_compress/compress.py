from collections.abc import Callable, Sequence
from typing import Any

import keras

from tensorflow_bhe._compress.copies import DirectUseError
from tensorflow_bhe._compress.data import Data
from tensorflow_bhe._compress.job import Job
from tensorflow_bhe._compress.monitor import Monitor, as_drop
from tensorflow_bhe._compress.report import Report
from tensorflow_bhe._compress.search import smallest
from tensorflow_bhe._compress.selection import find_sources
from tensorflow_bhe._compress.skill import warn_of
from tensorflow_bhe._compress.survey import Survey
from tensorflow_bhe._inputs.arguments import as_bool, as_in_range, as_seed, one_of
from tensorflow_bhe._learned.budget import as_budget
from tensorflow_bhe._learned.encode import Settings, as_strays
from tensorflow_bhe._models.tracing import SharedWeightError
from tensorflow_bhe._readers.reader import TARGETS


def compress(
    model: keras.Layer,
    memory: Any = None,
    data: Any = None,
    *,
    validation_data: Any = None,
    monitor: str | Callable[[Any], Any] = "loss",
    max_drop: float | None = None,
    max_strays: float = 1 / 16,
    keep_vocabularies: bool = False,
    target: str = "tensorflow",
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
            `keras.layers.Embedding` and its subclasses, the candidates of keras-rs's
            `BruteForceRetrieval`, or any of this package's.
        memory: The most that the weights of all the new layers take together: bytes, text such as
            `"64MB"`, or a share of the embeddings' values in float32, such as `"1/100"`.
        data: What `fit` takes, if it is finite. It shows how often each ID is read, and which
            errors move the loss or, with no labels, the output. Without it, a table's own counts
            serve, or else equal ones.
        validation_data: What `monitor` is measured on, in the same forms.
        monitor: `"loss"`, the name of one of the model's metrics, or a function from a model to a
            number of which more is better. The report gives it before and after.
        max_drop: How much worse `monitor` may get, in its own units. The result is then the
            smallest one found that meets this, and `memory` is only a ceiling.
        max_strays: The largest share of unseen IDs that may read anything but the default vector.
            1 lifts the limit.
        keep_vocabularies: Leaves every lookup in the model, for code of your own that needs its
            vocabulary or its row numbers.
        target: Where lookups must be fast: `"tensorflow"`, `"portable"` or `"native"`, as for
            `freeze`. The result still freezes for any of them.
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
    _check_model(model)
    if memory is not None:
        as_budget(memory)
    elif max_drop is None:
        raise TypeError('compress needs a memory, such as "1/100", or a max_drop, such as 0.002')
    max_drop = None if max_drop is None else as_drop(max_drop)
    report, seed = Report(verbose), as_seed(seed)
    settings = Settings(seed, as_strays(max_strays), one_of("target", target, TARGETS))
    epochs = as_in_range("epochs", epochs, 0, 2**31 - 1)
    keep_vocabularies = as_bool("keep_vocabularies", keep_vocabularies)
    sources = find_sources(model, layers)
    batches = None if data is None else Data.of(data)
    for source in sources:
        source.check_values()
    try:
        survey = Survey(model, sources, batches, seed, keep_vocabularies)
    except (DirectUseError, SharedWeightError) as error:
        raise ValueError(*error.args) from None
    judge = None
    if validation_data is not None or monitor != "loss" or max_drop is not None:
        held_out = batches if validation_data is data else validation_data
        judge = Monitor(model, monitor, held_out, survey.fit)

    job = Job(model, sources, survey, batches, memory, epochs, settings, report)
    if judge is None or max_drop is None:
        result = job.at(job.ceiling)
        warn_of(job.harm_to(result), model, f"memory = {memory!r}")
    else:
        result = smallest(job, judge, max_drop, memory)
        warn_of(job.harm_to(result), model, f"max_drop = {max_drop}")
    if report.verbose:
        made = result.layers
        report.layers((source.name, source.full_bytes, made[source]) for source in sources)
        for line in (*job.lines_on(result), *(judge.lines_on(result.model) if judge else ())):
            report.say(line)
        report.finish(model, result.model, made)
    return result.model


def _check_model(model: Any) -> None:
    if any(cls.__module__.startswith("tf_keras.") for cls in type(model).__mro__):
        raise TypeError(
            f"compress needs Keras 3, but this {type(model).__name__} is of Keras 2 (tf_keras); "
            "load its weights into a model of Keras 3, or give each table's matrix to "
            "bhe.layers.LearnedCodeEmbedding.from_vectors"
        )
    if not isinstance(model, keras.Layer):
        raise TypeError(f"compress takes a Keras model or layer, not {type(model).__name__}")
    if not model.built:
        raise ValueError(f'"{model.name}" is not built; train or load it first')
