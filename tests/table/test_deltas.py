"""A copy that follows a table by deltas. test_table_model.py tries random histories."""

import functools
import struct
import threading
from pathlib import Path

import keras
import numpy as np
import pytest
import tables
import tensorflow as tf

import tensorflow_bhe as bhe

SAVED = Path(__file__).parents[1] / "saved"
POLICY = bhe.FrequencyPolicy(update_every=2)


@functools.cache
def optimizer_of(variable, rule):
    return rule(0.1)


def advance(variable, ids, steps=1, optimizer=keras.optimizers.Adagrad):
    for _ in range(steps):
        tables.train(
            variable, optimizer_of(variable, optimizer), ids, None if variable.policy else 2
        )


def pair(keys=1000, **options):
    live, copy = tables.make(**options), tables.make(**options)
    advance(live, np.arange(keys))
    copy.set_weights(live.get_weights())
    return live, copy


def follow(copy, live):
    delta = live.export_delta(copy.stats()["step"])
    assert copy.apply_delta(delta) == delta.step == live.stats()["step"]
    assert tables.snapshot(copy) == tables.snapshot(live)
    return delta.data.numpy()


def is_whole(data):
    return struct.unpack_from("<4sIQqq?", data)[-1]


@pytest.mark.parametrize(
    "policy", [None, POLICY, bhe.FrequencyPolicy(update_every=2, min_blocks=0)]
)
def test_a_delta_is_as_large_as_the_change_and_not_as_the_table(policy):
    sizes = []
    for keys in 100, 10_000:
        live, copy = pair(keys, policy=policy)
        advance(live, [3, 3, 10**12], steps=5)
        live.remove([7, 8])
        sizes.append(len(follow(copy, live)))
        assert 7 not in tables.rows(copy)
    assert sizes[1] < sizes[0] + 100


@pytest.mark.parametrize(
    "change",
    [
        lambda live: advance(live, [1], optimizer=keras.optimizers.Adam),
        lambda live: tables.train(live, keras.optimizers.Adagrad(), [1]),
        lambda live: advance(live, [1], steps=2 * 65),
        lambda live: live.remove(np.arange(70_000)),
        lambda live: (advance(live, [1]), live.set_weights(live.get_weights())),
    ],
    ids=["another rule", "a new optimizer", "many folds", "many removals", "a restore"],
)
def test_what_the_journal_cannot_tell_is_sent_whole(change):
    live, copy = pair(70_100, policy=POLICY)
    change(live)
    assert is_whole(follow(copy, live))
    advance(live, [2], optimizer=keras.optimizers.Adam)
    follow(copy, live)
    advance(live, [2], optimizer=keras.optimizers.Adam)
    assert not is_whole(follow(copy, live))


def reloaded(variable):
    """As tomorrow's process has it."""
    made = tables.make(policy=variable.policy)
    made.set_weights(variable.get_weights())
    return made


EDITS = {
    "none": lambda live: None,
    "a removal": lambda live: live.remove([7, 8]),
    # The digest, which sees only a key's first value, would miss this.
    "an upsert": lambda live: live.upsert([5], [[tables.rows(live)[5][0], 1, 2, 3, 4, 5]]),
}


@pytest.mark.parametrize("sent_before_saving", [False, True])
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("policy", [None, POLICY])
def test_a_delta_from_the_loaded_step_is_small_and_has_that_steps_edits(
    policy, edit, sent_before_saving
):
    live, copy = pair(10_000, policy=policy)
    advance(live, [5])
    follow(copy, live)
    EDITS[edit](live)
    if sent_before_saving:
        follow(copy, live)
    live = reloaded(live)
    assert len(follow(copy, live)) < len(tables.snapshot(live)) / 20
    live.remove([9])
    assert not is_whole(follow(copy, live))


def test_a_daily_job_sends_small_deltas(tmp_path):
    layer = bhe.layers.DynamicDimensionEmbedding(2, 3, policy=POLICY)
    model, path = keras.Sequential([keras.Input((), dtype="int64"), layer]), tmp_path / "day.keras"
    model.compile("adagrad", "mse")
    model.train_on_batch(np.arange(10_000), np.ones((10_000, 6)))
    model.save(path)
    copy = keras.saving.load_model(path).layers[0].variable
    for day in range(3):
        model = keras.saving.load_model(path)
        model.train_on_batch(np.array([day, -day]), np.ones((2, 6)))
        model.layers[0].variable.remove([100 + day])
        assert not is_whole(follow(copy, model.layers[0].variable))
        model.save(path)


def test_a_file_that_does_not_tell_of_its_edits_gives_a_whole_delta():
    variable = tables.make(1, 2, policy=POLICY)
    start = np.array((SAVED / "start_version_1.bin").read_bytes(), object)
    variable.set_weights([variable.get_weights()[0], start])
    assert is_whole(variable.export_delta(variable.stats()["step"]).data.numpy())


def test_a_delta_out_of_order_is_refused():
    live, copy = pair()
    advance(live, [1])
    first = live.export_delta(1)
    advance(live, [2])
    second = live.export_delta(first.step)
    live.remove([2])
    third = live.export_delta(second.step)
    live.upsert([2], np.ones((1, 6)))
    fourth = live.export_delta(second.step)
    for wrong, right, message in [
        (second, first, "from step 2 to 3.*is at step 1; apply one made with since=1"),
        (first, second, "from step 1 to 2.*is at step 2"),
        (second, fourth, "from step 2 to 3.*is at step 3"),
        (third, fourth, "has later edits of step 3"),
    ]:
        before = tables.snapshot(copy)
        with pytest.raises(ValueError, match=f"out of order.*{message}"):
            copy.apply_delta(wrong)
        assert tables.snapshot(copy) == before
        copy.apply_delta(right.data.numpy())
    assert tables.snapshot(copy) == tables.snapshot(live)


def test_a_trainer_that_went_back_starts_over_with_since_none():
    live, copy = pair()
    older = live.get_weights()
    advance(live, [1], steps=2)
    follow(copy, live)
    live.set_weights(older)
    with pytest.raises(ValueError, match=r"since = 3, but .* is at step 1; .* or None"):
        live.export_delta(3)
    advance(live, [2], steps=3)
    with pytest.raises(ValueError, match="is no copy"):
        copy.apply_delta(live.export_delta(3))
    copy.apply_delta(live.export_delta(None))
    assert tables.snapshot(copy) == tables.snapshot(live)


def test_wrong_bytes_and_strangers_are_refused():
    live, copy = pair(policy=POLICY)
    advance(live, [1])
    good, before = live.export_delta(1).data.numpy(), tables.snapshot(copy)
    for bad, message in [
        (good[:-1], "cut short"),
        (b"", "cut short"),
        (good[:20] + b"\xaa" + good[21:], "checksum"),
        (before, "not a table's delta"),
    ]:
        with pytest.raises(ValueError, match=message):
            copy.apply_delta(bad)
    with pytest.raises(ValueError, match=r"use apply_delta\(\)"):
        copy.set_weights([copy.get_weights()[0], np.array(good, object)])
    with pytest.raises(ValueError, match="since = -1"):
        live.export_delta(-1)
    assert tables.snapshot(copy) == before

    with pytest.raises(TypeError, match="since is a tensor of float32"):
        live.export_delta(tf.constant(0.7))

    advance(live, [1], optimizer=keras.optimizers.Adam)
    whole = live.export_delta(1).data.numpy()
    assert is_whole(whole)
    other_beta = tables.make(policy=bhe.FrequencyPolicy(beta=0.5))
    other_beta.set_weights(copy.get_weights())
    for stranger, message in [(pair(policy=POLICY, seed=2)[1], "no copy"), (other_beta, "beta")]:
        for delta in good, whole:
            with pytest.raises(ValueError, match=message):
                stranger.apply_delta(delta)


def test_lookups_see_a_delta_whole_or_not_at_all():
    ids = np.arange(20_000)
    live, copy = pair(len(ids), initializer="zeros")
    seen, stop = [], threading.Event()

    def serve():
        while not stop.is_set():
            seen.append(np.unique(bhe.embedding_lookup(copy, ids, blocknums=2)[:, :4]).tolist())

    server = threading.Thread(target=serve)
    server.start()
    try:
        while len({tuple(values) for values in seen}) < 20 and server.is_alive():
            advance(live, ids)
            follow(copy, live)
    finally:
        stop.set()
        server.join()
    assert len(seen) >= 20
    assert {len(values) for values in seen} == {1}


def test_an_export_takes_deltas_through_an_endpoint(tmp_path):
    layer = bhe.layers.DynamicDimensionEmbedding(2, 3, policy=POLICY)
    live, ids = layer.variable, np.arange(6)
    advance(live, ids)
    archive = keras.export.ExportArchive()
    archive.track(layer)
    archive.add_endpoint("serve", layer.__call__, [tf.TensorSpec([None], tf.int64)])
    archive.add_endpoint("update", live.apply_delta, [tf.TensorSpec([], tf.string)])
    archive.write_out(tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    advance(live, [1, 1, 2], steps=4)
    assert not np.allclose(served.serve(ids), layer(ids))
    delta = tf.function(live.export_delta)(tf.constant(1))
    assert served.update(delta.data) == 5
    np.testing.assert_array_equal(served.serve(ids), layer(ids))


def test_a_snapshot_of_version_3_keeps_its_edits():
    """At step 1, keys 1 and 2 were trained, then 2 was removed and 3 was upserted."""
    before, after = (tables.make(1, 2) for _ in range(2))
    for variable, name in (before, "unedited"), (after, "edited"):
        data = np.array((SAVED / f"{name}_version_3.bin").read_bytes(), object)
        variable.set_weights([variable.get_weights()[0], data])
    assert not is_whole(follow(before, after))
    assert list(tables.rows(before)) == [1, 3]


def test_released_deltas_and_parts_still_load():
    """Each of the three files ends with the same table."""
    start, delta, parts = (
        (SAVED / f"{name}_version_1.bin").read_bytes() for name in ("start", "delta", "parts")
    )
    by_delta, by_parts = tables.make(1, 2, policy=POLICY), tables.make(1, 2, policy=POLICY)
    for variable, data in (by_delta, start), (by_parts, parts):
        variable.set_weights([variable.get_weights()[0], np.array(data, object)])
    assert by_delta.apply_delta(delta) == 3
    for variable in by_delta, by_parts:
        keys, blocknums, values = variable.export()
        assert (keys.numpy().tolist(), blocknums.numpy().tolist()) == (
            [-4, 1, 2, 3, 7, 1152921504606846976],
            [1, 2, 1, 1, 1, 1],
        )
        np.testing.assert_allclose(
            values[values != 0],
            [-0.123739, -0.107035, -0.093851, -0.141326, -0.104431, -0.123878, -0.106648],
            atol=1e-6,
        )


def test_an_edit_of_the_copy_is_seen_whichever_value_it_changes():
    live, copy = pair()
    advance(live, [1])
    follow(copy, live)
    step, values = copy.stats()["step"], copy.export().values.numpy()[1:2]
    values[:, 1] += 1
    copy.upsert([1], values, 2)
    advance(live, [99])
    with pytest.raises(ValueError, match="is no copy"):
        copy.apply_delta(live.export_delta(step))
