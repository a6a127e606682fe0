"""The slow, obvious twin of the ops: Python integers, strings of bits and loops."""

import numpy as np
import tensorflow as tf


def fmix64(x):
    x %= 2**64
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        x = (x ^ (x >> 33)) * factor % 2**64
    return x ^ (x >> 33)


def signed(x):
    return x - 2**64 if x >= 2**63 else x


def key(id_):
    if isinstance(id_, str | bytes):
        return int.from_bytes(tf.fingerprint([id_]).numpy().tobytes(), "little")
    return int(id_) % 2**64


def hash_id(id_, seed=0, feature=0, function=0):
    salt = fmix64(fmix64(fmix64(seed + 0x9E3779B97F4A7C15) + feature) + function)
    return fmix64(key(id_) + salt)


def blocks(hash_, length, t, strategy):
    code = format(hash_ % 2**64, "064b")[-length:]
    if strategy == "skip":
        return [code[m :: t + 1] for m in range(t + 1)]
    return [code[start : start + t] for start in range(0, length, t)]


def rows(config, id_, feature=0):
    """The rows that an ID reads in the layer whose `get_config()` is `config`."""
    if "num_bins" in config:
        bins = config["num_bins"]
        hashes = [hash_id(id_, config["seed"], feature, j) for j in range(config["num_hashes"])]
        return [j * bins + hash_ % bins for j, hash_ in enumerate(hashes)]
    if "num_remainders" in config:
        quotient, remainder = divmod(int(id_), config["num_remainders"])
        return [quotient, -(-config["input_dim"] // config["num_remainders"]) + remainder]
    hash_ = hash_id(id_, config["seed"], feature) if config["hashing"] else int(id_)
    result, first_row = [], 0
    for bits in blocks(hash_, config["length"], config["t"], config["strategy"]):
        result.append(first_row + int(bits, 2))
        first_row += 0 if config["shared_table"] else 2 ** len(bits)
    return result


def lstm(steps, kernel, recurrent, bias):
    state = cell = np.zeros(len(recurrent))
    for step in steps:
        i, f, c, o = np.split(step @ kernel + state @ recurrent + bias, 4)
        cell = cell / (1 + np.exp(-f)) + np.tanh(c) / (1 + np.exp(-i))
        state = np.tanh(cell) / (1 + np.exp(-o))
    return state


class Embedding:
    """Computes what `layer` should, from nested lists, with the weights it has now."""

    def __init__(self, layer):
        self.config = layer.get_config()
        self.table, *self.lstm_weights = (w.astype(np.float64) for w in layer.get_weights())
        self.zeros = np.zeros(self.config["output_dim"])

    def is_masked(self, id_):
        mask_value = self.config["mask_value"]
        return id_ is None or (mask_value is not None and key(id_) == key(mask_value))

    def vector(self, id_, feature):
        if self.is_masked(id_):
            return self.zeros
        parts = self.table[rows(self.config, id_, feature)]
        if self.config["fusion"] == "lstm":
            return lstm(parts, *self.lstm_weights)
        if self.config["fusion"] == "concat":
            return parts.ravel()
        return {"sum": np.sum, "mean": np.mean, "product": np.prod}[self.config["fusion"]](parts, 0)

    def bag(self, ids, weights, feature):
        pairs = [(i, w) for i, w in zip(ids, weights, strict=True) if not self.is_masked(i)]
        total = sum((w * self.vector(i, feature) for i, w in pairs), self.zeros)
        divisor = {
            "sum": 1,
            "mean": sum(w for _, w in pairs),
            "sqrtn": sum(w * w for _, w in pairs) ** 0.5,
        }[self.config["combiner"]]
        return total / divisor if divisor else self.zeros

    def __call__(self, ids, rank, weights=None, axis=0, feature=0):
        """None stands for a gap in sparse IDs."""
        if axis == rank:
            return self.vector(ids, feature)
        if axis == rank - 1 and self.config["combiner"]:
            return self.bag(ids, weights or [1] * len(ids), feature)
        by_feature = axis == 1 and self.config.get("num_features")
        return [
            self(item, rank, weights and weights[k], axis + 1, k if by_feature else feature)
            for k, item in enumerate(ids)
        ]
