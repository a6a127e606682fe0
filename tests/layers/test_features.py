"""Named features: what they read, how they train, and what is refused."""

import keras
import named
import numpy as np
import pytest
import tensorflow as tf
from hashed_layers import with_unknown_sizes
from named import FEATURES, KINDS, WIDTH

import tensorflow_bhe as bhe

EACH_KIND = pytest.mark.parametrize("kind", KINDS)
COMBINERS = ["sum", "mean", "sqrtn", "max"]
BAGS = [[3, -1, 2**63 - 1], [], [-1], [3, 3, 9]]
WEIGHTS = [[0.5, 9.0, -2.0], [], [1.0], [1.0, 2.0, 4.0]]


def flat_values(nested):
    return np.concatenate([np.ravel(each) for each in tf.nest.flatten(nested)])


def assert_reads(outputs, plain, features, ids, weights=None):
    assert list(outputs) == list(ids)
    for name, output in outputs.items():
        expected = named.read(plain, features[name], name, ids[name], (weights or {}).get(name))
        actual = output.flat_values if isinstance(output, tf.RaggedTensor) else output
        np.testing.assert_allclose(np.ravel(actual), flat_values(expected), atol=1e-6, err_msg=name)


@EACH_KIND
def test_each_feature_has_its_own_type_rank_and_layout(kind):
    features = FEATURES | {each: bhe.Feature("item", each, -1) for each in COMBINERS}
    features |= {"sessions": bhe.Feature(combiner="sqrtn"), "tags": bhe.Feature()}
    ids = {"city": ["Oslo", ""], "user": [[-(2**63), 2**47], [-(2**47), 7]], "item": [7, 3, 0]}
    ids |= {"tags": [["a"], [], ["b", "a"]], "sessions": [[[1, 2], [3, 4]]], "peaks": [[-1, 3]]}
    ids |= dict.fromkeys(COMBINERS, BAGS)
    weights = dict.fromkeys(["sum", "sqrtn", "max"], WEIGHTS)
    types = {"city": tf.string, "tags": tf.string, "item": tf.uint8, "peaks": tf.int32}

    def tensors(lists, dtype):
        made = {name: tf.ragged.constant(x, types.get(name, dtype)) for name, x in lists.items()}
        made |= {name: made[name].to_sparse() for name in ("sqrtn", "max")}
        dense = made.keys() & {"user", "sessions", "peaks"}
        return made | {name: made[name].to_tensor() for name in dense}

    layer, plain = KINDS[kind](features=features), KINDS[kind]()
    inputs = tensors(ids, tf.int64), tensors(weights, tf.float32)
    outputs = layer(inputs[0], weights=inputs[1])
    assert_reads(outputs, plain, features, ids, weights)
    assert outputs["sessions"].shape == (1, 2, WIDTH)
    specs = [{name: with_unknown_sizes(x) for name, x in each.items()} for each in inputs]
    traced = tf.function(lambda x, w: layer(x, weights=w), specs)(*inputs)
    assert_reads({name: traced[name] for name in ids}, plain, features, ids, weights)
    for name in ("user", "max"):
        assert_reads(layer({name: inputs[0][name]}), plain, features, {name: ids[name]})


@EACH_KIND
def test_a_step_is_that_of_one_lookup_of_all_the_keys(kind):
    ids = {"item": [3, 3], "history": [[3, 5], [-1, 5]], "peaks": [[3, 5], [-1, 8]], "user": [3]}
    layer, plain = KINDS[kind](features=FEATURES), KINDS[kind]()
    shares = tf.constant([[1.0, 3.0], [5.0, 2.0]])

    def step(layer, read):
        with tf.GradientTape() as tape:
            loss = tf.add_n([tf.reduce_sum(tf.sin(x + 1)) for x in tf.nest.flatten(read())])
        weights = layer.trainable_variables
        (gradient,) = tape.gradient(loss, weights)
        if isinstance(gradient, tf.IndexedSlices) and layer is plain:
            gradient = tf.convert_to_tensor(gradient)  # Which sums the rows of its many calls.
        keras.optimizers.Adagrad(0.5).apply([gradient], weights)

    tensors = {name: tf.constant(each) for name, each in ids.items()}
    before = layer(tensors)["item"]
    step(layer, lambda: layer(tensors, weights={"history": shares}))
    weights = {"history": shares.numpy().tolist()}
    step(plain, lambda: [named.read(plain, FEATURES[k], k, ids[k], weights.get(k)) for k in ids])
    assert np.abs(layer(tensors)["item"] - before).max() > 0.1
    assert_reads(layer(tensors), plain, FEATURES, ids)


def test_weights_get_their_gradient():
    layer = KINDS["code"](features={"a": bhe.Feature(combiner="mean"), "b": bhe.Feature()})
    ids, weights = tf.constant([[1, 2]]), tf.Variable([[1.0, 3.0]])
    with tf.GradientTape(persistent=True) as tape:
        ours = layer({"a": ids, "b": ids}, weights={"a": weights})["a"]
        keys = np.array([[named.key(each, "a") for each in (1, 2)]])
        theirs = KINDS["code"](combiner="mean")(keys, weights=weights)
    np.testing.assert_allclose(*(tape.gradient(x, weights) for x in (ours, theirs)), atol=1e-6)


def test_spaces_follow_from_names_and_not_from_order():
    ids = {"user": tf.range(5), "item": [0, 1, 2, 3, 4]}
    first = KINDS["adaptive"](features=["user", "item"])(ids)
    second = KINDS["adaptive"](features=["hour", "item", "user"])(ids)
    assert all(np.array_equal(first[name], second[name]) for name in ids)
    assert np.all(first["user"] != first["item"])


def test_the_layer_gives_defaults_to_its_features():
    features = {"a": bhe.Feature(), "b": bhe.Feature("a", "max", "")}
    layer = KINDS["code"](features=features, combiner="sum", mask_value=0)
    assert dict(layer.features) == {"a": bhe.Feature("a", "sum", 0), "b": features["b"]}
    assert type(layer).from_config(layer.get_config()).features == layer.features


@EACH_KIND
@pytest.mark.parametrize("layout", ["dense", "ragged", "sparse"])
def test_max_is_also_a_combiner_of_the_layers(kind, layout):
    ids, weights = tf.ragged.constant(BAGS, tf.int64), tf.ragged.constant(WEIGHTS)
    if layout != "ragged":
        dense = layout == "dense"
        ids, weights = (x.to_tensor(-1) if dense else x.to_sparse() for x in (ids, weights))
    rows = KINDS[kind]()(np.array([3, 2**63 - 1, 9])).numpy()
    first = np.maximum(0.5 * rows[0], -2 * rows[1])
    last = np.max([rows[0], 2 * rows[0], 4 * rows[2]], 0)
    layer = KINDS[kind](combiner="max", mask_value=-1)
    for each in layer, bhe.freeze(layer, target="native"):
        expected = [first, 0 * first, 0 * first, last]
        np.testing.assert_allclose(each(ids, weights=weights), expected, atol=1e-6)


def test_empty_bags_of_a_sequence_are_masked(tmp_path):
    features = {
        "visits": bhe.Feature(combiner="sum", mask_value=0),
        "id": bhe.Feature(mask_value=0),
    }
    layer = KINDS["code"](features=features)
    shapes = {"visits": (None, 2), "id": ()}
    inputs = {name: keras.Input(x, dtype="int64", name=name) for name, x in shapes.items()}
    vectors = layer(inputs)
    outputs = [keras.layers.GlobalAveragePooling1D()(vectors["visits"]), vectors["id"]]
    keras.Model(inputs, outputs).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    visits = tf.constant([[[5, 0], [0, 0], [0, 6]]], tf.int64)
    both = layer({"visits": tf.constant([[5, 6]])})["visits"]
    mean, _ = model({"visits": visits, "id": tf.constant([0], tf.int64)})
    np.testing.assert_allclose(mean, both / 2, atol=1e-6)

    sparse = tf.sparse.from_dense(visits)
    for ids in (visits, sparse, tf.ragged.constant([[[5], [], [0, 6]]])):
        masks = layer.compute_mask({"visits": ids, "id": tf.constant([0])})
        assert masks["visits"].numpy().tolist() == [[True, False, True]]
        assert masks["id"] is None  # It would drop the example from the loss.
    assert layer.compute_mask({"id": tf.constant([[0, 1]])})["id"].numpy().tolist() == [[0, 1]]


def test_methods_take_a_feature():
    table = bhe.layers.DynamicDimensionEmbedding(2, 2, policy=None, features=FEATURES).variable
    table.upsert([7, -5, 2**62], np.arange(12.0).reshape(3, 4), [1, 2, 2], feature="history")
    table.upsert([7], np.ones((1, 4)), feature="user")
    table.upsert(["Oslo"], np.ones((1, 4)), feature="city")
    table.remove([-5], feature="user")
    assert table.blocknums([7, -5, 0], "item").numpy().tolist() == [1, 2, 0]
    stats = table.stats()["features"]
    assert [int(stats[name]["keys"]) for name in FEATURES] == [1, 3, 3, 3, 1]
    assert stats["item"]["keys_by_width"].numpy().tolist() == [0, 1, 2]
    assert (table.size(), table.size("item")) == (5, 3)

    keys, blocknums, values = table.export("item")
    assert {-5, 7} < set(keys.numpy())
    other = bhe.layers.DynamicDimensionEmbedding(2, 2, policy=None, features=["a", "item"])
    other.variable.upsert(keys, values, blocknums, feature="item")
    ids = {"item": tf.constant([7, 2**62]), "a": tf.constant([7])}
    read = other(ids, blocknums={"item": tf.constant([1, 2]), "a": tf.constant(0)})
    assert read["item"].numpy().tolist() == [[0, 1, 0, 0], [8, 9, 10, 11]]
    assert not np.any(read["a"])
    assert other(ids, blocknums=1)["item"].numpy().tolist() == [[0, 1, 0, 0], [8, 9, 0, 0]]
    with pytest.raises(ValueError, match="blocknums lacks 'a'"):
        other(ids, blocknums={"item": 1})
    with pytest.raises(ValueError, match="pass feature=, one of"):
        table.remove([7])
    with pytest.raises(ValueError, match="has no features"):
        KINDS["dynamic"]().variable.remove([7], feature="user")
    with pytest.raises(ValueError, match="call it with a dict"):
        bhe.embedding_lookup_sparse(table, tf.ragged.constant([[1]]), None, blocknums=1)


@pytest.mark.parametrize("kind", ["adaptive", "dynamic"])
def test_stats_go_by_feature(kind):
    model, ids = named.trained(kind, 0), named.batch(200)
    history = model.fit(ids, named.labels(ids), 200, callbacks=[bhe.callbacks.EmbeddingStats()])
    found = [history.history[f"ids/features/{name}/keys"] for name in ("user", "peaks", "city")]
    assert found == [[20], [20], [2]]


@pytest.mark.parametrize("kind", ["adaptive", "dynamic"])
def test_keys_of_overlapping_spaces_are_told_apart_or_refused(kind):
    origins = sorted((named.key(0, f"c{k}"), f"c{k}") for k in range(2000))
    at = np.argmin(np.diff([origin for origin, _ in origins]))
    first, second = origins[at][1], origins[at + 1][1]
    with pytest.warns(UserWarning, match="happen to overlap"):
        layer = KINDS[kind](features=[first, second, "user"])
    table = getattr(layer, "variable", layer)
    table.upsert([-9, 2**31], np.ones((2, WIDTH)), feature=first)
    assert [each["keys"] for each in table.stats()["features"].values()] == [2, 0, 0]
    if kind == "dynamic":
        assert table.export(first).keys.numpy().tolist() == [-9, 2**31]

    table.upsert([f"id {k}" for k in range(9)], np.ones((9, WIDTH)), feature=first)
    assert list(table.stats()["features"]) == ["user"]
    asks = [lambda: table.stats()["features"][second]]
    if kind == "dynamic":
        asks += lambda: table.export(second), lambda: table.size(first)
        assert table.export("user").keys.shape == (0,)
        with pytest.raises(tf.errors.InvalidArgumentError, match="overlaps that of another"):
            tf.function(table.size, autograph=False)(first)
    for ask in asks:
        with pytest.raises(ValueError, match="overlaps that of another"):
            ask()


@pytest.mark.parametrize(
    ("ids", "weights", "error", "message"),
    [
        (
            {"usr": [1]},
            None,
            ValueError,
            r"no feature 'usr'; its features are 'user', .*Is it 'user'",
        ),
        ({}, None, ValueError, "empty dict"),
        ([1], None, TypeError, "pass a dict"),
        ({"city": [1]}, None, TypeError, "feature 'city': mask_value = '' can never match"),
        ({"user": [1.5]}, None, TypeError, "feature 'user': IDs must be integers"),
        ({"history": [1]}, None, ValueError, "feature 'history': .* needs the axes"),
        ({"user": [1]}, {"user": [1.0]}, ValueError, "feature 'user': weights need a combiner"),
        ({"user": [1]}, {"history": [1.0]}, ValueError, "weights has 'history'"),
        ({"history": [[1]]}, [[1.0]], TypeError, "use a dict by feature"),
        ({"history": [[1, 2]]}, {"history": [[1.0], [1]]}, tf.errors.OpError, "shape of the IDs"),
    ],
)
def test_a_wrong_call_is_explained(ids, weights, error, message):
    def tensors(given):
        if isinstance(given, dict):
            return {name: tf.constant(each) for name, each in given.items()}
        return None if given is None else tf.constant(given)

    with pytest.raises(error, match=message):
        KINDS["adaptive"](features=FEATURES)(tensors(ids), weights=tensors(weights))


@EACH_KIND
def test_a_dict_needs_features(kind):
    for ids in (tf.range(2), keras.Input((), dtype="int64")):
        with pytest.raises(TypeError, match=r"make it with features=\['user'\]"):
            KINDS[kind]()({"user": ids})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: KINDS["code"](features="user"), "use a list of names"),
        (lambda: KINDS["code"](features=[]), "features is empty"),
        (lambda: KINDS["code"](features=["a", "a"]), "'a' twice"),
        (lambda: KINDS["code"](features=[3]), "use a string"),
        (lambda: KINDS["code"](features={"a": "mean"}), r"use a bhe.Feature"),
        (lambda: KINDS["code"](features=map(str, range(10**12))), "more than 4,096"),
        (lambda: KINDS["code"](features=["a"], num_features=1), "drop one"),
        (lambda: KINDS["code"](features=["a"], hashing=False), "through the hash"),
        (lambda: bhe.layers.QREmbedding(2, input_dim=4, num_remainders=2, features=["a"]), "hash"),
        (lambda: bhe.Feature(combiner="min"), "'min' is unknown"),
        (lambda: bhe.Feature(mask_value=0.5), "0.5 is a float"),
        (lambda: bhe.Feature(space=""), "space is empty"),
    ],
)
def test_wrong_features_are_explained(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
