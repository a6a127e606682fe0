import gzip
import re
import sys

import demo
import numpy as np
import pytest
import ratings

HEADER = "user_id,item_id,rating\n"


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["demo.py", *map(str, arguments)])
    demo.main()


@pytest.mark.slow
def test_all_methods_learn_from_movielens(monkeypatch, capsys):
    run(monkeypatch)
    table = re.findall(r"(0\.\d{3}) +([\d,]+) +[\d.]+x", capsys.readouterr().out)
    aucs, sizes = zip(*((float(a), int(s.replace(",", ""))) for a, s in table), strict=True)
    assert min(aucs) > 0.7
    assert sizes[1] == sizes[2] <= sizes[0] / 10
    assert sizes[3] < sizes[0] / 2


def test_unseen_ids_share_a_row_and_users_never_meet_items():
    ids = np.array([["a", "a"], ["b", "a"], ["c", "b"]])
    assert demo.number_seen_ids(ids, np.array([0, 1])).tolist() == [[1, 3], [2, 3], [0, 0]]


def test_ids_are_read_as_text(tmp_path):
    path = tmp_path / "it's.csv.gz"
    path.write_bytes(gzip.compress(b"Stars;User;Item\r\n4.5; 007;7\r\n;;\r\n1;7;07\r\n"))
    read = ratings.read_csv(str(path), ["user", "item", "stars"])
    assert read.ids.tolist() == [["007", "7"], ["7", "07"]]
    assert read.values.tolist() == [4.5, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2,3\n", "name yours with --columns"),
        (HEADER + "1,2,3\n1,2,NaN\n", "data row 2 is ['1', '2', 'NaN']"),
        (HEADER + ",2,3\n", "data row 1"),
        (HEADER, "has 0 ratings"),
        (HEADER + "1,2,5\n" * 100, "--liked 4 does not divide"),
        (None, "No files found"),
    ],
)
def test_bad_files_are_explained(monkeypatch, capsys, tmp_path, text, message):
    if text:
        (tmp_path / "ratings.csv").write_text(text)
    with pytest.raises(SystemExit):
        run(monkeypatch, tmp_path / "ratings.csv")
    assert message in capsys.readouterr().err
