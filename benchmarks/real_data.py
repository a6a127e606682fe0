"""The public data sets that accuracy is measured on. docs/results/accuracy.md has their sources."""

import argparse
from dataclasses import replace

import pandas

from tensorflow_bhe._tools.examples import Examples, read_examples

TITLES = {
    "kuairand": "KuaiRand",
    "criteo": "Criteo",
    "movietweetings": "MovieTweetings",
    "epinions": "Epinions",
    "amazon_books": "Amazon Books",
}
_LABELS = {"movietweetings": "rating>=8", "epinions": "rating>=4", "amazon_books": None}


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """With an option for each data set's file, and one for the number of seeds."""
    parser = argparse.ArgumentParser(description=description)
    for name in TITLES:
        parser.add_argument(f"--{name.replace('_', '-')}", metavar="CSV")
    parser.add_argument("--seeds", type=int, default=3)
    return parser


def read(name: str, path: str, by_time: bool = False) -> Examples:
    """Only KuaiRand can be split `by_time`."""
    if name in _LABELS:
        return read_examples(path, ["user_id", "item_id"], _LABELS[name])
    log = pandas.read_csv(path, dtype=str, keep_default_na=False)
    columns = log.drop(columns=["label", "time_ms", "duration_ms"], errors="ignore")
    examples = Examples.of(columns.to_numpy().T.tolist(), log["label"].to_numpy() == "1")
    return replace(examples, times=log["time_ms"].to_numpy(float) if by_time else None)
