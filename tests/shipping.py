"""One small trained embedding of each kind, for the tests of what `freeze` makes."""

import functools

import adaptive
import coded
import codes_twin
import keras
import numpy as np
import tables

import tensorflow_bhe as bhe
from tensorflow_bhe._formats.codes_version_1 import LayoutVersion1
from tensorflow_bhe._learned.layout import Layout, Stage

EXTREMES = [0, 1, -1, 2**31, -(2**31) - 1, 2**32, 2**53 + 1, 2**63 - 1, 2**63 - 2, -(2**63)]
KNOWN = np.append(EXTREMES, np.random.default_rng(0).integers(-(2**63), 2**63, 290))
UNSEEN = np.append([2, -2, 1 - 2**63], np.random.default_rng(1).integers(-(2**63), 2**63, 197))
MASK = -1


def ids(*shape, seed=0):
    """Of all the kinds above, and the extremes first."""
    drawn = np.random.default_rng(seed).choice(np.r_[KNOWN, UNSEEN, [MASK] * 50], shape)
    drawn.flat[: len(EXTREMES)] = EXTREMES[: drawn.size]
    return drawn


def dynamic(policy=None, blocks=None, **options):
    layer = bhe.layers.DynamicDimensionEmbedding(3, 3, policy=policy, **options)
    values = np.random.default_rng(0).normal(size=(len(KNOWN), 9))
    if policy is None:
        layer.variable.upsert(KNOWN, values, 1 + KNOWN % 3 if blocks is None else blocks)
    for batch in KNOWN[adaptive.skewed(5 if policy else 0, 400) % len(KNOWN)]:
        tables.train(layer.variable, keras.optimizers.SGD(0.1), batch)
    return layer


def budgeted(width, memory, flat=False, **options):
    """With `flat`, most IDs are rare, so the layer has narrow shared rows."""
    skewed = KNOWN[adaptive.skewed(30, 600) % len(KNOWN)]
    batches = np.c_[skewed[:, :100], adaptive.flat(30, 900)] if flat else skewed
    if features := options.get("num_features"):
        batches = batches.reshape(30, -1, features)
    trained = adaptive.make(width, memory, num_features=features)
    layer = adaptive.make(width, memory, **options)
    trained = adaptive.moving() if flat == "briefly" else adaptive.trained(trained, batches)
    layer.set_weights(trained.get_weights())
    return layer


LEVELS = {"words": (5, 3, 1, 7), "code_bits": (4, 6, 10, 5), "rows": 16}
SLICES = {"rank": 6, "has_basis": True, "slices": 3, "slice_rows": 20}
VERSION_1 = {
    "constant": {},
    "levels": LEVELS | {"rank": 5},
    "basis": LEVELS | {"rank": 2, "has_basis": True},
    "some cells": LEVELS | SLICES | {"owners": 40},
    "all cells": LEVELS | SLICES | {"owners": 300},
    "only cells": SLICES | {"owners": 300},
    "bytes": {"owners": 300, "value_bits": 8},
    "floats": {"owners": 300, "value_bits": 32},
}


def learned_version_1(name, numbered=False, **options):
    """With random weights, in which about half of all keys match a tag."""
    layout, random = LayoutVersion1(5, 300, numbered, **VERSION_1[name]), np.random.default_rng(0)
    layer = bhe.layers.LearnedCodeEmbedding(5, layout=layout.config(), **options)
    for weight in layer.weights:
        bits = random.integers(-(2**63), 2**63, weight.shape)
        bits = bits % layout.slice_rows if weight.name == "codes" else bits
        floats = weight.dtype == "float32"
        weight.assign(random.normal(size=weight.shape) if floats else bits.astype(weight.dtype))
    if layout.tagged:
        weights = {weight.name: weight.numpy() for weight in layer.weights}
        for key in np.arange(300) if numbered else KNOWN:
            hashed, cell = coded.cell_of(weights, int(key))
            weights["tags"][cell] = hashed % 256 ** weights["tags"].itemsize
        layer._tags.assign(weights["tags"])
    return layer


WORDS = {"words": (5, 3, 1, 7), "code_bits": (5, 6, 10, 4), "rows": 15}
GRADES = (
    Stage(300, 1, rows=256, span=5),
    Stage(120, 3, marked=True, rows=20, span=2),
    Stage(30, 4, marked=True, bits="7052", curve=2.5, gains=True),
    Stage(11, 2, first=30, bits="4440", plain=True),
)
LAYOUTS = {
    "constant": {},
    "levels": WORDS | {"rank": 5, "floats": True},
    "levels and cells": WORDS
    | {"rank": 2, "owners": 40, "stages": (Stage(43, 2, rows=9, span=5),)},
    "grades": {"stages": GRADES, "axes": 4},
    "values": {"stages": (Stage(200, 4, bits="81356", curve=1), Stage(111, 1, 200, bits="22121"))},
    "floats": {"exact": True, "tag_bits": 16},
}


def learned(name, numbered=False, **options):
    """With random weights, in which most of the known keys match a tag."""
    sizes, random = LAYOUTS[name], np.random.default_rng(0)
    owners = {} if numbered or name in ("constant", "levels") else {"owners": 300}
    layout = Layout(5, 300, numbered, **owners | sizes)
    weights = {
        name: random.normal(size=shape).astype(dtype)
        if dtype == "float32"
        else random.integers(-(2**63), 2**63, shape).astype(dtype)
        for name, (shape, dtype) in layout.shapes().items()
    }
    for number, stage in enumerate(layout.stages):
        codes = weights[f"codes_{number}"]
        codes[:] = codes.astype(int) % (stage.rows or 256)
        codes[:, -1] = 150 + codes[:, -1] % 20 if stage.gains else codes[:, -1]
        if stage.marked:
            marks = np.zeros((len(weights[f"marks_{number}"]), 8), int)
            marks.flat[random.choice(marks.size - 8, layout.marks_of(number), replace=False)] = 1
            before = marks.sum(1).cumsum() - marks.sum(1)
            starts = weights[f"starts_{number}"] = before[::32]
            before = before - starts.repeat(32)[: len(before)]
            weights[f"marks_{number}"] = np.c_[np.packbits(marks, 1, "little"), before]
    for key in (np.arange(300) if numbered else KNOWN) if layout.owners else ():
        cell, weights["tags"][cell] = codes_twin.cell_and_tag(weights, int(key))
    layer = bhe.layers.LearnedCodeEmbedding(5, layout=layout.config(), **options)
    for weight in layer.weights:
        weight.assign(weights.get(weight.name, random.normal(size=weight.shape)))
    return layer


def hashed(kind, *arguments, **options):
    initializer = keras.initializers.RandomUniform(-1, 1, seed=0)
    layer = getattr(bhe.layers, kind)(*arguments, embeddings_initializer=initializer, **options)
    layer.build()
    return layer


POLICY = bhe.FrequencyPolicy(update_every=2, p=1.5)
# Each takes `combiner` and `mask_value`.
MAKERS = {
    "binary code": functools.partial(hashed, "BinaryCodeHashEmbedding", 9, length=64, t=7),
    "skipping code": functools.partial(
        hashed, "BinaryCodeHashEmbedding", 9, length=9, t=2, strategy="skip", fusion="concat"
    ),
    "hash": functools.partial(
        hashed, "HashEmbedding", 13, num_bins=101, num_hashes=2, fusion="product", seed=-5
    ),
    "table by policy": functools.partial(dynamic, POLICY),
    "table of bfloat16": functools.partial(dynamic, POLICY, value_dtype="bfloat16"),
    "adaptive": functools.partial(budgeted, 16, 1000),
    "adaptive with full rows": functools.partial(budgeted, 16, 1500),
    "adaptive of an odd width": functools.partial(budgeted, 5, 700),
    "adaptive with narrow rows": functools.partial(budgeted, 12, 900, flat=True),
    "adaptive with narrow rows on the move": functools.partial(budgeted, 4, 1000, flat="briefly"),
    **{f"learned, {name}": functools.partial(learned, name) for name in LAYOUTS},
    "learned, version 1": functools.partial(learned_version_1, "some cells"),
}
