"""How a new layer trains: as its table did if it has the exact values, and gently if not."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import tensorflow as tf

from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._inputs.id_rule import IdRule
from tensorflow_bhe._learned import lookup
from tensorflow_bhe._learned.encode import Codes
from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._models.hosts import REVERSE_CODES
from tensorflow_bhe._models.optimizer_state import Moved
from tensorflow_bhe._readers.code_table import CodeTable
from tensorflow_bhe._readers.learned import GAIN, LearnedCodes
from tensorflow_bhe._readers.member import Member
from tensorflow_bhe._readers.reader import Reader
from tensorflow_bhe.layers._id_embedding import layer_for


def readers_of(sources: Sequence[Source], codes: Codes) -> dict[Source, Reader]:
    layout, weights, first = codes.layout, codes.weights(), sources[0]
    tables = [
        CodeTable(layout, source.id_rule(), kept, error)
        for source, kept, error in zip(sources, codes.kept, codes.errors, strict=True)
    ]
    if layout.members:
        reader = LearnedCodes(CodeTable(layout, IdRule(), sum(codes.kept)), GAIN, contents=weights)
        shared = layer_for(reader, name=f"{first.name}_shared_codes", trainable=first.kind())
        parts = itertools.pairwise([0.0, *itertools.accumulate(map(float, codes.shares))])
        return {
            source: Member(
                shared, replace(tables[number], member=number), next(parts), source.padding
            )
            for number, source in enumerate(sources)
        }
    contents: dict[str, Any] = {**weights, "padding": first.padding}
    if not layout.exact or first.has_hidden_slots:
        return {first: LearnedCodes(tables[0], GAIN, contents=contents)}
    regularizer, constraint = (
        getattr(first.matrix, x, None) for x in ("regularizer", "constraint")
    )
    return {first: LearnedCodes(tables[0], 1.0, regularizer, constraint, contents)}


def moved_matrices(readers: Mapping[Source, Reader]) -> dict[int, Moved]:
    """By the id of each old matrix whose exact values a reader has."""
    moved = {}
    for source, reader in readers.items():
        if source.matrix is not None and isinstance(reader, LearnedCodes) and reader.gain == 1:
            keys = tf.constant(source.vectors.keys)
            layout, gatherer = cast(Layout, reader.table.layout), lookup.gatherer_of(reader.whole)
            cells = np.asarray(lookup.choose(layout, reader.whole, gatherer, keys)[1])
            rows = source.rows_of_cells(cells, reader.weights["values"].shape[0])
            moved[id(source.matrix)] = Moved(
                reader.weights["values"], rows, source.place == REVERSE_CODES
            )
    return moved
