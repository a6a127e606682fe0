"""Whatever a user does, in any order, a model of our layers agrees with its dense twin."""

import copy
import pickle
import random

import keras
import numpy as np
import pytest
import tensorflow as tf
import twins

import tensorflow_bhe as bhe

pytestmark = [
    pytest.mark.not_simulated,
    pytest.mark.filterwarnings("ignore:Skipping variable loading"),
]

RULES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.8}),
    ("Adagrad", {}),
    ("Adam", {"epsilon": 1e-3}),
    ("Adam", {"epsilon": 1e-3, "amsgrad": True, "clipnorm": 0.5}),
    ("AdamW", {"epsilon": 1e-3, "weight_decay": 0.1}),
    ("RMSprop", {"epsilon": 1e-3}),
]


class Side:
    """One of the two models, with the optimizers and the files that its user has kept."""

    def __init__(self, model, folder):
        self.model, self.folder = model, folder
        self.optimizers, self.files = [], []
        self.eager = True
        folder.mkdir()

    def compile(self, optimizer):
        """An optimizer that has not met a weight cannot train it, so a new one steps in."""
        known = {id(x) for x in optimizer._trainable_variables}
        if optimizer.built and not all(id(x) in known for x in self.model.trainable_variables):
            optimizer = type(optimizer).from_config(optimizer.get_config())
        self.model.compile(optimizer, "mse", run_eagerly=self.eager)
        if not optimizer.built:
            optimizer.build(self.model.trainable_variables)

    def is_whole(self):
        """Otherwise Keras cannot load the optimizer of the twin, which has slots to spare."""
        return len(self.model.optimizer._trainable_variables) == len(self.model.trainable_variables)

    def replace_model(self, model, whole=True):
        self.model, self.optimizers, optimizer = model, [], model.optimizer
        self.compile(optimizer if whole else type(optimizer).from_config(optimizer.get_config()))

    def new_optimizer(self, draw):
        if draw.random() < 0.5:
            self.optimizers.append(self.model.optimizer)
        name, options = draw.choice(RULES)
        steps = draw.choice([None, None, 2, 3])
        self.compile(
            getattr(keras.optimizers, name)(0.05, **options, gradient_accumulation_steps=steps)
        )

    def earlier_optimizer(self, draw):
        self.optimizers.append(self.model.optimizer)
        self.compile(self.optimizers.pop(draw.randrange(len(self.optimizers))))

    def recompile(self, draw):
        self.eager = draw.random() < 0.7
        self.compile(self.model.optimizer)

    def freeze_or_unfreeze(self, draw):
        table = draw.choice(twins.tables_of(self.model))
        table.trainable = not table.trainable
        self.compile(self.model.optimizer)

    def train(self, draw):
        for _ in range(draw.randint(1, 3)):
            ids, targets = (
                twins.IDS[draw.choices(range(6), k=3)],
                np.array([draw.gauss(0, 1) for _ in range(3)]),
            )
            if isinstance(twins.tables_of(self.model)[0], twins.DenseTable):
                twins.train_lazily(self.model, ids, targets)
            else:
                self.model.train_on_batch(ids, targets)

    def inspect_gradients(self, draw):
        weights = self.model.trainable_variables
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(self.model(twins.IDS[draw.choices(range(6), k=3)]) ** 2)
        read = map(bhe.read_gradient, tape.gradient(loss, weights), weights)
        return sorted(float(tf.norm(getattr(each, "values", each))) for each in read)

    def clone(self, draw):
        optimizer = self.model.optimizer
        if draw.random() < 0.5:
            self.replace_model(copy.deepcopy(self.model), self.is_whole())
            return
        made = keras.models.clone_model(self.model)
        made.set_weights(self.model.get_weights())
        made.compile(type(optimizer).from_config(optimizer.get_config()))
        self.replace_model(made)

    def save(self, draw):
        route = draw.choice(["keras", "pickle", "weights.h5", "checkpoint", "tree", "get_weights"])
        model, saved = self.model, str(self.folder / f"{len(self.files)}.{route}")
        if route == "keras":
            model.save(saved)
        elif route == "pickle":
            saved = pickle.dumps(model)
        elif route == "weights.h5":
            model.save_weights(saved)
        elif route == "checkpoint":
            tf.train.Checkpoint(model).write(saved)
        elif route == "tree":
            saved = model.get_state_tree("numpy_array")
        else:
            saved = model.get_weights()
        trainable = [table.trainable for table in twins.tables_of(model)]
        self.files.append((route, saved, model, model.optimizer, trainable, self.is_whole()))

    def load(self, draw):
        if not self.files:
            return
        route, saved, model, optimizer, trainable, whole = draw.choice(self.files)
        if route in ("keras", "pickle"):
            self.replace_model(
                (pickle.loads if route == "pickle" else keras.saving.load_model)(saved), whole
            )
            return
        for table, flag in zip(twins.tables_of(self.model), trainable, strict=True):
            table.trainable = flag
        if route == "get_weights":
            self.compile(self.model.optimizer)
            self.model.set_weights(saved)
            return
        # Into the optimizer that was saved, as in a rollback, or into a new one like it.
        if model is self.model and (draw.random() < 0.5 or not whole):
            self.compile(optimizer)
        elif whole:
            self.compile(type(optimizer).from_config(optimizer.get_config()))
        else:
            self.compile(self.model.optimizer)
            return
        if route == "weights.h5":
            self.model.load_weights(saved)
        elif route == "checkpoint":
            tf.train.Checkpoint(self.model).read(saved).expect_partial()
        else:
            self.model.set_state_tree({k: v for k, v in saved.items() if k != "metrics_variables"})


ACTIONS = {
    "train": 8,
    "new_optimizer": 2,
    "earlier_optimizer": 2,
    "recompile": 0.5,
    "freeze_or_unfreeze": 1,
    "inspect_gradients": 1,
    "clone": 0.5,
    "save": 3,
    "load": 3,
}


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 6)) for seed in range(60)]
)
def test_a_random_sequence(seed, tmp_path):
    draw = random.Random(seed)
    kinds = draw.choices(list(twins.LAYERS), k=draw.randint(1, 3))
    ours, twin = map(Side, twins.make(kinds), (tmp_path / "ours", tmp_path / "twin"))
    twin.compile(keras.optimizers.SGD(0.1))
    actions = ["new_optimizer", *draw.choices(list(ACTIONS), list(ACTIONS.values()), k=40)]
    for number, action in enumerate(actions):
        note = f"{kinds} after {actions[: number + 1]}"
        before = [table(twins.IDS) for table in twins.tables_of(ours.model)]
        try:
            results = [
                getattr(side, action)(random.Random(f"{seed} {number}")) for side in (twin, ours)
            ]
        except tf.errors.InvalidArgumentError as error:
            if "apply the restored optimizer first" not in error.message:
                raise
            np.testing.assert_array_equal(
                [x(twins.IDS) for x in twins.tables_of(ours.model)], before
            )
            return
        np.testing.assert_allclose(results[1] or [], results[0] or [], 5e-3, 5e-4, err_msg=note)
        twins.assert_agree(ours.model, twin.model, note)
