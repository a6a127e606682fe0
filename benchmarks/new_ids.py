"""What `max_strays` does for the rows of a later period whose user training has never seen.

The file is KuaiRand's, which is split by time.
"""

import argparse

import numpy as np
import real_data

from tensorflow_bhe._tools.methods import Space
from tensorflow_bhe._tools.trial import EMBEDDING, Split, auc, run_compression, run_trial

WIDTH, RATIO = 16, 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kuairand", metavar="CSV")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    examples, results = real_data.read("kuairand", args.kuairand, by_time=True), []
    for seed in range(args.seeds):
        split = Split(examples, seed)
        space = Space(WIDTH, examples.ids.shape[1], split.full_rows)
        full = run_trial(split, space.full_table(), WIDTH, 2)
        (rows, labels), (ids, _) = split.part(2, numbered=True), split.part(2, numbered=False)
        is_new = (rows == 0).any(axis=1)
        scores, strays = [full.model(rows)], [0.0]
        for limit in 1 / 16, 1:
            memory = int(full.score.bytes // RATIO)
            small = run_compression(split, full.model, memory, max_strays=limit).model
            scores.append(small(ids))
            strays.append(small.get_layer(EMBEDDING).layers[-1].stats()["stray_share"])
        columns = [np.asarray(each)[:, 0] for each in scores]
        aucs = [[auc(x[is_new], labels[is_new]), auc(x, labels)] for x in columns]
        results.append(np.c_[strays, aucs])
    print(f"{is_new.sum():,} of {len(is_new):,} test rows have a new ID.\n")
    print("| table | strays | AUC of rows with a new ID | AUC of all rows |\n|---|--:|--:|--:|")
    names = "full", "1/100", "1/100, `max_strays=1`"
    for name, (share, new, whole) in zip(names, np.mean(results, 0), strict=True):
        print(f"| {name} | {share:.0%} | {new:.4f} | {whole:.4f} |")


if __name__ == "__main__":
    main()
