"""`validation_data`, `monitor` and `max_drop`, and the report."""

import re
import types

import keras
import numpy as np
import pytest

import tensorflow_bhe as bhe
from tensorflow_bhe._compress import job, search, survey

pytestmark = pytest.mark.cpu_only("the layers have their own tests")
IDS = np.arange(600)


@pytest.fixture
def model():
    """Its labels are its own outputs."""
    ids = keras.Input((), dtype="int64")
    rows = keras.layers.IntegerLookup(vocabulary=IDS, name="lookup")(ids)
    vectors = keras.layers.Embedding(601, 8, keras.initializers.RandomNormal(0, 1), name="t")(rows)
    wide = keras.layers.Dense(1024, name="wide")(vectors)
    model = keras.Model(ids, keras.ops.sum(wide, -1, keepdims=True))
    plain = keras.metrics.MeanMetricWrapper(lambda y, p: p, name="plain")
    model.compile("sgd", "mse", metrics=["mae", plain])
    return model


class Batches(keras.utils.PyDataset):
    def __init__(self, x, y):
        super().__init__()
        self.x, self.y = x, y

    def __len__(self):
        return 3

    def __getitem__(self, batch):
        return self.x[256 * batch :][:256], self.y[256 * batch :][:256]


def test_the_result_meets_the_drop_and_the_report_tells_all(model, capsys, monkeypatch):
    data, passes, run = Batches(IDS, model(IDS).numpy()), [], survey.Survey._run
    monkeypatch.setattr(survey.Survey, "_run", lambda *a: passes.append(a) or run(*a))
    small = bhe.compress(model, data=IDS, validation_data=data, monitor="mae", max_drop=0.3)
    error, size = np.abs(small(IDS) - data.y).mean(), small.get_layer("t").stats()["bytes"]
    assert error <= 0.3
    assert size < 601 * 8
    assert len(passes) == 1
    report = re.sub(" +", " ", capsys.readouterr().out)
    assert re.search(rf"\n\d {size:,} 1/\S+ \S+ \S+ chosen", report)
    assert float(re.search(r"mae was \S+ and is now (\S+)\.\n", report)[1]) == pytest.approx(
        error, 1e-3
    )
    assert re.search(r"error strays\nt 19,232 .*% .*%\n", report)
    assert 'The vocabulary of "lookup", of 601 IDs, is gone.' in report
    assert 'The weight "wide/kernel" is left as it is, with 32,768 bytes.' in report
    assert f"took {19_232 + 4800 + 36_864:,} bytes, and now take {size + 36_864:,}" in report


def test_a_drop_that_the_memory_cannot_meet_gives_the_best_that_was_reached(model):
    def fit(each):
        return -float(np.square(each(IDS) - model(IDS)).mean())

    with pytest.raises(ValueError, match=r"within memory = 500: at best fit went from -?0 to -\d"):
        bhe.compress(model, 500, monitor=fit, max_drop=1e-4, verbose=0)


def test_a_monitor_that_cannot_judge_is_refused_before_any_work(model, monkeypatch):
    monkeypatch.setattr(job.Job, "__init__", None)
    data = {"validation_data": [IDS, np.ones((600, 1))]}
    for options, message in (
        (data | {"monitor": "auc"}, "'auc' is not among.*'loss', 'mae'"),
        (data | {"monitor": "plain"}, "whether more or less is better"),
        ({"monitor": lambda _: np.nan}, "is nan for the original"),
        ({"monitor": lambda _: [1, 2]}, "must give one number"),
        ({"validation_data": IDS}, "validation_data does not fit the model"),
        ({"max_drop": 0.1}, "needs validation_data"),
        (data | {"max_drop": -1}, "max_drop = -1"),
        ({"validation_data": (IDS[:0], IDS[:0])}, "validation_data is empty"),
    ):
        with pytest.raises(ValueError, match=message):
            bhe.compress(model, "1/4", verbose=0, **options)
    with pytest.raises(TypeError, match="needs a memory"):
        bhe.compress(model)


def test_a_short_generator_is_held(model):
    small = bhe.compress(model, 10**5, (IDS[x::4] for x in range(4)), verbose=0)
    np.testing.assert_array_equal(small(IDS), model(IDS))


@pytest.mark.parametrize("power", [0.5, 1, 3])
@pytest.mark.parametrize("needed", [3000, 40_000, 200_000, 600_000, 10**6])
def test_the_search_gives_the_smallest_size_that_passed_in_few_trials(needed, power):
    sizes = []

    def at(size):
        sizes.append(size)
        return types.SimpleNamespace(model=size, bytes=size)

    report = types.SimpleNamespace(say=id, table=id)
    limits = {"full": 10**6, "ceiling": 10**6, "rounded": 250_000, "least": 100}
    monitor = types.SimpleNamespace(name="", of=lambda size: (needed / size) ** power, keep=max)
    monitor.drop_to = float
    found = search.smallest(types.SimpleNamespace(at=at, report=report, **limits), monitor, 1, None)
    assert found.bytes == min(size for size in sizes if size >= needed)
    assert found.bytes <= 2 * needed
    assert len(sizes) == len(set(sizes)) <= (4 if needed < 250_000 else 5)


@pytest.mark.parametrize("trained", [True, False])
def test_rows_that_the_data_misses_get_bits_only_if_they_were_trained(trained):
    table = keras.layers.Embedding(2000, 4)
    model, seen = keras.Sequential([keras.Input((), dtype="int64"), table]), np.arange(200)
    rows = np.arange(2000 if trained else 200)
    values = table.embeddings.numpy()
    values[rows] = np.random.default_rng(0).normal(size=(len(rows), 4))
    table.embeddings.assign(values)
    blind, told = (
        np.var(bhe.compress(model, "1/10", data, verbose=0)(rows) - values[rows])
        for data in (None, np.repeat(seen, 20))
    )
    assert told < (1.1 if trained else 0.3) * blind
