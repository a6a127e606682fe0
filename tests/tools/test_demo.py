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
    printed = capsys.readouterr().out
    before, after = re.search(r"AUC was (\S+), and is now (\S+)\.\n", printed).groups()
    assert float(after) > 0.99 * float(before) > 0.74
    here, served = re.findall(r"gives (\[.*\])", printed)
    assert here == served
    table = re.findall(r"(\w+).* (0\.\d{4}) +[\d.]+% +[\d,]+ +([\d.]+)x", printed)
    aucs = {name: float(auc) for name, auc, _ in table}
    assert len(aucs) == 6
    assert min(aucs["adaptive"], aucs["learned"]) > 0.98 * aucs["full"] > aucs["hashing"] > 0.7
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
