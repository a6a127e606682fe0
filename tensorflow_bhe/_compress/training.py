"""How a new layer trains: as its table did if it has the exact values, and gently if not."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._learned import lookup
from tensorflow_bhe._learned.encode import Codes
from tensorflow_bhe._models.hosts import REVERSE_CODES
from tensorflow_bhe._models.optimizer_state import Moved
from tensorflow_bhe._readers.code_table import CodeTable
from tensorflow_bhe._readers.learned import GAIN, LearnedCodes


def reader_of(source: Source, codes: Codes) -> LearnedCodes:
    table = CodeTable(codes.layout, source.id_rule(), codes.kept, codes.error)
    contents: dict[str, Any] = {**codes.weights, "padding": source.padding}
    if codes.layout.value_bits != 32 or source.has_hidden_slots:
        return LearnedCodes(table, GAIN, contents=contents)
    regularizer, constraint = (
        getattr(source.matrix, x, None) for x in ("regularizer", "constraint")
    )
    return LearnedCodes(table, 1.0, regularizer, constraint, contents)


def moved_matrices(readers: Mapping[Source, LearnedCodes]) -> dict[int, Moved]:
    """By the id of each old matrix whose exact values a reader has."""
    moved = {}
    for source, reader in readers.items():
        if source.matrix is not None and reader.gain == 1:
            keys = tf.constant(source.vectors.keys)
            cells = np.asarray(lookup.choose(reader.table.layout, reader.whole, keys).cells)
            rows = source.rows_of_cells(cells, reader.weights["values"].shape[0])
            moved[id(source.matrix)] = Moved(
                reader.weights["values"], rows, source.place == REVERSE_CODES
            )
    return moved
