"""No lookup hands a whole weight to an op that a GPU lacks, which would copy it to the host.

A build of TensorFlow with CUDA lists its GPU kernels even with no GPU, and `make test-release` runs
this file in one. Other builds go by the list below, which that run checks.
"""

import collections

import keras
import numpy as np
import pytest
import shipping
import tensorflow as tf
from tensorflow.python.framework import kernels
from tensorflow.python.framework.convert_to_constants import (
    _run_inline_graph_optimization,
    convert_variables_to_constants_v2,
)

import tensorflow_bhe as bhe

FLOATS = {"float16", "bfloat16", "float32", "float64"}
SMALL = {"int8", "uint8", "int16", "uint16", "uint32", "uint64"}
GATHERS = {"GatherV2": FLOATS | {"int32", "int64"}, "ResourceGather": FLOATS | SMALL | {"int64"}}
VIEWS = {"Identity", "Bitcast", "Reshape", "Squeeze", "ExpandDims"}
pytestmark = [pytest.mark.filterwarnings("ignore:with dtype"), pytest.mark.not_simulated]


def is_registered(op, types):
    return any(
        kernel.device_type in ("GPU", "DEFAULT")
        and all(
            types[each.name] in each.allowed_values.list.type
            for each in kernel.constraint
            if each.name in types
        )
        for kernel in kernels.get_registered_kernels_for_op(op).kernel
    )


def runs_on_gpu(node):
    types = {name: each.type for name, each in node.attr.items() if each.type}
    if tf.test.is_built_with_cuda():
        return is_registered(node.op, types)
    dtype = types.get("Tparams", types.get("dtype"))
    return node.op not in GATHERS or tf.as_dtype(dtype).name in GATHERS[node.op]


def copies_of(call):
    """Each op that would make TensorFlow copy a weight at every call."""
    graph = tf.function(call).get_concrete_function(tf.TensorSpec([None, 2], tf.int64))
    nodes = {node.name: node for node in _run_inline_graph_optimization(graph, False, True).node}

    def source(node):
        node = nodes[node.input[0].split(":")[0]]
        return source(node) if node.op in VIEWS else node

    found, uses = [], collections.defaultdict(set)
    for node in nodes.values():
        if not node.input or node.input[0].startswith("^"):
            continue
        if node.op in ("ReadVariableOp", "ResourceGather"):
            uses[source(node).name].add(node.op)
        elif source(node).op == "ReadVariableOp" and not runs_on_gpu(node):
            found.append(node.op)
    assert uses
    # Once a variable has been gathered from, reading it whole copies it.
    return found + [name for name, ops in uses.items() if len(ops) > 1]


@pytest.mark.parametrize("name", shipping.MAKERS)
def test_no_weight_is_copied_beside_a_gpu(name):
    layer = shipping.MAKERS[name](mask_value=shipping.MASK)
    layers = [bhe.freeze(layer, dtype) for dtype in (None, "float16", "int8")]
    for each in layers + [layer] * name.startswith("learned"):
        assert not copies_of(lambda ids, each=each: each(ids))


def test_nor_is_one_of_a_table_whose_keys_have_all_blocks():
    layer = bhe.freeze(shipping.dynamic(blocks=3), "int8")
    assert not copies_of(lambda ids: layer(ids, blocknums=3))


@pytest.mark.parametrize("name", ["levels", "grades", "values"])
@pytest.mark.parametrize("count", [2, 5])
def test_nor_is_one_when_all_rows_are_scored(name, count):
    layer = bhe.freeze(shipping.learned(name, numbered=True, input_dim=300))
    queries = tf.ones([count, 5])  # Two are scored on the codes, and five on decoded rows.
    assert not copies_of(lambda ids: layer.scores(queries))


@pytest.mark.parametrize("name", ["table by policy", "adaptive", "learned, grades"])
def test_the_variables_can_still_be_turned_into_constants(name):
    layer, ids = bhe.freeze(shipping.MAKERS[name](), "int8"), tf.constant(shipping.ids(50))
    graph = tf.function(lambda ids: layer(ids)).get_concrete_function(ids)
    np.testing.assert_allclose(
        convert_variables_to_constants_v2(graph)(ids)[0], layer(ids), 0, 1e-5
    )


def test_a_gather_from_the_tensor_would_be_found():
    weight = keras.Variable("zeros", (4, 2), "int8", trainable=False)
    assert copies_of(lambda ids: tf.gather(tf.convert_to_tensor(weight), ids)) == ["GatherV2"]
    assert copies_of(lambda ids: (tf.gather(weight.value, ids), tf.identity(weight.value)))


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="it lists no kernels for a GPU")
@pytest.mark.parametrize(("op", "attr"), [("GatherV2", "Tparams"), ("ResourceGather", "dtype")])
def test_the_list_is_that_of_the_registry(op, attr):
    names = FLOATS | SMALL | {"int32", "int64"}
    found = {x for x in names if is_registered(op, {attr: tf.as_dtype(x).as_datatype_enum})}
    assert found == GATHERS[op]
