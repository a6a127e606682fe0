"""How a new layer trains: as its table did if it has the exact values, and gently if not."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.keras_models import regularization_of
from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._learned import lookup
from tensorflow_bhe._learned.encode import Codes
from tensorflow_bhe._models.optimizer_state import Moved
from tensorflow_bhe.layers._learned_code_embedding import GAIN, LearnedCodeEmbedding


def reader_of(source: Source, codes: Codes) -> LearnedCodeEmbedding:
    options: dict[str, Any] = source.reader_options()
    matrix = source.matrix
    if codes.layout.value_bits != 32 or source.has_hidden_slots:
        options["gain"] = GAIN
    elif matrix is not None:
        options["embeddings_regularizer"] = matrix.regularizer
        options["embeddings_constraint"] = matrix.constraint
    reader = LearnedCodeEmbedding._of(codes, source.padding, **options)
    reader._add_penalty(regularization_of(source.layer) - regularization_of(reader))
    return reader


def moved_matrices(readers: Mapping[Source, LearnedCodeEmbedding]) -> dict[int, Moved]:
    """By the id of each old matrix whose exact values a reader has."""
    moved = {}
    for source, reader in readers.items():
        if source.matrix is not None and reader._gain == 1:
            keys = tf.constant(source.vectors.keys)
            cells = np.asarray(lookup.choose(reader._sizes, reader._whole, keys).cells)
            rows = source.rows_of_cells(cells, reader._values.shape[0])
            moved[id(source.matrix)] = Moved(reader._values, rows)
    return moved
