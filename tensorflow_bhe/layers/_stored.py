"""The layers that `freeze` and `compress` make.

Each is a shell that does nothing of its own. It has a class because Keras's files find a layer, and
its weights, by the name of its class.
"""

from typing import Any

import keras

from tensorflow_bhe._ops.native import core
from tensorflow_bhe._readers.first_blocks import FirstBlocks
from tensorflow_bhe._readers.hashed import Hashed
from tensorflow_bhe._readers.learned import LearnedCodes
from tensorflow_bhe._readers.packed_adaptive import PackedAdaptive
from tensorflow_bhe._readers.packed_codes import PackedCodes
from tensorflow_bhe._readers.packed_table import PackedTable
from tensorflow_bhe.layers._block_embedding import BlockEmbedding
from tensorflow_bhe.layers._id_embedding import IdEmbedding
from tensorflow_bhe.layers._learned_code_embedding import LearnedCodeEmbedding

_register = keras.saving.register_keras_serializable("tensorflow_bhe")


@_register
class FrozenHashedEmbedding(IdEmbedding):
    _reader_from = Hashed.from_config


@_register
class CodedHashedEmbedding(IdEmbedding):
    _reader_from = Hashed.from_config


@_register
class FrozenLearnedCodeEmbedding(LearnedCodeEmbedding):
    _own_reader_from = PackedCodes.from_config


@_register
class SharedCodes(IdEmbedding):
    _reader_from = LearnedCodes.from_config


@_register
class FrozenSharedCodes(IdEmbedding):
    _reader_from = PackedCodes.from_config


@_register
class FrozenAdaptiveEmbedding(IdEmbedding):
    _reader_from = PackedAdaptive
    widths = property(lambda self: tuple(core.own_widths(self.output_dim)))


@_register
class FrozenVariable(BlockEmbedding):
    _reader_from = PackedTable


@_register
class CodedVariable(BlockEmbedding):
    _reader_from = FirstBlocks


def _reader_of(variable: BlockEmbedding) -> Any:
    return variable._reader


def _config_with_variable(layer: BlockEmbedding) -> dict[str, Any]:
    variable = keras.saving.serialize_keras_object(layer.variable)
    return {**BlockEmbedding.get_config(layer), "variable": variable}


@_register
class FrozenDynamicEmbedding(BlockEmbedding):
    _reader_from, get_config = staticmethod(_reader_of), _config_with_variable


@_register
class CodedDynamicEmbedding(BlockEmbedding):
    _reader_from, get_config = staticmethod(_reader_of), _config_with_variable


def over_variable(layer: BlockEmbedding, variable: BlockEmbedding) -> Any:
    """What stands for a dynamic `layer` once its variable has become `variable`."""
    cls = CodedDynamicEmbedding if isinstance(variable, CodedVariable) else FrozenDynamicEmbedding
    return cls._holding(variable._reader, **layer._options())
