"""The ways to embed IDs that are compared, each sized to a budget of bytes."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras

from tensorflow_bhe import layers
from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._table.policy import FrequencyPolicy

FULL = "full table"
# An epoch may be under a hundred steps, so widths are dealt out more often than by default.
_POLICY = FrequencyPolicy(update_every=20)
# A frozen key, and the two blocks that the policy gives a key on average, with some to spare.
_DYNAMIC_KEY_BYTES, _DYNAMIC_FIXED_BYTES = 18.5, 128


@dataclass(frozen=True)
class Recipe:
    """A layer, and how to freeze it."""

    layer: type[keras.Layer]
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    freezing: dict[str, Any]
    # It reads the rows of the full table in place of IDs. That vocabulary is not counted.
    numbered: bool = False
    # Rounded to one byte a value with one scale for the table, which `freeze` does not offer.
    one_scale: bool = False

    def make(self, seed: int) -> keras.Layer:
        return self.layer(
            *self.arguments, **self.options | ({} if self.numbered else {"seed": seed})
        )

    def code(self) -> str:
        options = [f"{name}={value!r}" for name, value in self.options.items() if name != "policy"]
        if "policy" in self.options:
            options.append(f"policy=bhe.FrequencyPolicy(update_every={_POLICY.update_every})")
        arguments = ", ".join([*map(repr, self.arguments), *options])
        line = f"bhe.layers.{self.layer.__name__}({arguments})"
        notes = [f"freeze with {name}={value!r}" for name, value in self.freezing.items()]
        notes += ["number the IDs first"] if self.numbered else []
        notes += ["no two columns may share an ID"] if "policy" in self.options else []
        return f"{line}  # {'; '.join(notes)}" if notes else line


@dataclass(frozen=True)
class Compression:
    """Not a layer to train: the trained full table, compressed."""

    memory: int
    one_scale = False

    def code(self) -> str:
        return f"bhe.compress(model, {self.memory}, data)  # after training with a full table"


@dataclass(frozen=True)
class Space:
    """What the layers have to embed."""

    width: int
    num_features: int
    full_rows: int

    def full_table(self) -> Recipe:
        return Recipe(keras.layers.Embedding, (self.full_rows, self.width), {}, {}, numbered=True)


@dataclass(frozen=True)
class Method:
    family: str
    name: str
    # From the space and the bytes. It gives None if the method cannot be that small.
    recipe: Callable[[Space, int], Recipe | Compression | None]


def _hashed(
    space: Space, memory: int, *, width: int, hashes: int = 1, storage: str = "float32"
) -> Recipe | None:
    row_bytes = {"float32": 4 * width, "int8": width + 2, "one scale": width}[storage]
    bins = (memory - (8 if storage == "one scale" else 0)) // (row_bytes * hashes)
    options = {"num_bins": bins, "num_hashes": hashes, "num_features": space.num_features}
    freezing = {"dtype": "int8"} if storage == "int8" else {}
    recipe = Recipe(
        layers.HashEmbedding, (width,), options, freezing, False, storage == "one scale"
    )
    return recipe if bins > 0 else None


def _quotient_remainder(space: Space, memory: int) -> Recipe | None:
    rows, count = memory // (4 * space.width), space.full_rows
    sizes = range(min(rows, count), math.isqrt(count) - 1, -1)
    remainders = next((size for size in sizes if size + -(-count // size) <= rows), None)
    if remainders is None:
        return None
    options = {"input_dim": count, "num_remainders": remainders}
    return Recipe(layers.QREmbedding, (space.width,), options, {}, numbered=True)


def _binary_code(space: Space, memory: int, *, strategy: str, fusion: str) -> Recipe | None:
    """The longest code of two blocks that fits."""
    width = space.width
    if fusion == "concat" and width % 2:
        return None
    lstm_bytes = 16 * width * (2 * width + 1) if fusion == "lstm" else 0
    rows = (memory - lstm_bytes) // (2 * width if fusion == "concat" else 4 * width)
    fitting = [n for n in range(2, 65) if 2 ** (n // 2) + 2 ** (n - n // 2) <= rows]
    if not fitting:
        return None
    length = fitting[-1]
    options = {"length": length, "t": 1 if strategy == "skip" else length - length // 2}
    words = {"strategy": strategy, "fusion": fusion, "num_features": space.num_features}
    return Recipe(layers.BinaryCodeHashEmbedding, (width,), options | words, {})


def _dynamic(space: Space, memory: int) -> Recipe | None:
    blocks = math.gcd(space.width, 16)
    block_dim = space.width // blocks
    keys = int((memory - _DYNAMIC_FIXED_BYTES) / (_DYNAMIC_KEY_BYTES + 8 * (block_dim - 1)))
    options = {"policy": _POLICY, "max_keys": keys}
    layer = layers.DynamicDimensionEmbedding
    return Recipe(layer, (block_dim, blocks), options, {"unknown": "zeros"}) if keys > 0 else None


def _adaptive(space: Space, memory: int) -> Recipe | None:
    if memory < core.min_memory(space.width):
        return None
    options = {"memory": memory, "num_features": space.num_features}
    return Recipe(layers.AdaptiveEmbedding, (space.width,), options, {})


def _learned(space: Space, memory: int) -> Compression | None:
    least = Layout(space.width, space.full_rows - 1).smallest(1 / 16).bytes
    return Compression(memory) if memory >= least else None


def all_methods(width: int) -> Iterator[Method]:
    def hashed(family: str, name: str, **options: Any) -> Method:
        return Method(family, name, functools.partial(_hashed, **{"width": width, **options}))

    yield Method("adaptive", "adaptive", _adaptive)
    yield Method("dynamic", "dynamic dimension", _dynamic)
    yield hashed("hashing", "hashing trick")
    for power in reversed(range((width - 1).bit_length())):
        yield hashed("hashing", f"hashing trick, {2**power} wide", width=2**power)
    yield hashed("hashing", "hashing trick, 8-bit", storage="int8")
    yield hashed("hashing", "hashing trick, 1 wide, 8-bit*", width=1, storage="one scale")
    yield hashed("multi-hash", "multi-hash", hashes=2)
    yield hashed("multi-hash", "multi-hash, 1 wide, 8-bit*", width=1, hashes=3, storage="one scale")
    yield Method("qr", "Q-R", _quotient_remainder)
    for strategy in ("succession", "skip"):
        for fusion in ("sum", "mean", "product", "concat", "lstm"):
            recipe = functools.partial(_binary_code, strategy=strategy, fusion=fusion)
            yield Method("binary-code", f"binary code, {strategy}, {fusion}", recipe)
    yield Method("learned", "learned codes", _learned)


FAMILIES = tuple(dict.fromkeys(method.family for method in all_methods(1)))
