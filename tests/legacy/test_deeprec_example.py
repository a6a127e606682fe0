import re

import pytest


@pytest.mark.slow
def test_the_script_learns_widens_and_resumes(python):
    code = "import sys, deeprec_style; sys.argv[1:] = '--epochs 1 --checkpoints saved'.split()\n"
    first, second = (python(code + "deeprec_style.main()") for _ in range(2))
    pattern = r"step (\d+): test AUC (\S+); movies with 1 to 4 blocks: \[(.*)\]"
    (steps, _, _), (later, auc, widths) = (re.search(pattern, x).groups() for x in (first, second))
    assert int(later) == 2 * int(steps)
    assert float(auc) > 0.74
    assert min(map(int, widths.split())) > 100
