"""`tensorflow-bhe compare`: reading the file, sizing the methods, and the whole command."""

import gzip
import re
from fractions import Fraction

import duckdb
import numpy as np
import pytest

import tensorflow_bhe as bhe
from tensorflow_bhe._tools import command, files
from tensorflow_bhe._tools.comparison import Comparison, Result, compare
from tensorflow_bhe._tools.examples import Examples, read_examples
from tensorflow_bhe._tools.files import InputError
from tensorflow_bhe._tools.methods import Space, all_methods
from tensorflow_bhe._tools.trial import Score, Split, _deploy, auc, make_model

pytestmark = pytest.mark.cpu_only("the layers have their own tests")

ROWS = [(f"u{k % 40}", f"{k * 7 % 31:03}", 1 + k % 40 % 5) for k in range(2000)]


def as_csv(rows=ROWS, header="user,item,stars", separator=",", end="\n"):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    return "".join(line.replace(",", separator) + end for line in lines)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *options):
        (tmp_path / "data.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        command.main(["compare", "data.csv", "--ids", "user,item", *options])

    return run


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("it's [1]*.csv", as_csv().encode()),
        ("a.csv.gz", gzip.compress(as_csv().encode())),
        ("a.tsv", as_csv(separator="\t").encode()),
        ("a.csv", as_csv(header="\ufeffUser, Item ,STARS", separator=";", end="\r\n").encode()),
        ("a.csv", f"Ratings\n\n{as_csv()},,\n".encode()),
        ("a.csv", f"Ratings,,\n,,\n{as_csv()}  \n".encode()),
        ("a.parquet", None),
        ("a.csv", as_csv().replace("\n", "\r\n", 700).encode()),
        ("a.tsv", re.sub(r"\w+", r'"\g<0>"', as_csv(separator="\t")).encode()),
        ("a.TSV.gz", gzip.compress(as_csv(separator="\t", end="\ta,b,c,d,e,f\n").encode())),
    ],
    ids=[
        *("odd name", "gzip", "tabs", "spreadsheet", "title", "padded title", "parquet"),
        *("mixed line ends", "quoted between tabs", "comma lists between tabs"),
    ],
)
def test_files_as_people_save_them(tmp_path, name, data):
    (tmp_path / name).write_bytes(data or as_csv().encode())
    if data is None:
        text = (tmp_path / name).rename(tmp_path / "text.csv")
        duckdb.read_csv(str(text)).write_parquet(str(tmp_path / name))
    read = read_examples(str(tmp_path / name), ["user", "item"], "stars>=4")
    assert read.ids.tolist() == [[k % 40, 40 + k % 31] for k in range(2000)]
    assert read.labels.tolist() == [row[2] >= 4 for row in ROWS]


def test_ids_are_text_and_labels_are_not(tmp_path):
    rows = [("7", "7", "1"), ("007", "7.0", "0.0"), ("7", "7", "1.0"), ("NA", "null", "0")] * 25
    (tmp_path / "a.csv").write_text(as_csv(rows, 'a,"b); DROP",y'))
    read = read_examples(str(tmp_path / "a.csv"), ["a", "b); DROP"], "y")
    assert read.ids[:4].tolist() == [[0, 3], [1, 4], [0, 3], [2, 5]]
    assert read.labels[:4].tolist() == [True, False, True, False]


def test_no_row_is_taken_for_a_quotation_a_comment_or_a_partition(tmp_path):
    rows = [[f"#{k}" if k % 9 == 8 else k, 2 + k % 2 * 8, "x"] for k in range(30000)]
    rows[10][2], rows[700][2], rows[-5][2] = "'Til Death", "Breakin'", '"a, ""b"""'
    (path := tmp_path / "date=2024-01-01/a.csv").parent.mkdir()
    path.write_text(as_csv(rows, "a,y,title"))
    assert read_examples(str(path), ["a"], "y").labels.tolist() == [False, True] * 15000


@pytest.fixture
def read(tmp_path):
    def read(text, ids=("user", "item"), label="stars>=4", name="a.csv", **options):
        (tmp_path / name).write_text(text)
        return read_examples(str(tmp_path / name), ids, label, **options)

    return read


def test_stray_quotes_lose_no_row_unseen(read):
    rows = [list(row) for row in ROWS]
    rows[10][1], rows[1010][1] = '"Heroes', 'Single 12"'
    assert len(read(as_csv(rows, separator="\t"), name="a.tsv").ids) == 2000
    assert len(read(as_csv(rows), quote="").ids) == 2000
    [note] = read(as_csv(rows)).notes
    assert "1,000 line ends, the first in data row 11" in note


def test_text_after_a_closing_quote_is_kept(read):
    items = '"Heroes" 1', '"Heroes" 2', '"Heroes"', "Heroes"
    examples = read(as_csv([("u", item, 1 + k % 2 * 4) for k, item in enumerate(items)] * 25))
    assert examples.ids[:4, 1].tolist() == [1, 2, 3, 3]


def test_a_quote_that_is_never_closed_is_refused(read):
    with pytest.raises(InputError, match="row 2001 opens a quote"):
        read(as_csv([*ROWS, ("u", "a", '"5'), *ROWS]))


def test_a_line_end_between_tabs_needs_the_quote_named(read):
    text = as_csv([*ROWS, ("u", '"two\nlines"', 5)], separator="\t")
    with pytest.raises(InputError, match=r"row 2001 ends before its stars.*--quote"):
        read(text, name="a.tsv")
    assert len(read(text, name="a.tsv", quote='"').ids) == 2001


def test_a_cell_too_many_is_seen_far_down_the_file(read):
    with pytest.raises(InputError, match="row 40001 has '3' beyond"):
        read(as_csv([*ROWS * 20, ("Smith, J", 2, 3)]))


def test_empty_cells_are_one_id_in_each_column(read):
    examples = read(as_csv([("", "", 1), ("a", "NaN", 5), ("a", "b", 1), ("a", " ", 5)] * 25))
    assert examples.ids[:4].tolist() == [[0, 2], [1, 2], [1, 3], [1, 2]]
    assert examples.notes == (
        "The empty cells of a column count as one ID: 25 in user, 75 in item.",
    )


def test_a_column_goes_before_a_bar_or_a_pattern_of_its_name(read):
    text = as_csv([(k, 0, k % 2) for k in range(100)], "a[0],a0,income>50K")
    examples = read(text, ["a[0]"], "income>50K")
    assert examples.ids.ravel().tolist() == list(range(100))
    assert examples.labels.tolist() == [False, True] * 50


def test_a_pattern_takes_the_columns_that_nothing_else_names(read):
    rows = [(k % 2, k % 3, k % 4, k % 5, k, 0) for k in range(100)]
    text = "Clicks\n" + as_csv(rows, "click,C1,C2,C3,clock,other")
    examples = read(text, ["c*", "C2"], "click", time="clock")
    assert examples.notes == ("The ID columns are C1, C3, C2.",)
    assert [len(set(column)) for column in examples.ids.T] == [3, 5, 4]


@pytest.mark.parametrize(
    "time",
    [
        lambda k: k * 7 - 100,
        lambda k: f"2024/{1 + k // 9}/{1 + k % 9}",
        lambda k: f"2024-01-31T{10 + k % 2 * 2}:{k // 60:02}:{k % 60:02}+0{k % 2 * 2}:00",
    ],
    ids=["numbers", "days", "time zones"],
)
def test_a_split_by_time_tests_on_the_last_rows(read, time):
    order = np.random.default_rng(0).permutation(100)
    examples = read(as_csv([(k, time(k), k % 2) for k in order], "id,at,y"), ["id"], "y", time="at")
    parts = [order[Split(examples, 0).part(k, False)[0].ravel()].tolist() for k in range(3)]
    assert [*map(sorted, parts)] == [[*range(80)], [*range(80, 90)], [*range(90, 100)]]
    assert parts[0] != sorted(parts[0])


BAR = ["--label", "stars>=4"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (as_csv(), ["--label", "click"], "no column 'click'; its header has 'user', 'item'"),
        (as_csv(), ["--label", "stars"], "has 5 values"),
        (as_csv(), ["--label", "stars>9"], "has one class, as stars runs from 1 to 5"),
        (as_csv([(1, 2, 3)] * 200), ["--label", "stars"], "has one class, '3'"),
        (as_csv([(1, 2, 3)] * 200 + [(1, 2, 5)]), BAR, "only 1 of 201 rows"),
        (as_csv([*ROWS, (1, 2, "four")]), BAR, "data row 2001 has stars = 'four'"),
        (as_csv([*ROWS, (1, 2)]), BAR, "data row 2001 ends before its stars"),
        (as_csv(), [*BAR, "--ids", "x*"], "no further column like 'x*'"),
        (as_csv(), [*BAR, "--sep", "tab"], "'user,item,stars'; if that is several names"),
        (as_csv(), [*BAR, "--sep", "comma"], "'comma' is not one ASCII character"),
        (as_csv([(1, "01/02/24", 5), *ROWS]), [*BAR, "--time", "item"], "item = '01/02/24'"),
        (as_csv([*ROWS, (1, "2024-01-31", 5)]), [*BAR, "--time", "item"], "row 2001 has item"),
        (as_csv([(1, 2, 1), (1, 2, 5)] * 50), [*BAR, "--time", "item"], "'2' in all rows"),
        (as_csv(), [*BAR, "--time", "stars"], "all have the same label"),
        (as_csv(header="user,item,User"), ["--ranking"], "more than one column 'user'"),
        ("", BAR, "is empty"),
        (as_csv([*ROWS, ("Smith, J", 2, 3)]), BAR, "row 2001 has '3' beyond the header's last"),
        (as_csv(ROWS[:99]), BAR, "has 99 data rows"),
        (as_csv([*ROWS, ("é", 1, 1)]).encode("latin-1"), BAR, "UTF-8"),
        (as_csv(), ["--label", "user"], "named twice"),
        (as_csv(), [*BAR, "--memory", "1GB"], "saves nothing"),
        (as_csv(), [*BAR, "--memory", "1,000"], "1,000 may be one number or two"),
        (as_csv(), [*BAR, "--memory", "1/2,600,1/0"], "'1/0' is not a budget"),
        (as_csv(), ["--label", "stars=>4"], "no known sign"),
        (as_csv([*ROWS, (1, 2, "NaN")]), ["--label", "stars"], "data row 2001 has no stars"),
        (as_csv(), [*BAR, "--memory", "2"], "no method fits"),
        (as_csv(), [*BAR, "--methods", "magic"], "'magic' is unknown"),
        (as_csv(), [*BAR, "--plot", "nowhere/a.png"], "cannot write nowhere/a.png"),
        (as_csv(), ["--ranking", "--ids", "user"], "needs a user's column and an item's"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 99 else "",
)
def test_bad_input_is_explained(run, capsys, text, options, message):
    with pytest.raises(SystemExit, match="2"):
        run(text, *options)
    assert message in capsys.readouterr().err


def test_a_missing_extra_is_named(run, capsys, monkeypatch):
    monkeypatch.setattr(files, "find_spec", lambda name: None if name == "duckdb" else name)
    with pytest.raises(SystemExit):
        run(as_csv(), *BAR)
    assert "needs duckdb; run pip install" in capsys.readouterr().err


def test_auc_counts_pairs():
    random = np.random.default_rng(0)
    scores, labels = random.integers(0, 5, 60), random.random(60) < 0.3
    pairs = np.sign(scores[labels][:, None] - scores[~labels])
    assert auc(scores, labels) == pytest.approx((pairs.mean() + 1) / 2)


def test_the_parts_are_apart_and_unseen_ids_share_a_row():
    split = Split(Examples.of([range(100)], np.arange(100) % 2 == 0), seed=0)
    parts = [split.part(k, numbered=False)[0].ravel() for k in range(3)]
    assert [len(part) for part in parts] == [80, 10, 10]
    assert sorted(np.concatenate(parts)) == list(range(100))
    assert split.part(0, numbered=True)[0].ravel().tolist() == list(range(1, 81))
    assert not split.part(2, numbered=True)[0].any()


@pytest.mark.parametrize("method", [*all_methods(8)][:-1], ids=lambda method: method.name)
def test_each_method_fits_its_budget_and_its_line_of_code_makes_it(method):
    recipe = method.recipe(Space(8, 2, 2000), 5000)
    layer = recipe.make(seed=0)
    written = eval(recipe.code(), {"bhe": bhe})
    for key, value in recipe.options.items():
        assert written.get_config()[key] == layer.get_config()[key], value
    model = make_model(layer, 8, 2, ranking=False)
    if method.family in ("adaptive", "dynamic"):
        ids = np.random.default_rng(0).integers(0, 2000, (4000, 2))
        model.fit(ids, ids[:, 0] % 2, 64, verbose=0)
    assert 0.6 * 5000 < _deploy(model, recipe)[1] <= 5000


def test_the_winner_is_chosen_on_validation_among_layers_that_fit():
    methods = {method.name: method for method in all_methods(8)}

    def result(name, *score):
        return Result(methods[name], methods[name].recipe(Space(8, 2, 99), 999), Score(*score))

    results = [
        result("adaptive", 0.7, 0.9, 999),
        result("multi-hash", 0.8, 0.6, 999),
        result("dynamic dimension", 0.9, 0.9, 1000),
        result("hashing trick, 1 wide, 8-bit*", 0.9, 0.9, 999),
    ]
    assert Comparison(Score(1, 1, 9999), {999: results}).winner(999) is results[1]


def test_the_command_prints_a_table_and_code_and_draws(run, capsys, tmp_path):
    options = [
        "--methods",
        "adaptive,qr,learned",
        "--memory",
        "1/3",
        "--epochs",
        "8",
        "--plot",
        "p.svg",
    ]
    run(as_csv(separator=":"), *BAR, "--sep", ":", "--ids", "*", *options)
    out, progress = capsys.readouterr()
    assert "2,000 rows, 71 distinct IDs, 40.0% positive\nThe ID columns are user, item." in out
    assert re.search(r"full table +1\.0000 +100\.0% +4,608 +1\.0x", out)
    assert "bhe.layers.AdaptiveEmbedding(16, memory=1536, num_features=2)" in out
    assert re.search(r"learned codes +1\.0000 +100\.0% +1,[45]\d\d +3\.\dx", out)
    assert "100%  learned codes" in progress
    assert "Only 200 rows" in progress
    assert "<svg" in (tmp_path / "p.svg").read_text()


def test_in_ranking_only_the_pair_tells():
    random = np.random.default_rng(0)
    users, items = random.integers(0, 64, (2, 4000))

    def full_auc(items):
        examples = Examples.of([users.tolist(), items.tolist()], None)
        return compare(examples, [next(all_methods(16))], [Fraction(1)], epochs=3).full.test_auc

    assert full_auc(items // 8 * 8 + users % 8) > 0.85
    assert full_auc(items**3 // 64**2) < 0.56
