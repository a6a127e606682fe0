"""TensorFlow 1's tools for variables reach a table, or are refused."""

import numpy as np
import pytest
import tables
import tensorflow as tf

import tensorflow_bhe as bhe

pytestmark = pytest.mark.cpu_only("a session places ops by itself")
v1 = tf.compat.v1


@pytest.fixture
def session():
    with tf.Graph().as_default(), v1.Session() as made:
        yield made


def filled(session, **options):
    table = tables.make(2, 1, **options)
    session.run(table.upsert([7], [[1.0, 2.0]]))
    return table


@pytest.mark.parametrize("trainable", [True, False])
def test_a_graph_is_not_frozen_with_an_empty_table(session, trainable):
    table = filled(session, trainable=trainable)
    tf.identity(bhe.embedding_lookup(table, [7], blocknums=1), "vectors")
    tf.identity(v1.get_variable("dense", []), "other")
    session.run(v1.global_variables_initializer())
    freeze = v1.graph_util.convert_variables_to_constants
    freeze(session, session.graph_def, ["other"])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"table of items.*SavedModel"):
        freeze(session, session.graph_def, ["vectors"])


@pytest.mark.parametrize("read", [lambda x: x, tf.identity])
def test_assign_copies_a_table(session, read):
    filled(session)
    target = bhe.get_dynamic_dimension_embedding_variable("target", 2, 1)
    source, anchor = v1.trainable_variables()
    session.run(v1.global_variables_initializer())
    session.run(v1.assign(anchor, read(source)))
    assert session.run(target.export().values).tolist() == [[1, 2]]
    for value in 0.5 * source + 0.5 * anchor, np.zeros(1024), v1.placeholder(tf.float32):
        with pytest.raises(ValueError, match=r"target_embeddings.*upsert"):
            v1.assign(anchor, value)


def test_a_moving_average_is_refused(session):
    tables.make()
    v1.train.ExponentialMovingAverage(0.9).apply([v1.get_variable("dense", [])])
    with pytest.raises(ValueError, match=r"items_embeddings.*var_list"):
        v1.train.ExponentialMovingAverage(0.9, name="all").apply(v1.trainable_variables())


def test_an_initializer_that_runs_again_empties_the_table(session):
    size, initializer = filled(session).size(), v1.global_variables_initializer()
    for expected in 1, 0:
        session.run(initializer)
        assert session.run(size) == expected
