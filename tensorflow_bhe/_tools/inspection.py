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
from tensorflow_bhe._models.hosts import Host
from tensorflow_bhe._readers.hashed import Hashed
from tensorflow_bhe._readers.packed_table import PackedTable
from tensorflow_bhe._readers.reader import weight_bytes
from tensorflow_bhe._readers.table import DynamicTable
from tensorflow_bhe.layers._id_embedding import IdEmbedding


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
    """Of the layers that the user made, and not of a variable or codes inside one."""
    ours = [layer for layer in all_layers(model) if isinstance(layer, IdEmbedding)]
    inner = {id(each) for layer in ours for each in all_layers(layer)[1:]}
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.Embedding) and not isinstance(layer, Host):
            yield Summary(layer, layer.input_dim, str(layer.output_dim), weight_bytes(layer))
        elif isinstance(layer, IdEmbedding) and id(layer) not in inner:
            yield _summary(layer)


def _summary(layer: IdEmbedding) -> Summary:
    reader, widths = layer._reader, str(layer.output_dim)
    reader = freeze(reader.layer)._reader if isinstance(reader, DynamicTable) else reader
    stats = reader.layer.stats()
    keys, size = stats.get("keys"), int(stats["bytes"])
    if isinstance(reader, Hashed):
        keys = None if hasattr(layer, "codes") else reader.scheme.input_dim or None
        size -= weight_bytes(layer._updates) if hasattr(layer, "_updates") else 0
    elif isinstance(reader, PackedTable):
        step = reader.form.block_dim
        widths = _by_width(range(step, reader.width + 1, step), reader.keys_by_blocks())
    elif "keys_by_width" in stats:
        widths = _by_width(layer.widths, np.asarray(stats["keys_by_width"]).tolist())
    return Summary(layer, None if keys is None else int(keys), widths, size)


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
