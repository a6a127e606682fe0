import re
import sys

import demo
import pytest

HEADER = "user_id,item_id,rating\n"


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["demo.py", *map(str, arguments)])
    demo.main()


@pytest.mark.slow
def test_all_methods_learn_from_movielens(monkeypatch, capsys):
    run(monkeypatch)
    table = re.findall(r"(\w+).* (0\.\d{4}) +[\d.]+% +[\d,]+ +([\d.]+)x", capsys.readouterr().out)
    aucs = {name: float(auc) for name, auc, _ in table}
    assert len(aucs) == 5
    assert aucs["adaptive"] > 0.98 * aucs["full"] > aucs["hashing"] > 0.7
    assert min(float(ratio) for *_, ratio in table[1:]) >= 10


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b,c\n1,2,3\n", [], "no column 'user_id'"),
        ("a,b,c\n" + "1,2,5\n" * 100, ["--columns", "a", "b", "c", "--liked", 6], "c>=6"),
        (HEADER, ["--ratio", 0.5], "use 1 or more"),
    ],
)
def test_bad_input_is_explained(monkeypatch, capsys, tmp_path, text, options, message):
    (tmp_path / "ratings.csv").write_text(text)
    with pytest.raises(SystemExit):
        run(monkeypatch, tmp_path / "ratings.csv", *options)
    assert message in capsys.readouterr().err
