import re

import pytest


@pytest.mark.slow
def test_a_csv_with_gaps_becomes_a_small_export_that_has_learnt(python):
    pytest.importorskip("keras_rs")
    output = python(
        "import click_model\n"
        "click_model.generated_clicks(100_000).to_csv('clicks.csv', index=False)\n"
        "click_model.main('--csv clicks.csv --compressed 20KB --out export'.split())"
    )
    trained, small = re.findall(r"test AUC (\S+) in (\S+) bytes", output)
    assert float(small[0]) > 0.99 * float(trained[0]) > 0.68
    assert int(small[1].replace(",", "")) <= 20_000
    assert "city: 3 IDs" in output
    assert "Served from export" in output
