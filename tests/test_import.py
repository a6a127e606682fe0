import tensorflow as tf

import tensorflow_bhe as bhe

IMPORT = """
try:
    import tensorflow_bhe
except (ImportError, ValueError) as error:
    print(error)
"""


def test_another_tensorflow_is_refused(python):
    message = python("import tensorflow as tf; tf.__version__ = '2.99.0'" + IMPORT)
    built = ".".join(tf.__version__.split(".")[:2])
    assert f"built against TensorFlow {built}" in message
    assert "TensorFlow 2.99.0 is installed" in message
    assert "pip install --force-reinstall" in message


def test_an_unknown_instruction_set_is_refused(python):
    assert 'BHE_SIMD = "mmx", but this processor runs portable' in python(IMPORT, BHE_SIMD="mmx")


def test_public_names():
    """Each name here is a promise to keep it."""

    def names(module):
        return sorted(name for name in vars(module) if not name.startswith("_"))

    assert names(bhe) == [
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
    assert names(bhe.layers) == [
        "AdaptiveEmbedding",
        "BinaryCodeHashEmbedding",
        "DynamicDimensionEmbedding",
        "HashEmbedding",
        "LearnedCodeEmbedding",
        "QREmbedding",
    ]
    assert bhe.callbacks.__all__ == ["EmbeddingStats"]
    assert bhe.optimizers.__all__ == ["RowwiseAdagrad"]
    assert bhe.numpy.__all__ == ["binary_code_hash", "hash_ids", "string_keys"]
