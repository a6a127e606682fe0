"""Layers that keep their own code, while layers of learned codes take the place of their matrices.

Such a *host* is a subclass of `Embedding`, or keras-rs's `BruteForceRetrieval`. Its copy is of a
subclass, in which the methods below come between the user's class and the library's.
"""

import functools
from collections.abc import Mapping
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.keras_models import add_variable
from tensorflow_bhe.layers._decoded_matrix import DecodedMatrix

# The attributes in which a host keeps its layers of codes.
CODES, REVERSE_CODES = "codes", "reverse_codes"
# For each of those, its layer.
Graft = Mapping[str, keras.Layer]


class Host:
    codes: Any

    def stats(self) -> dict[str, Any]:
        return dict(self.codes.stats())

    def scores(self, queries: Any, candidates: Any = None) -> Any:
        return self.codes.scores(queries, candidates)

    def top_k(self, queries: Any, k: int, candidates: Any = None) -> Any:
        return self.codes.top_k(queries, k, candidates)


def _has_own_matrix(layer: keras.Layer) -> bool:
    """Whether its class makes `embeddings` of the stored rows, as by normalizing them."""
    return type(layer).embeddings is not keras.layers.Embedding.embeddings


class _Embedding(Host):
    def build(self: Any, input_shape: Any = None) -> None:
        self.built = True

    def call(self: Any, inputs: Any) -> Any:
        if _has_own_matrix(self):
            return super().call(inputs)  # type: ignore[misc]
        return self.codes.call(inputs)  # Not __call__, since the mask is the host's to make.

    def _refuse(self: Any, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f'"{self.name}" is compressed, so it cannot be quantized or take LoRA')

    quantize = enable_lora = _refuse
    save_own_variables = keras.Layer.save_own_variables
    load_own_variables = keras.Layer.load_own_variables


class _Reversible:
    build = _Embedding.build

    def call(self: Any, inputs: Any, reverse: bool = False) -> Any:
        is_plain = self.reverse_dtype in (None, self.compute_dtype) and not _has_own_matrix(self)
        if not (reverse and is_plain):
            return super().call(inputs, reverse)  # type: ignore[misc]
        logits = (self.codes if self.tie_weights else self.reverse_codes).scores(inputs)
        cap = self.logit_soft_cap
        return logits if cap is None else tf.tanh(logits / cap) * cap


class _Retrieval(Host):
    def call(self: Any, inputs: Any) -> Any:
        matrix, stock = self.candidate_embeddings, _library_class(type(self), _Retrieval)
        if type(self).compute_score is not stock.compute_score or not (
            isinstance(matrix, DecodedMatrix) and not matrix.transposed
        ):
            return super().call(inputs)  # type: ignore[misc]
        scores, ids = matrix.layer.top_k(inputs, self.k)
        ids = ids if self.candidate_ids is None else tf.gather(self.candidate_ids.value, ids)
        return (scores, ids) if self.return_scores else ids

    def update_candidates(self: Any, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f'the candidates of "{self.name}" are compressed, so they cannot be updated; update '
            "those of the original model and compress it again, or leave this layer out of layers="
        )

    def load_own_variables(self: Any, store: Any) -> None:
        """The constructor may not have been given the IDs."""
        if len(store.keys()) > len(self.weights) - len(self.codes.weights):
            ids = keras.Variable(np.asarray(store["0"]), None, "int32", False, name="candidate_ids")
            add_variable(self, "candidate_ids", ids)
        keras.Layer.load_own_variables(self, store)


# The package and the name of the class that each stands above.
_ABOVE: dict[type, tuple[str, str]] = {
    _Reversible: ("keras", "ReversibleEmbedding"),
    _Embedding: ("keras", "Embedding"),
    _Retrieval: ("keras_rs", "BruteForceRetrieval"),
}


def _library_class(cls: type, members: type) -> Any:
    """It goes by name, as keras-rs need not be installed."""
    named = (x for x in cls.__mro__[::-1] if x.__name__ == _ABOVE[members][1])
    return next((x for x in named if x.__module__.partition(".")[0] == _ABOVE[members][0]), None)


def is_retrieval(layer: keras.Layer) -> bool:
    return _library_class(type(layer), _Retrieval) is not None


def matrices_of(layer: keras.Layer) -> dict[str, str]:
    """The attribute of each matrix, by that of its codes. It is empty for what cannot be a host."""
    if is_retrieval(layer):
        return {CODES: "candidate_embeddings"}
    if _library_class(type(layer), _Reversible) and not layer.tie_weights:
        return {CODES: "_embeddings", REVERSE_CODES: "reverse_embeddings"}
    return {CODES: "_embeddings"} if isinstance(layer, keras.layers.Embedding) else {}


@functools.cache
def host_class(cls: type) -> type:
    """It has the name of `cls`, by which a .keras file finds a layer's weights."""
    bases = [
        type(f"Coded{stock.__name__}", (members, stock), {})
        for members in _ABOVE
        if (stock := _library_class(cls, members))
    ]
    bases = bases if issubclass(bases[0], cls) else [cls, *bases]
    return type(cls.__name__, tuple(bases), {"__module__": cls.__module__})


def views_of(layer: keras.Layer, graft: Graft) -> dict[str, DecodedMatrix]:
    """What each of the layer's matrices becomes, by its attribute."""
    attributes = matrices_of(layer)
    return {attributes[x]: DecodedMatrix(codes, x == REVERSE_CODES) for x, codes in graft.items()}


def views_by_matrix(layer: keras.Layer, graft: Graft) -> dict[int, DecodedMatrix]:
    """As `views_of`, by the ids under which other objects may hold the matrices too."""
    found: dict[int, DecodedMatrix] = {}
    for name, view in views_of(layer, graft).items():
        if isinstance(matrix := getattr(layer, name, None), keras.Variable):
            found |= {id(matrix): view, id(matrix.value): view}
    return found


def config_of(layer: keras.Layer) -> dict[str, Any]:
    """As `serialize_keras_object`. keras-rs writes a method in place of `return_scores`."""
    if not is_retrieval(layer):
        return dict(keras.saving.serialize_keras_object(layer))
    stand_in = object.__new__(type(layer))
    vars(stand_in).update(vars(layer), compute_score=layer.return_scores)
    return dict(keras.saving.serialize_keras_object(stand_in))
