"""An adaptive layer as shared rows, and a filter of keys for each width.

In cc/core/budget, shared_rows.h has the shared rows, and key_filter.h the filters.
"""

import warnings
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._frozen.adaptive_layout import AdaptiveLayout, tag_weight
from tensorflow_bhe._frozen.adaptive_lookup import read_adaptive
from tensorflow_bhe._frozen.frozen_layer import FrozenLayer
from tensorflow_bhe._frozen.migration import Arrays, Migrating, Shapes
from tensorflow_bhe._frozen.quantize import quantize, stored_dtype
from tensorflow_bhe._frozen.rows import assign_bits, constant_weight
from tensorflow_bhe._inputs.batch import Batch
from tensorflow_bhe._ops.native import core, ops
from tensorflow_bhe.layers._adaptive_embedding import AdaptiveEmbedding
from tensorflow_bhe.layers._budgeted_embedding import BudgetedEmbedding
from tensorflow_bhe.layers._row_settings import RowSettings
from tensorflow_bhe.layers._stock_lookup import finish_lookup, flat, weight_bytes

_BITS = {"float32": 32, "float16": 16, "int8": 8}


@keras.saving.register_keras_serializable("tensorflow_bhe")
class FrozenAdaptiveEmbedding(FrozenLayer, RowSettings, Migrating, BudgetedEmbedding):
    """What `bhe.freeze` makes of an `AdaptiveEmbedding`."""

    def __init__(
        self,
        output_dim: int,
        *,
        layout: dict[str, Any],
        keys_by_width: list[int],
        max_error: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_dim, **kwargs)
        self._plan = AdaptiveLayout(self.output_dim, layout, keys_by_width)
        self._max_error = max_error
        with keras.name_scope(self.name):
            for name, (shape, dtype) in self._plan.shapes().items():
                constant_weight(self, name, shape, dtype)
        self._labelled(self.weights[0])
        self.built = True

    @classmethod
    def of(
        cls, layer: AdaptiveEmbedding, dtype: str | None, target: str
    ) -> "FrozenAdaptiveEmbedding":
        # Unlike .numpy(), this makes no copy.
        counts, hashes, values, wide, narrow, seed, finest, places = (
            np.asarray(each) for each in ops.bhe_budget_pack(layer._table.resource_handle)
        )
        bits = int(finest) if dtype is None else _BITS[dtype]
        own, arrays = [], {"_seed": seed}
        contents: dict[str, Any] = {"wide": (wide, None), "narrow": (narrow, None)}
        for width, count in zip(layer.widths, counts, strict=True):
            if count == 0:
                continue
            tag_bits, name = core.tag_bits(bits, width), f"own_{width}"
            salt, tags, owners = core.place_keys(hashes[:count], tag_bits)
            tags = tags.reshape(-1, core.CELLS_PER_BUCKET).astype(f"uint{tag_bits}")
            own.append({"width": width, "buckets": len(tags), "tag_bits": tag_bits})
            arrays |= {f"_{name}_salt": np.array(salt, np.uint16), f"_{name}_tags": tags}
            # An empty cell copies the last row.
            contents[name] = values[: count * width].reshape(count, width), owners
            hashes, values = hashes[count:], values[count * width :]
        frozen = cls(
            layer.output_dim,
            layout={
                "value_bits": bits,
                "wide_rows": len(wide),
                "narrow_rows": len(narrow),
                "own": own,
            }
            | (
                {"narrow_places": int(places)}
                if places * core.NARROW_CODEBOOKS > len(narrow)
                else {}
            ),
            keys_by_width=counts.tolist(),
            target=target,
            **layer._input_options(),
            dtype=layer.dtype_policy,
            name=layer.name,
        )
        for part in frozen._plan.parts:
            rows, order = contents[part.name]
            stored = quantize(rows, frozen._plan.storage, layer.name, order=order)
            arrays[f"_{part.name}_values"] = stored.values
            arrays |= {} if stored.scales is None else {f"_{part.name}_scale": stored.scales}
            frozen._max_error = max(frozen._max_error, stored.max_error)
        frozen._take_version_1(arrays)
        if (size := weight_bytes(frozen)) > layer.memory:
            warnings.warn(
                f'with dtype="{dtype}", "{layer.name}" takes {size:,} bytes, but its memory is '
                f"{layer.memory:,}; use dtype=None to keep within it",
                stacklevel=2,
            )
        return frozen

    def _version_1_shapes(self) -> Shapes:
        layout, dtype = self._plan, stored_dtype(self._plan.storage)
        shapes: Shapes = {"_seed": ((), "int64")}
        for part in layout.parts:
            if part.tag_bits:
                buckets = part.buckets, core.CELLS_PER_BUCKET
                shapes[f"_{part.name}_tags"] = buckets, f"uint{part.tag_bits}"
                shapes[f"_{part.name}_salt"] = (), "uint16"
            shapes[f"_{part.name}_values"] = (layout.stored_rows(part), part.width), dtype
            if dtype == "uint8":
                shapes[f"_{part.name}_scale"] = (2,), "float32"
        return shapes

    def _take_version_1(self, arrays: Arrays) -> None:
        """It had the same values, in weights of their own for each part."""
        layout = self._plan
        pieces: dict[str, list[Any]] = {name: [] for name in layout.shapes()}
        digits, salt = [], core.salt(int(arrays["_seed"]))
        for _ in range(4):
            digits.append((salt + 2**15) % 2**16 - 2**15)
            salt = (salt - digits[-1]) >> 16
        pieces["header"].append(np.array(digits, np.int16))
        for part in layout.parts:
            pieces[part.weight].append(arrays[f"_{part.name}_values"])
            if part.tag_bits:
                pieces["header"].append(arrays[f"_{part.name}_salt"].astype(np.int16))
                pieces[tag_weight(part.tag_bits)].append(arrays[f"_{part.name}_tags"])
        scales = (arrays.get(f"_{part.name}_scale") for part in layout.parts)
        pieces["header"] += [scale.view(np.int16) for scale in scales if scale is not None]
        for weight in self.weights:
            assign_bits(weight, np.concatenate(pieces[weight.name], axis=None))

    def _row_settings(self) -> dict[str, Any]:
        return {"num_features": self.num_features or 1}

    def _read(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        layout = self._plan
        if self._runs_native():
            optional = {"weights": batch.weights, "row_splits": batch.row_splits}
            optional["mask_key"] = mask_key
            attrs = {"kind": "adaptive", "storage": layout.storage}
            return self._native(layout.numbers(), keys, combiner, optional, **attrs)
        with self._beside_weights():
            vectors = read_adaptive(layout, self._parts(), flat(keys))
        return finish_lookup(vectors, keys, mask_key, batch, combiner)

    def stats(self) -> dict[str, Any]:
        """The keys, the bytes of the weights, and the most that rounding changed a stored value."""
        return {
            "keys": sum(self._plan.keys_by_width),
            "keys_by_width": list(self._plan.keys_by_width),
            "bytes": weight_bytes(self),
            "value_bits": self._plan.config["value_bits"],
            "max_error": self._max_error,
        }

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "layout": self._plan.config,
            "keys_by_width": self._plan.keys_by_width,
            "max_error": self._max_error,
        }
