"""What is left of a `StringLookup` or an `IntegerLookup` whose vocabulary `compress` has absorbed.

The row numbers that it gave no longer exist. It passes its IDs on in a form that only its own
embeddings can open, so that no other code can take them for row numbers.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import keras
import tensorflow as tf

from tensorflow_bhe._compat.keras_models import compared_with_zero
from tensorflow_bhe._inputs.absorbed_ids import KEEP_IT, AbsorbedIds
from tensorflow_bhe._inputs.keys import AnyTensor, as_tensor
from tensorflow_bhe.layers._id_mask import IdMask


@keras.saving.register_keras_serializable("tensorflow_bhe")
class RawIds(keras.layers.Layer):
    """Stands where the lookup stood.

    `vocabulary` is a checksum that its embeddings have too. Files without one have embeddings that
    take plain IDs.
    """

    def __init__(
        self,
        key_dtype: str,
        vocabulary: int | None = None,
        mask_token: int | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.key_dtype, self._checksum, self.mask_token = key_dtype, vocabulary, mask_token
        self.supports_jit = key_dtype != "string"
        self.built = True

    @property
    def compute_dtype(self) -> str:
        """A Sequential model without an `Input` casts the IDs to this."""
        return self.key_dtype

    variable_dtype = compute_dtype

    def __call__(self, inputs: Any, **kwargs: Any) -> Any:
        symbolic = isinstance(inputs, keras.KerasTensor)
        return super().__call__(inputs if symbolic else as_tensor(inputs), **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "key_dtype" not in vars(self):
            raise AttributeError(name)
        raise AttributeError(
            f'"{self.name}" has no .{name}, since compress has absorbed its vocabulary; {KEEP_IT}'
        )

    def refuse(self, use: str) -> NoReturn:
        raise TypeError(
            f'compress has absorbed the vocabulary of "{self.name}", so its result can only go '
            f"straight into its embeddings, but here {use}; {KEEP_IT}"
        )

    def call(self, ids: AnyTensor) -> Any:
        if self.key_dtype != "string":
            if ids.dtype == tf.string and tf.executing_eagerly():
                raise TypeError(f'"{self.name}" takes integers, but these IDs are strings')
            ids = tf.cast(ids, self.key_dtype)
        return ids if self._checksum is None else self._sealed(ids)

    def _sealed(self, ids: AnyTensor) -> AbsorbedIds:
        if isinstance(ids, tf.SparseTensor):
            self.refuse("the IDs are sparse, and their gaps would read row 0")
        return AbsorbedIds(ids, self._checksum, self.refuse)

    def compute_output_spec(self, ids: keras.KerasTensor) -> keras.KerasTensor:
        dtype = self.key_dtype if self._checksum is None else "int64"
        return keras.KerasTensor(ids.shape, dtype, sparse=ids.sparse, ragged=ids.ragged)

    def get_config(self) -> dict[str, Any]:
        own = {"vocabulary": self._checksum, "mask_token": self.mask_token}
        return {**super().get_config(), "key_dtype": self.key_dtype, **own}


def mask_in_place_of(operation: keras.Operation, copy_of: Callable[[Any], Any]) -> Any:
    """A functional model keeps an `Embedding`'s mask as `rows != 0`, which needs the rows."""
    lookup = copy_of(compared_with_zero(operation))
    if not isinstance(lookup, RawIds) or lookup.mask_token is None:
        return None
    mask = IdMask(lookup.mask_token)
    return lambda ids, _: mask(ids)
