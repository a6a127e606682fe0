import re

import pytest


@pytest.mark.slow
def test_both_models_keep_their_recall_and_serve(python):
    pytest.importorskip("keras_rs")
    output = python("import retrieval\nretrieval.main(['--epochs', '1'])")
    recalls = re.findall(r"Recall@100 was (\S+), and is now (\S+)\.", output)
    assert [float(after) > 0.9 * float(before) > 0.1 for before, after in recalls] == [True] * 2
    assert output.count("The export recommends") == 2
