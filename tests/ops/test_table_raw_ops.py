"""The table's ops, with none of the Python checks in front."""

import numpy as np
import pytest
import tables
import tensorflow as tf

from tensorflow_bhe._ops.native import core, ops

BATCH = {
    "keys": np.arange(2),
    "weights": [],
    "row_splits": [],
    "mask_key": [],
    "blocknums": [np.int64(1)],
}
UPDATE = {
    "receipts": np.zeros(core.RECEIPT_SIZE, "f"),
    "settings": [0.1],
    "setting_names": ["learning_rate"],
    "rule": "sgd",
    "extra_gradient": [],
}
PACKED = {"distinct": [1], "blocks": [2], "counts": [1]}
TAKEN = {name: value for name, value in UPDATE.items() if name != "receipts"} | {
    "keys": [1],
    "blocks": [2],
    "counts": [1],
    "values": np.ones((2, 2)),
    "is_step": True,
}
GOOD = {
    "lookup": {**BATCH, "anchor": [0.0], "width": 6},
    "park": {**BATCH, "upstream": np.ones((2, 6), "f")},
    "gather": {"keys": [1], "mask_key": [], "blocknums": [1], "anchor": [0.0], "block_dim": 2},
    "park_packed": {**PACKED, "upstream": np.ones((2, 2))},
    "adopt": {**PACKED, "packed": np.ones((2, 2)), "anchor": [0.0]},
    "take": {"receipts": UPDATE["receipts"]},
    "accumulate": {name: value for name, value in UPDATE.items() if name != "extra_gradient"}
    | {"version_1_receipts": UPDATE["receipts"]},
    "gradient_bytes": {},
    "step": {},
    "preview_taken": TAKEN,
    "commit_taken": {**TAKEN, "constrained": []},
    "pack": {"granted": True},
    "export_delta": {"since": 0},
    "preview": UPDATE,
    "commit": {**UPDATE, "constrained": []},
    "upsert": {"keys": [1], "values": np.ones((1, 6), "f"), "blocknums": 1, "frequencies": []},
    "remove": {"keys": [1]},
    "describe": {"keys": [1]},
    "evict": {},
    "export": {},
    "stats": {},
    "save": {},
}


def call(name, table, **change):
    return getattr(ops, f"bhe_table_{name}")(table, **{**GOOD[name], **change})


@pytest.mark.parametrize("name", GOOD)
def test_wrong_handles(name):
    handle, other = tables.make()._table.resource_handle, tf.Variable(1.0)
    call(name, handle)
    for wrong in (
        other.handle,
        tf.stack([handle, handle]),
        ops.bhe_snapshot_open(handle, saving=False),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError):
            call(name, wrong)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("lookup", {"width": 2}, "the table's is 6"),
        ("lookup", {"combiner": "sum", "row_splits": [np.array([0, 3])]}, "from 0 to 2"),
        ("park", {"blocknums": []}, "pass the blocks"),
        ("park", {"blocknums": [np.array([1, 9])]}, "= 9"),
        ("park", {"upstream": np.ones((2, 5), "f")}, "upstream has shape"),
        ("gather", {"block_dim": 3}, "the table's is 2"),
        ("gather", {"blocknums": [4]}, "= 4"),
        ("park_packed", {"blocks": [4]}, "= 4"),
        ("park_packed", {"blocks": [1, 1]}, "blocks has shape"),
        ("park_packed", {"counts": []}, "counts has shape"),
        ("park_packed", {"upstream": np.ones((3, 2))}, "upstream has shape"),
        ("preview", {"receipts": [0.0]}, "receipts has shape"),
        ("preview", {"settings": [0.1, 0.2]}, "settings has shape"),
        ("commit", {"receipts": np.ones(core.RECEIPT_SIZE, "f")}, "no longer holds"),
        ("commit", {"rule": "lion"}, "is unknown"),
        ("commit", {"setting_names": ["speed"]}, "is unknown"),
        ("commit", {"constrained": [np.ones((1, 6), "f")]}, "constraint's result has shape"),
        ("accumulate", {"setting_names": ["accumulation_steps"]}, "accumulation_steps = 0.1"),
        ("accumulate", {"version_1_receipts": [0.0]}, "receipts has shape"),
        ("adopt", {"anchor": [1.0]}, "anchor"),
        ("take", {"receipts": [0.0]}, "receipts has shape"),
        ("commit_taken", {"blocks": [4]}, "= 4"),
        ("commit_taken", {"blocks": [-1]}, "= -1"),
        ("commit_taken", {"counts": []}, "counts has shape"),
        ("commit_taken", {"counts": [-1]}, "counts"),
        ("commit_taken", {"values": np.ones((1, 2))}, "has shape"),
        ("preview_taken", {"is_step": []}, "is_step has shape"),
        ("pack", {"granted": []}, "granted has shape"),
        ("export_delta", {"since": []}, "since has shape"),
        ("export_delta", {"since": -2}, "since = -2"),
        ("upsert", {"frequencies": [[1.0, 2.0]]}, "frequencies has shape"),
    ],
)
def test_bad_inputs(name, change, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        call(name, tables.make()._table.resource_handle, **change)


def test_only_the_blocks_that_distinct_keys_read_are_packed():
    variable = tables.make()
    variable.upsert([7, 9], np.arange(12).reshape(2, 6))
    inputs = {"keys": [7, 9, 7, 0], "mask_key": [0], "blocknums": [[1, 1, 2, 3]]}
    packed, spans, *distinct = call("gather", variable._table.resource_handle, **inputs)
    assert sorted(packed.numpy().tolist()) == [[0, 1], [2, 3], [6, 7]]
    assert sorted(np.transpose(distinct).tolist()) == [[7, 2, 2], [9, 1, 1]]
    output = ops.bhe_expand(packed, spans, [], [], [core.MASKED_SPAN], num_blocks=2)
    assert output.numpy().tolist() == [[0, 1, 0, 0], [6, 7, 0, 0], [0, 1, 2, 3], [0, 0, 0, 0]]


def test_spans_past_the_end_read_nothing():
    inputs = (np.ones((2, 1), "f"), [1 << 8 | 3, 2 << 8 | 1, -(2**63), 2**63 - 1], [], [], [])
    output = ops.bhe_expand(*inputs, num_blocks=2)
    assert output.numpy().tolist() == [[1, 0], [0, 0], [0, 0], [0, 0]]
    assert ops.bhe_expand_grad(*inputs, np.ones((4, 2)), num_blocks=2).numpy().tolist() == [
        [0],
        [1],
    ]
    with pytest.raises(tf.errors.InvalidArgumentError, match="num_blocks = 129"):
        ops.bhe_expand(*inputs, num_blocks=129)


def test_a_pool_of_the_wrong_shape():
    with pytest.raises(tf.errors.InvalidArgumentError, match="initial has shape"):
        ops.bhe_table(0, np.ones((256, 1), "f"), [0.5, 2, 0, 0], block_dim=2, num_blocks=2)


def test_a_dropped_stream_lets_writers_go_on():
    variable = tables.make()
    stream = ops.bhe_snapshot_open(variable._table.resource_handle, saving=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="not open for loading"):
        ops.bhe_snapshot_write(stream, b"")
    del stream
    variable.upsert([1], np.ones((1, 6)))
    assert variable.size() == 1
