"""Small, fast ID embeddings for TensorFlow and Keras 3."""

from tensorflow_bhe import layers, numpy
from tensorflow_bhe._hash_ops import binary_code_hash, hash_ids

__version__ = "0.1.0"
__all__ = ["binary_code_hash", "hash_ids", "layers", "numpy"]
