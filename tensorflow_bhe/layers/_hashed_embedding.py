"""The arguments that the three hashed layers share."""

from typing import Any

import keras

from tensorflow_bhe._inputs.arguments import as_bool
from tensorflow_bhe._ops.scheme import Scheme
from tensorflow_bhe._readers.hashed import Hashed
from tensorflow_bhe._readers.matrix import TrainedMatrix, check_matrix_fits, check_sparse_updates
from tensorflow_bhe.layers._id_embedding import IdEmbedding, Shape


class HashedEmbedding(IdEmbedding):
    """A subclass turns its arguments into a `Scheme`, and says in `_SMALLER` how to shrink it."""

    _SMALLER: str
    _reader: Hashed

    def __init__(
        self,
        output_dim: int,
        scheme: Scheme,
        *,
        fusion: str,
        embeddings_initializer: Any = None,
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        sparse_updates: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_dim, **kwargs)
        self._hold(Hashed(self.output_dim, scheme, fusion, TrainedMatrix()), built=False)
        self._scheme, self.fusion, width = scheme, fusion, self._reader.row_width
        self.embeddings_initializer = (
            None
            if embeddings_initializer is None
            else keras.initializers.get(embeddings_initializer)
        )
        self.embeddings_regularizer = keras.regularizers.get(embeddings_regularizer)
        self.embeddings_constraint = keras.constraints.get(embeddings_constraint)
        if not scheme.hashing and isinstance(self.mask_value, str):
            raise TypeError(f"mask_value = {self.mask_value!r}, but the IDs are integers; use one")
        if not scheme.hashing and self.features is not None:
            raise ValueError(
                f"features act through the hash, and this {type(self).__name__} has none; use a "
                "layer that hashes, or one layer for each feature"
            )
        # Keras's initializers hold three arrays of the matrix's size at once.
        rows = scheme.layout().approximate_rows
        check_matrix_fits(rows, width, self.variable_dtype, 3, self._SMALLER)
        self.sparse_updates = as_bool("sparse_updates", sparse_updates)
        if self.sparse_updates:
            check_sparse_updates(width, self.variable_dtype, self.embeddings_regularizer)

    def build(self, input_shape: Shape | None = None) -> None:
        if not self.built:
            self._reader.build()

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            **super().get_config(),
            "embeddings_initializer": serialize(self.embeddings_initializer),
            "embeddings_regularizer": serialize(self.embeddings_regularizer),
            "embeddings_constraint": serialize(self.embeddings_constraint),
            **({"sparse_updates": True} if self.sparse_updates else {}),
        }
