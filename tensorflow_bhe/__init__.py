"""Small, fast ID embeddings for TensorFlow and Keras 3."""

from tensorflow_bhe import _formats, callbacks, layers, numpy, optimizers  # noqa: F401
from tensorflow_bhe._compress.compress import compress
from tensorflow_bhe._deeprec.column import (
    sparse_column_with_dynamic_dimension_embedding,
)
from tensorflow_bhe._deeprec.embedding_lookup import (
    embedding_lookup,
    embedding_lookup_sparse,
    safe_embedding_lookup_sparse,
)
from tensorflow_bhe._deeprec.get_variable import get_dynamic_dimension_embedding_variable
from tensorflow_bhe._deeprec.legacy_optimizer import legacy_optimizer
from tensorflow_bhe._frozen.freeze import freeze
from tensorflow_bhe._inputs.features import Feature
from tensorflow_bhe._inputs.hashing import binary_code_hash, hash_ids
from tensorflow_bhe._table.policy import FrequencyPolicy
from tensorflow_bhe._training.gradients import TableGradient, read_gradient, write_gradient
from tensorflow_bhe.layers._dynamic_dimension_variable import DynamicDimensionVariable

# DeepRec's documentation also spells it this way.
sparse_column_with_dynamice_dimension_embedding = sparse_column_with_dynamic_dimension_embedding

__version__ = "0.2.0"
__all__ = [
    "DynamicDimensionVariable",
    "Feature",
    "FrequencyPolicy",
    "TableGradient",
    "binary_code_hash",
    "callbacks",
    "compress",
    "embedding_lookup",
    "embedding_lookup_sparse",
    "freeze",
    "get_dynamic_dimension_embedding_variable",
    "hash_ids",
    "layers",
    "legacy_optimizer",
    "numpy",
    "optimizers",
    "read_gradient",
    "safe_embedding_lookup_sparse",
    "sparse_column_with_dynamic_dimension_embedding",
    "sparse_column_with_dynamice_dimension_embedding",
    "write_gradient",
]
