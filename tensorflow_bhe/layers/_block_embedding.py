"""The shell of a dynamic variable and of the layer over one: its calls take `blocknums`."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._inputs.blocknums import as_blocknums
from tensorflow_bhe._inputs.keys import AnyTensor
from tensorflow_bhe._readers.reader import Reader
from tensorflow_bhe._table.policy import FrequencyPolicy
from tensorflow_bhe.layers._id_embedding import IdEmbedding
from tensorflow_bhe.layers._keras_2 import also_symbolic
from tensorflow_bhe.layers._named_lookup import given_features
from tensorflow_bhe.layers._xla_choice import note_kinds


def is_variable(value: Any) -> bool:
    """Whether `embedding_lookup` takes it. It may be live, frozen or compressed."""
    return isinstance(value, BlockEmbedding) and value._reader.layer is value


class BlockEmbedding(IdEmbedding):
    """A variable owns its reader. A layer over that variable holds the same reader."""

    def _hold(self, reader: Reader, built: bool = True) -> None:
        if self.num_features not in (None, 1):
            raise ValueError(
                f"num_features = {self.num_features} acts through the hash, and "
                f"{type(self).__name__} has none; use features=, or a table for each feature"
            )
        if hasattr(reader, "layer"):
            self.variable, self._reader, self.built = reader.layer, reader, built
        else:
            super()._hold(reader, built)

    @property
    def policy(self) -> FrequencyPolicy | None:
        """What chooses each key's width, or None if the lookups do."""
        return self._reader.policy

    @property
    def key_dtype(self) -> tf.DType | None:
        """None takes integers and strings alike."""
        return self._reader.ids.key_dtype and tf.as_dtype(self._reader.ids.key_dtype)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = super().__call__
        return (also_symbolic(call) if is_variable(self) else call)(*args, **kwargs)

    def _check_blocknums(self, blocknums: Any) -> None:
        variable = self._reader.layer
        if variable.policy is None and blocknums is None:
            raise ValueError(
                f'"{variable.name}" has no policy, so pass blocknums to say how many blocks each '
                "ID reads, or make it with policy=bhe.FrequencyPolicy()"
            )
        if variable.policy is not None and blocknums is not None:
            raise ValueError(
                f'"{variable.name}" has a policy that chooses the widths, so pass no blocknums, '
                "or make it with policy=None"
            )

    def _blocknums_by_feature(self, ids: Any, blocknums: Any) -> Mapping[str, Any]:
        """One number serves all features."""
        if not isinstance(blocknums, Mapping) and not getattr(blocknums, "shape", ()):
            return dict.fromkeys(given_features(self, ids), blocknums)
        for name in given_features(self, ids, blocknums=blocknums):
            if blocknums.get(name) is None:
                raise ValueError(
                    f"blocknums lacks {name!r}; give them for each feature of the call"
                )
        return dict(blocknums)

    def call(  # type: ignore[override]
        self, ids: AnyTensor, blocknums: Any = None, weights: AnyTensor | None = None
    ) -> AnyTensor:
        return self._call_with_mask(ids, blocknums, weights, self.mask_value)

    def _call_with_mask(
        self,
        ids: AnyTensor,
        blocknums: Any,
        weights: AnyTensor | None,
        mask_value: int | str | None,
    ) -> AnyTensor:
        note_kinds(self._reader, ids)
        self._check_blocknums(blocknums)
        if blocknums is not None and self._is_named(ids):
            by_feature = self._blocknums_by_feature(ids, blocknums).items()
            blocknums = {name: as_blocknums(each) for name, each in by_feature}
        elif blocknums is not None:
            blocknums = as_blocknums(blocknums)
        return self._look_up(ids, weights, blocknums, mask_value)

    def compute_output_spec(  # type: ignore[override]
        self,
        ids: keras.KerasTensor,
        blocknums: Any = None,
        weights: keras.KerasTensor | None = None,
    ) -> keras.KerasTensor:
        self._check_blocknums(blocknums)
        if blocknums is not None and self._is_named(ids):
            blocknums = self._blocknums_by_feature(ids, blocknums)
        for each in blocknums.values() if isinstance(blocknums, Mapping) else [blocknums]:
            if isinstance(each, keras.KerasTensor) and not tf.as_dtype(each.dtype).is_integer:
                raise TypeError(f'blocknums are {each.dtype}; give their keras.Input dtype="int32"')
        return super().compute_output_spec(ids, weights)
