"""Each registered op, with each input and attribute made wrong in turn: an error, never a crash."""

import contextlib

import numpy as np
import pytest
import shipping
import tables
import tensorflow as tf
import test_raw_ops
import test_table_raw_ops
from tensorflow.python.framework import op_def_registry

import tensorflow_bhe as bhe
from tensorflow_bhe._ops.native import ops

OPS = sorted(name for name in vars(ops) if name.startswith("Bhe"))
REFUSALS = (tf.errors.OpError, ValueError, TypeError, OverflowError)
SHAPES = [(), (0,), (1,), (3,), (0, 0), (2, 0), (1, 1), (2, 7), (1, 2, 2), (2**31, 0)]


def good_calls():
    """The arguments of a call that works, for each op."""
    table = tables.make()
    table.upsert([1], np.ones((1, 6)))
    budget = bhe.layers.AdaptiveEmbedding(2, 1000)._table.resource_handle
    sparse = bhe.layers.HashEmbedding(3, num_bins=8, sparse_updates=True)
    sparse.build()
    slots, handle = sparse._updates._table.resource_handle, table._table.resource_handle
    snapshot, rows = ops.bhe_table_save(handle), ops.bhe_budget_get_rows(budget, [1])
    receipts = ops.bhe_table_park_packed(slots, [7], [1], [1], np.ones((1, 3)))
    # An open snapshot holds off writers, so this is another table's.
    saving = ops.bhe_snapshot_open(tables.make()._table.resource_handle, saving=True)
    loading, loaded = (ops.bhe_snapshot_open(handle, saving=False) for _ in range(2))
    ops.bhe_snapshot_write(loaded, snapshot)

    pooled = {"combiner": "mean", "weights": [np.ones(4)], "row_splits": [[0, 1, 4]]}
    lookup = test_raw_ops.GOOD | pooled | {"features": [[0, 1, 0, 1]], "mask_key": [3]}
    expand = pooled | {"packed": np.ones((2, 3)), "spans": [1, 257, 2, -1], "mask_key": [-1]}
    frozen = bhe.freeze(table, target="native")
    codes = shipping.learned("grades", True)
    calls = {
        "StringKeys": {"ids": ["a"]},
        "JoinKeys": {"keys": [[1]], "origins": [5], "masks": [True], "mask_keys": [1]},
        "HashIds": {"keys": [1]},
        "BinaryCodeHash": {"hashes": [1], "length": 4, "t": 2},
        "Lookup": lookup,
        "LookupGrad": lookup | {"upstream": np.ones((2, 3))},
        "AnchoredLookup": lookup | {"slots": slots, "anchor": [0]},
        "Expand": expand | {"num_blocks": 2},
        "ExpandGrad": expand | {"num_blocks": 2, "upstream": np.ones((2, 6))},
        "Table": {"seed": 0, "initial": np.ones((256, 2)), "rates": [0.5, 2, 0, 0]}
        | {"block_dim": 1, "num_blocks": 2},
        "TableCommitRows": test_table_raw_ops.UPDATE
        | {"table": slots, "receipts": receipts, "matrix": np.ones((8, 3))},
        "TableRestore": {"table": handle, "chunks": snapshot},
        "TableApplyDelta": {"table": handle, "delta": table.export_delta(None).data},
        "BudgetStats": {"table": budget},
        "BudgetPack": {"table": budget},
        "BudgetResize": {"table": budget, "memory": 2000},
        "BudgetUpsert": {"table": budget, "keys": [1], "vectors": [[1, 2]], "counts": [[3]]},
        "TableKeysByRange": {"table": handle, "borders": [0, 5]},
        "BudgetTaughtKeys": {"table": budget},
        "BudgetKeys": {"table": budget},
        "FrozenLookup": pooled
        | {"keys": [1, 2, 3, 4], "features": [], "blocknums": [1], "mask_key": [3]}
        | {
            "sizes": [1, 3, 6, 3],
            "parts": frozen.weights,
            "names": [x.name for x in frozen.weights],
        }
        | {"kind": "table", "storage": "float32", "width": 6},
        "ScoreCodes": {
            "sizes": codes._reader.table.layout.numbers(),
            "queries": np.ones((2, 5), np.float32),
            "parts": codes.weights,
            "names": [x.name for x in codes.weights],
            "k": 3,
        },
        "BudgetGetRows": {"table": budget, "keys": [1]},
        "BudgetSetRows": {"table": budget, "keys": [1], "before": rows, "after": rows},
        "SnapshotOpen": {"table": handle, "saving": False},
        "SnapshotRead": {"stream": saving},
        "SnapshotWrite": {"stream": loading, "chunks": snapshot},
        "SnapshotCheck": {"stream": loaded},
        "SnapshotClose": {"stream": loaded, "restore": True},
    }
    for name, arguments in test_table_raw_ops.GOOD.items():
        calls["Table" + name.title().replace("_", "")] = {"table": handle, **arguments}
    return calls, [handle, budget, slots, saving, loading]


def wrong_tensors(good, handles):
    """Pairs of a tensor, and whether it is sure to be refused."""
    yield tf.constant(1j), True
    if good.dtype == tf.resource:
        variable = tf.Variable(1.0)
        yield variable.handle, True
        yield tf.stack([good, good]), True
        yield tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="none"), True
        yield from ((handle, False) for handle in handles)
        return
    for shape in SHAPES:
        yield tf.zeros(shape, good.dtype), False
    if good.dtype.is_floating:
        values = [-1, np.inf, np.nan]
    elif good.dtype.is_integer:
        values = [-1, 200, good.dtype.min, good.dtype.max]
    else:
        values = [b"\xff" * 40] if good.dtype == tf.string else [False]
    for value in values:
        yield tf.fill(good.shape, tf.constant(value, good.dtype)), False


def as_tensors(definition, arguments):
    tensors = dict(arguments)
    for spec in definition.input_arg:
        if spec.type_list_attr:
            tensors[spec.name] = list(map(tf.convert_to_tensor, arguments[spec.name]))
            continue
        dtype, value = tf.as_dtype(spec.type or tf.float32), arguments[spec.name]
        with tf.device("CPU"):
            made = [
                tf.convert_to_tensor(x, dtype) for x in (value if spec.number_attr else [value])
            ]
        tensors[spec.name] = made if spec.number_attr else made[0]
    return tensors


def changes(definition, good, handles):
    for spec in definition.input_arg:
        if spec.type_list_attr:
            parts = good[spec.name]
            yield {spec.name: parts[1:]}, True
            for at, part in enumerate(parts):
                for tensor, refused in wrong_tensors(part, handles):
                    yield {spec.name: [*parts[:at], tensor, *parts[at + 1 :]]}, refused
            continue
        if not spec.number_attr:
            for tensor, refused in wrong_tensors(good[spec.name], handles):
                yield {spec.name: tensor}, refused
            continue
        (given,) = good[spec.name] or [tf.zeros([1], spec.type or tf.float32)]
        yield {spec.name: [given, given]}, True
        yield {spec.name: []}, False
        for tensor, refused in wrong_tensors(given, handles):
            yield {spec.name: [tensor]}, refused
    for attr in definition.attr:
        if attr.type == "int" and not attr.name.startswith("has_"):
            yield from (({attr.name: n}, False) for n in (-(2**63), -2, 0, 65, 2**32, 2**63 - 1))
        elif attr.type == "string" and attr.name not in ("container", "shared_name", "label"):
            # Only a hashed layer's kind has a scheme.
            yield {attr.name: "other"}, "kind" not in good or attr.name not in ("scheme", "fusion")


@pytest.mark.parametrize("name", OPS)
def test_each_op_is_documented(name):
    summary = getattr(ops, name).__doc__.splitlines()[0]
    assert summary.endswith(".")
    assert "TODO" not in summary


@pytest.mark.parametrize("name", OPS)
def test_wrong_ranks_dtypes_sizes_values_and_handles(name):
    op, definition = getattr(ops, name), op_def_registry.get(name)
    calls, handles = good_calls()
    good = as_tensors(definition, calls[name.removeprefix("Bhe")])
    tried = 0
    for change, refused in changes(definition, good, handles):
        tried += 1
        with pytest.raises(REFUSALS) if refused else contextlib.suppress(*REFUSALS):
            op(**good | change)
        # Tracing runs the shape function. TensorFlow 2.21 refuses some types by an assertion.
        with (
            contextlib.suppress(*REFUSALS, AssertionError),
            tf.__internal__.FuncGraph("shapes").as_default(),
        ):
            op(**good | change)
    assert tried >= 9
    for handle in handles[:3]:
        ops.bhe_table_restore(handle, ops.bhe_table_save(handle))
    op(**as_tensors(definition, good_calls()[0][name.removeprefix("Bhe")]))
