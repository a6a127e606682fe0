"""The explicit commit, on tables that no layer holds and with no Keras optimizer."""

import numpy as np
import pytest
import tensorflow as tf

from tensorflow_bhe._table.budget_table import BudgetOptions, BudgetTable
from tensorflow_bhe._table.options import TableOptions
from tensorflow_bhe._table.table import Table
from tensorflow_bhe._table.update import SparseGradient, Update

ONES = np.ones((256, 2), np.float32)
TABLES = {
    "explicit": lambda: Table("t", TableOptions(2, 1, None, 1, *[None] * 5), 0, ONES),
    "budget": lambda: BudgetTable("t", BudgetOptions(2, 10_000, 1), 0, ONES),
}


def gradient(is_step=True):
    return SparseGradient([7, 8, 7], [1, 1, 1], [1.0] * 3, [[1.0, 2], [4, 4], [1, 0]], is_step)


def read(table):
    keys = tf.constant([7, 8, 9], tf.int64)
    return table.lookup(None, keys, None, blocknums=tf.constant(1, tf.int64)).numpy().tolist()


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize(
    ("update", "expected"),
    [
        (Update("sgd", {"learning_rate": 0.5}), [[0, 0], [-1, -1]]),
        (Update("sgd", {"clipvalue": 1}, schedule=lambda step: step + 2), [[-1, -1], [-1, -1]]),
        (Update("sgd", {"learning_rate": 1}, regularizer=tf.reduce_sum), [[-2, -2], [-4, -4]]),
        (Update("sgd", {"learning_rate": 1}, constraint=tf.abs), [[1, 1], [3, 3]]),
    ],
)
def test_a_commit_is_a_function_of_a_gradient_and_settings(kind, update, expected):
    table = TABLES[kind]()
    table.commit(gradient(is_step=False), update)
    assert (read(table), table.stats()["step"]) == ([[1, 1]] * 3, 0)
    table.commit(gradient(), update)
    assert (read(table), table.stats()["step"]) == ([*expected, [1, 1]], 1)
