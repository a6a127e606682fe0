"""The slow twin of version 1 of learned codes, and tables to learn codes from."""

import codes_twin
import keras
import numpy as np

import tensorflow_bhe as bhe

LEVEL_FACTORS = 0x9E3779B97F4A7C15, 0x6A09E667F3BCC909, 0xBB67AE8584CAA73B, 0xA54FF53A5F1D36F1


def cell_of(weights, key):
    """The key's hash, and the cell that it may own."""
    mixed = int(bhe.numpy.hash_ids(np.array([key]), seed=int(weights.get("seed", 0)))[0]) % 2**64
    if "tags" not in weights:
        return mixed, key
    pilot = int(weights["pilots"][(mixed >> 32) * len(weights["pilots"]) >> 32])
    spot = mixed * (pilot * 0xD6E8FEB86659FD92 + 0xA0761D6478BD642F) % 2**64
    return mixed, (spot >> 32) * len(weights["tags"]) >> 32


def _read(layout, weights, key):
    seed, stranger = int(weights.get("seed", 0)), False
    mixed, cell = cell_of(weights, key)
    if "tags" in weights and weights["tags"][cell] != mixed % 256 ** weights["tags"].itemsize:
        cell, stranger = -1, layout["owners"] == layout["keys"]

    total, first = 0, 0
    for level, (count, bits) in enumerate(zip(layout["words"], layout["code_bits"], strict=True)):
        bits_of_key = (key + seed if layout["numbered"] else mixed) * LEVEL_FACTORS[level] % 2**64
        word, fraction = divmod((bits_of_key >> 32) * count, 2**32)
        window = int(weights["words"][first + word]) >> 4 * (fraction * 14 >> 32) & 0xFFF
        code = (bits_of_key * (window & 0xFF0) + (window << 28)) % 2**32 >> (32 - bits)
        row = 0 if stranger else max(code - (2**bits - layout["rows"]), 0)
        total, first = total + weights["codebooks"][level * layout["rows"] + row], first + count
    if "codes" in weights:
        rows = weights["codes"][cell] + np.arange(layout["slices"]) * layout["slice_rows"]
        total = total + weights["slice_codebooks"][rows].ravel()
    if "values" in weights:
        total = weights["values"][cell] * weights.get("steps", 1)
    if "basis" in weights:
        total = total @ weights["basis"]
    return total + weights.get("offset", 0)


def read(layer, keys):
    weights, gain = {x.name: x.numpy() for x in layer.weights}, layer.get_config()["gain"]
    for name, values in weights.items():
        if values.dtype == np.float32 and gain != 1:
            weights[name] = values * (gain / 256 if name == "steps" else gain)
    layout = layer.get_config()["layout"]
    twin = _read if layout["version"] == 1 else codes_twin.read
    return np.stack([twin(layout, weights, int(key)) for key in keys])


def table(count, width, rank=None, seed=0):
    """Keys from all over int64, and vectors that mostly lie in `rank` directions."""
    random = np.random.default_rng(seed)
    keys = random.integers(-(2**63), 2**63, count)
    keys[:2] = [-(2**63), 2**63 - 1][:count]
    vectors = random.normal(size=(count, rank or width))
    if rank:
        vectors = vectors @ random.normal(size=(rank, width))
    return keys, (vectors + 0.01 * random.normal(size=(count, width)) + 3).astype(np.float32)


def error(read, vectors, weights=None):
    """As a share of the error of the mean vector."""
    spread = np.square(vectors - np.average(vectors, 0, weights)).sum(axis=1)
    errors = np.square(np.asarray(read, np.float32) - vectors).sum(axis=1)
    return np.average(errors, 0, weights) / np.average(spread, 0, weights)


def weight_bytes(*layers):
    weights = {id(weight): weight for layer in layers for weight in layer.weights}
    return sum(weight.numpy().nbytes for weight in weights.values())


def codes_in(model):
    kind = bhe.layers.LearnedCodeEmbedding
    return [layer for layer in model._flatten_layers() if isinstance(layer, kind)]


def lookups_in(model):
    kinds = keras.layers.StringLookup | keras.layers.IntegerLookup
    return [each.name for each in model._flatten_layers() if isinstance(each, kinds)]
