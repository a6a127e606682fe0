"""What the embeddings of a saved model hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import keras
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Column, Table

from tensorflow_bhe._compat.keras_models import all_layers
from tensorflow_bhe._frozen.freeze import freeze
from tensorflow_bhe.layers import LearnedCodeEmbedding
from tensorflow_bhe.layers._budgeted_embedding import BudgetedEmbedding
from tensorflow_bhe.layers._coded_layers import CodedHashedEmbedding, CodedVariable
from tensorflow_bhe.layers._dynamic_dimension_variable import DynamicDimensionVariable
from tensorflow_bhe.layers._hashed_embedding import HashedEmbedding
from tensorflow_bhe.layers._stock_lookup import weight_bytes
from tensorflow_bhe.layers._table_reader import TableReader, TableVariable


@dataclass(frozen=True)
class Summary:
    layer: keras.Layer
    keys: int | None  # None for a layer that hashes, and so knows no ID.
    widths: str
    bytes: int


def _by_width(widths: Sequence[int], counts: Sequence[int]) -> str:
    pairs = zip(widths, counts, strict=True)
    return "\n".join(f"{width}: {count:,}" for width, count in pairs if count)


def summarize(model: keras.Layer) -> Iterator[Summary]:
    layers = all_layers(model)
    readers = (x for x in layers if isinstance(x, TableReader) and x._variable() is not x)
    owners = {id(reader._variable()): reader for reader in readers}
    coded = (x for x in layers if isinstance(x, CodedHashedEmbedding | CodedVariable))
    owners |= {id(each.codes): owners.get(id(each), each) for each in coded}
    for layer in layers:
        if isinstance(layer, CodedHashedEmbedding | CodedVariable):
            continue
        if isinstance(layer, LearnedCodeEmbedding):
            owner = owners.get(id(layer), layer)
            keys = None if isinstance(owner, HashedEmbedding) else layer.stats()["keys"]
            yield Summary(owner, keys, str(owner.output_dim), weight_bytes(owner))
        elif isinstance(layer, BudgetedEmbedding):
            stats = layer.stats()
            widths = _by_width(layer.widths, np.asarray(stats["keys_by_width"]).tolist())
            yield Summary(layer, int(stats["keys"]), widths, int(stats["bytes"]))
        elif isinstance(layer, TableVariable):
            frozen = freeze(layer) if isinstance(layer, DynamicDimensionVariable) else layer
            counts = frozen._keys_by_blocks()
            widths = _by_width([frozen._block_dim * (k + 1) for k in range(len(counts))], counts)
            yield Summary(owners.get(id(layer), layer), sum(counts), widths, weight_bytes(frozen))
        elif isinstance(layer, HashedEmbedding):
            keys = layer._scheme.input_dim or None
            only_to_train = weight_bytes(layer._updates) if layer.sparse_updates else 0
            yield Summary(layer, keys, str(layer.output_dim), weight_bytes(layer) - only_to_train)
        elif isinstance(layer, keras.layers.Embedding):
            yield Summary(layer, layer.input_dim, str(layer.output_dim), weight_bytes(layer))


def print_summaries(summaries: Sequence[Summary], distinct_ids: int | None) -> None:
    figures = ("keys", "width: keys", "bytes", "compression")
    columns = (Column(name, justify="right", no_wrap=True) for name in figures)
    table = Table(
        Column("embedding", overflow="fold"), *columns, box=box.HORIZONTALS, show_lines=True
    )
    for each in summaries:
        ids = distinct_ids or each.keys
        table.add_row(
            f"{each.layer.name}\n{type(each.layer).__name__}",
            "hashed" if each.keys is None else f"{each.keys:,}",
            each.widths,
            f"{each.bytes:,}",
            f"{4 * each.layer.output_dim * ids / each.bytes:,.1f}x" if ids and each.bytes else "-",
        )
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    console.print(
        "Bytes are those of the frozen layer. Compression is against a float32 table of "
        + (
            f"{distinct_ids:,} IDs."
            if distinct_ids
            else "its keys. A hashed or adaptive layer serves more IDs than it has keys; say how "
            "many with --distinct-ids."
        )
    )
