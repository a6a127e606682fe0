"""Keras layers that embed IDs."""

from tensorflow_bhe.layers._adaptive_embedding import AdaptiveEmbedding
from tensorflow_bhe.layers._binary_code_hash_embedding import BinaryCodeHashEmbedding
from tensorflow_bhe.layers._dynamic_dimension_embedding import DynamicDimensionEmbedding
from tensorflow_bhe.layers._hash_embedding import HashEmbedding
from tensorflow_bhe.layers._learned_code_embedding import LearnedCodeEmbedding
from tensorflow_bhe.layers._qr_embedding import QREmbedding

__all__ = [
    "AdaptiveEmbedding",
    "BinaryCodeHashEmbedding",
    "DynamicDimensionEmbedding",
    "HashEmbedding",
    "LearnedCodeEmbedding",
    "QREmbedding",
]
