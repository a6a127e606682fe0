import hashed_lookup
import pytest


@pytest.mark.parametrize("kind", ["int64", "string"])
def test_the_stock_ops_compute_what_the_layer_does(kind):
    batches = hashed_lookup.draw_batches(64, kind)
    steps = hashed_lookup.contestants(batches, width=5, backward=True)
    assert len(steps) == 5
    hashed_lookup.check_agreement(steps, batches[1])
