"""The table against a dict, through steps, folds, edits, evictions, restores and deltas."""

import copy
import math
from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction

import keras
import numpy as np
import pytest
import tables
import tensorflow as tf
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import tensorflow_bhe as bhe

pytestmark = pytest.mark.not_simulated

DIMENSION, BLOCKS = 2, 3
KEYS = [0, -1, 2**63 - 1, -(2**63), *range(1, 30)]
batches = st.lists(st.tuples(st.sampled_from(KEYS), st.integers(0, BLOCKS)), max_size=25)


@dataclass
class Entry:
    values: list = field(default_factory=list)
    slots: list = field(default_factory=list)
    acc: float = 0
    speed: float = 0
    last_step: int = 0
    earned_blocks: int = 0
    warm: bool = False


@dataclass
class Model:
    initial: dict
    policy: bhe.FrequencyPolicy | None
    steps_to_live: int | None
    max_keys: int | None
    entries: dict = field(default_factory=dict)
    thresholds: list = field(default_factory=lambda: [math.inf] * BLOCKS)
    step: int = 0
    folds: int = 0

    def correction(self):
        return 1 - self.policy.beta ** max(self.folds, 1) if self.policy else 1

    def decayed(self, entry):
        beta = self.policy.beta if self.policy else 0
        return beta * entry.acc + (1 - beta) * entry.speed

    def frequency(self, key):
        return self.decayed(self.entries.get(key, Entry())) / self.correction()

    def width(self, key):
        entry = self.entries.get(key, Entry())
        if not self.policy:
            return len(entry.values) // DIMENSION
        ranked = key in self.entries and self.policy.rule == "deeprec"
        earned = sum(self.frequency(key) >= bar for bar in self.thresholds) if ranked else 0
        return max(self.policy.min_blocks, entry.earned_blocks, earned)

    def read(self, key, blocks):
        stored = self.entries.get(key, Entry()).values
        return [*stored, *self.initial[key][len(stored) :]][: blocks * DIMENSION]

    def store(self, key, blocks):
        entry = self.entries.setdefault(key, Entry())
        entry.values = self.read(key, blocks)
        entry.slots = (entry.slots + [0.1] * DIMENSION * BLOCKS)[: blocks * DIMENSION]
        return entry

    def train(self, reads):
        """Adagrad at 0.1, on the sum of the output."""
        self.step += 1
        folding = self.policy and self.step % self.policy.update_every == 0
        for key, count in Counter(key for key, _ in reads).items():
            widths = [blocks for other, blocks in reads if other == key]
            if max(widths) == 0 and not self.policy and key not in self.entries:
                continue
            stored = len(self.entries.get(key, Entry()).values) // DIMENSION
            entry = self.store(key, max(stored, *widths))
            for column in range(max(widths) * DIMENSION):
                gradient = sum(column < blocks * DIMENSION for blocks in widths)
                entry.slots[column] += gradient**2
                entry.values[column] -= 0.1 * gradient / math.sqrt(entry.slots[column] + 1e-7)
            entry.speed += count
            entry.last_step = self.step
            if self.policy and self.policy.rule == "stable" and not folding:
                earned = sum(self.frequency(key) > bar for bar in self.thresholds)
                entry.earned_blocks = max(entry.earned_blocks, earned)
        if folding:
            self.fold()
        self.evict(expired=self.step % 100 == 0)

    def fold(self):
        policy, stable = self.policy, self.policy.rule == "stable"
        self.folds += 1
        for entry in self.entries.values():
            entry.acc, entry.speed = float(np.float32(self.decayed(entry))), 0
        ranked = [e.acc for e in self.entries.values() if e.acc > policy.min_frequency]
        ranked.sort(reverse=True)
        p = Fraction(policy.p)
        for k in range(1, BLOCKS + 1):
            rank = (p ** (BLOCKS + 1 - k) - 1) / (p ** (BLOCKS + 1) - 1) * len(ranked)
            if stable:
                self.thresholds[k - 1] = [*ranked, 0][math.ceil(rank)] / self.correction()
            else:
                self.thresholds[k - 1] = [math.inf, *ranked][math.floor(rank)]
        for key, entry in list(self.entries.items()):
            a = entry.acc / self.correction()
            owned = [
                (stable and a > bar)
                or (k < entry.earned_blocks and (entry.warm or (stable and a >= bar / 2)))
                for k, bar in enumerate(self.thresholds)
            ]
            entry.earned_blocks, entry.warm = sum(owned), False
            if stable:
                self.store(key, min(len(entry.values) // DIMENSION, self.width(key)))
            if not entry.values and entry.acc <= policy.min_frequency:
                del self.entries[key]

    def evict(self, expired):
        for key, entry in list(self.entries.items()):
            if (
                expired
                and self.steps_to_live is not None
                and self.step - entry.last_step > self.steps_to_live
            ):
                del self.entries[key]

        def warmth(key):
            frequency = np.float32(self.frequency(key)) if self.policy else 0
            return frequency, self.entries[key].last_step, key

        while self.max_keys and len(self.entries) > self.max_keys:
            del self.entries[min(self.entries, key=warmth)]


policies = st.builds(
    bhe.FrequencyPolicy,
    beta=st.sampled_from([0, 0.5, 0.9]),
    p=st.sampled_from([1.5, 2.0, 3.0]),
    update_every=st.integers(1, 3),
    min_frequency=st.sampled_from([1e-6, 0.2]),
    min_blocks=st.integers(0, 2),
    rule=st.sampled_from(["stable", "deeprec"]),
)


class TableMachine(RuleBasedStateMachine):
    @initialize(
        policy=st.one_of(policies, policies, st.none()),
        steps_to_live=st.sampled_from([None, 0, 3]),
        max_keys=st.sampled_from([None, None, 12]),
    )
    def start(self, **options):
        self.options = options
        self.renew(shards=1)
        initial = bhe.embedding_lookup(tables.make(), KEYS, blocknums=BLOCKS).numpy().tolist()
        self.model = Model(dict(zip(KEYS, initial, strict=True)), **options)
        self.save()
        self.start_follower()

    def renew(self, shards, seed=1):
        partitioner = tf.compat.v1.fixed_size_partitioner(shards)
        self.variable = tables.make(partitioner=partitioner, seed=seed, **self.options)
        self.optimizer = keras.optimizers.Adagrad(0.1)

    @rule(batch=batches, repeats=st.integers(1, 3))
    def step(self, batch, repeats):
        keys = [key for key, _ in batch]
        for _ in range(repeats):
            if self.model.policy:
                batch = [(key, self.model.width(key)) for key in keys]
            blocknums = None if self.model.policy else [blocks for _, blocks in batch]
            tables.train(self.variable, self.optimizer, keys, blocknums)
            self.model.train(batch)

    @rule(
        key=st.sampled_from(KEYS),
        blocks=st.integers(0, BLOCKS),
        frequency=st.sampled_from([None, 8]),
    )
    def upsert(self, key, blocks, frequency):
        values = np.arange(DIMENSION * BLOCKS) / 4
        self.variable.upsert(key, values, blocks, frequency)
        model = self.model
        entry = model.store(key, blocks)
        entry.values, entry.last_step = list(values[: blocks * DIMENSION]), model.step
        entry.earned_blocks, entry.warm = blocks, True
        if frequency:
            entry.acc = entry.speed = float(np.float32(frequency * model.correction()))
        if blocks == 0 and not model.policy:
            del model.entries[key]

    @rule(keys=st.lists(st.sampled_from(KEYS), max_size=5))
    def remove(self, keys):
        self.variable.remove(keys)
        self.model.entries = {k: entry for k, entry in self.model.entries.items() if k not in keys}

    @rule()
    def evict(self):
        self.variable.evict()
        self.model.evict(expired=True)

    @rule()
    def save(self):
        self.saved = self.variable.get_weights(), copy.deepcopy(self.model)
        self.saved_iterations = int(self.optimizer.iterations)

    @rule(shards=st.sampled_from([None, 1, 3]))
    def restore(self, shards):
        if shards:
            self.renew(shards, seed=99)
        self.variable.set_weights(self.saved[0])
        # Only an optimizer that is restored too carries on with the saved slots.
        self.optimizer.iterations.assign(self.saved_iterations)
        self.model = copy.deepcopy(self.saved[1])
        self.start_follower()

    @rule()
    def start_follower(self):
        partitioner = tf.compat.v1.fixed_size_partitioner(2)
        self.follower = tables.make(partitioner=partitioner, seed=7, **self.options)
        self.follower.set_weights(self.variable.get_weights())

    @rule()
    def follow(self):
        self.follower.apply_delta(self.variable.export_delta(self.follower.stats()["step"]))
        assert tables.snapshot(self.follower) == tables.snapshot(self.variable)

    def teardown(self):
        if hasattr(self, "follower"):
            self.follow()

    @invariant()
    def agrees(self):
        model, variable = self.model, self.variable
        widths = [model.width(key) for key in KEYS]
        assert variable.blocknums(KEYS).numpy().tolist() == widths
        np.testing.assert_allclose(
            variable.frequencies(KEYS), [model.frequency(k) for k in KEYS], 1e-5
        )
        stored = {key: len(entry.values) for key, entry in model.entries.items() if entry.values}
        assert {key: len(row) for key, row in tables.rows(variable).items()} == stored
        stats = variable.stats()
        assert np.sum(stats["keys_by_width"]) == len(model.entries)
        assert stats["value_bytes"] == 4 * sum(stored.values())

        widths = widths if model.policy else [BLOCKS] * len(KEYS)
        expected = np.zeros((len(KEYS), DIMENSION * BLOCKS))
        for row, key, blocks in zip(expected, KEYS, widths, strict=True):
            row[: blocks * DIMENSION] = model.read(key, blocks)
        actual = bhe.embedding_lookup(variable, KEYS, blocknums=None if model.policy else BLOCKS)
        np.testing.assert_allclose(actual, expected, atol=1e-5)


TestTableAgainstADict = TableMachine.TestCase
TestTableAgainstADict.settings = settings(max_examples=80, stateful_step_count=30)


@pytest.mark.parametrize("blocks", [127, 128])
def test_a_table_with_the_most_blocks_keeps_its_rows_across_folds(blocks):
    policy = bhe.FrequencyPolicy(min_blocks=blocks, update_every=2)
    variable, optimizer = tables.make(1, blocks, policy=policy), keras.optimizers.SGD(1.0)
    before = bhe.embedding_lookup(variable, [1, 2, 3])
    for _ in range(5):
        tables.train(variable, optimizer, [1, 2, 3])
    np.testing.assert_allclose(list(tables.rows(variable).values()), before - 5, atol=1e-5)
