"""A frozen adaptive layer: shared rows, and a filter of keys for each width.

In cc/core/budget, shared_rows.h has the shared rows, and key_filter.h the filters.
"""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._ops.native import core, ops
from tensorflow_bhe._ops.quantize import Stored, quantize
from tensorflow_bhe._readers.frozen import Arrays, FrozenReader, Shapes
from tensorflow_bhe._readers.lookup import Lookup, flat
from tensorflow_bhe._readers.packed_adaptive_layout import AdaptiveLayout, tag_weight
from tensorflow_bhe._readers.packed_adaptive_ops import read_adaptive
from tensorflow_bhe._readers.reader import Freezing

_BITS = {"float32": 32, "float16": 16, "int8": 8}


class PackedAdaptive(FrozenReader):
    saved_as = "FrozenAdaptiveEmbedding"

    def __init__(
        self,
        output_dim: int,
        layout: dict[str, Any],
        keys_by_width: list[int],
        target: str | None = None,
        max_error: float = 0.0,
    ) -> None:
        super().__init__(output_dim, target, max_error)
        self.layout = AdaptiveLayout(output_dim, layout, keys_by_width)

    @classmethod
    def of(cls, table: Any, width: int, memory: int, name: str, how: Freezing) -> "PackedAdaptive":
        # Unlike .numpy(), this makes no copy.
        counts, hashes, values, wide, narrow, seed, finest, places = (
            np.asarray(each) for each in ops.bhe_budget_pack(table.resource_handle)
        )
        bits = int(finest) if how.dtype is None else _BITS[how.dtype]
        # By part, its rows and the order to store them in, and its filter's salt and tags.
        rows: dict[str, Any] = {"wide": (wide, None), "narrow": (narrow, None)}
        own, filters = [], {}
        for columns, count in zip(core.own_widths(width), counts, strict=True):
            if count == 0:
                continue
            tag_bits, part = core.tag_bits(bits, columns), f"own_{columns}"
            salt, tags, owners = core.place_keys(hashes[:count], tag_bits)
            buckets = len(tags) // core.CELLS_PER_BUCKET
            own.append({"width": columns, "buckets": buckets, "tag_bits": tag_bits})
            filters[part] = salt, tags.astype(f"uint{tag_bits}")
            # An empty cell copies the last row.
            rows[part] = values[: count * columns].reshape(count, columns), owners
            hashes, values = hashes[count:], values[count * columns :]
        layout = {
            "value_bits": bits,
            "wide_rows": len(wide),
            "narrow_rows": len(narrow),
            "own": own,
        }
        if places * core.NARROW_CODEBOOKS > len(narrow):
            layout["narrow_places"] = int(places)

        made = cls(width, layout, counts.tolist(), how.target)
        stored = {
            x.name: quantize(rows[x.name][0], made.layout.storage, name, order=rows[x.name][1])
            for x in made.layout.parts
        }
        made.contents = made.pack(int(seed), stored, filters)
        made.max_error = max(each.max_error for each in stored.values())
        shapes = made.arrays().values()
        if (size := sum(math.prod(x) * np.dtype(dtype).itemsize for x, dtype in shapes)) > memory:
            warnings.warn(
                f'with dtype="{how.dtype}", "{name}" takes {size:,} bytes, but its memory is '
                f"{memory:,}; use dtype=None to keep within it",
                stacklevel=2,
            )
        return made

    def arrays(self) -> Shapes:
        return self.layout.shapes()

    def pack(self, seed: int, stored: Mapping[str, Stored], filters: Mapping[str, Any]) -> Arrays:
        """From each part's values and, for own rows, the salt and the tags of its filter."""
        pieces: dict[str, list[Any]] = {name: [] for name in self.arrays()}
        salt = core.salt(seed)
        for _ in range(4):
            pieces["header"].append(np.int16(digit := (salt + 2**15) % 2**16 - 2**15))
            salt = (salt - digit) >> 16
        for part in self.layout.parts:
            pieces[part.weight].append(stored[part.name].values)
            if part.tag_bits:
                salt, tags = filters[part.name]
                pieces["header"].append(np.uint16(salt).view(np.int16))
                pieces[tag_weight(part.tag_bits)].append(tags)
        scales = (stored[part.name].scales for part in self.layout.parts)
        pieces["header"] += [scale.view(np.int16) for scale in scales if scale is not None]
        return {name: np.concatenate(each, axis=None) for name, each in pieces.items()}

    def row_settings(self) -> dict[str, Any]:
        return {"num_features": self.layer.num_features or 1}

    def read(self, lookup: Lookup) -> tf.Tensor:
        layout = self.layout
        if self.runs_native:
            return self.native(lookup, layout.numbers(), kind="adaptive", storage=layout.storage)
        with self.beside_weights():
            vectors = read_adaptive(layout, self.tensors(), flat(lookup.keys))
        return lookup.finish(vectors)

    def stats(self) -> dict[str, Any]:
        counts, bits = list(self.layout.keys_by_width), self.layout.config["value_bits"]
        return {"keys": sum(counts), "keys_by_width": counts, "value_bits": bits, **super().stats()}

    def config(self) -> dict[str, Any]:
        return super().config() | {
            "output_dim": self.width,
            "num_features": self.layer.num_features,
            "layout": self.layout.config,
            "keys_by_width": self.layout.keys_by_width,
        }
