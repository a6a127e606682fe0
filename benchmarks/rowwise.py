"""What row-wise Adagrad costs in AUC beside Adagrad, on the model of docs/results/accuracy.md."""

from typing import Any

import keras
import numpy as np
import real_data

import tensorflow_bhe as bhe
from tensorflow_bhe._tools.methods import Recipe
from tensorflow_bhe._tools.trial import Split, run_trial

WIDTH = 16


def auc_of(split: Split, kind: Any, ratio: int | None) -> float:
    """Only the table has this kind of optimizer. With no `ratio` it is a full one."""
    ranking = split.examples.labels is None

    # Numbered IDs keep the columns apart.
    options = {"seed": split.seed, "optimizer": kind(0.1 if ranking else 0.05)}
    layer = bhe.layers.AdaptiveEmbedding if ratio else bhe.layers.DynamicDimensionEmbedding
    size = 4 * WIDTH * split.full_rows // ratio if ratio else 1
    recipe = Recipe(layer, (WIDTH, size), options, {}, numbered=True)
    return run_trial(split, recipe, WIDTH, 10 if ranking else 4).score.test_auc


def main() -> None:
    parser = real_data.make_parser(__doc__)
    args = parser.parse_args()
    print("Each cell has the test AUC under Adagrad, and then under row-wise Adagrad.\n")
    print("| data | full table | adaptive at 1/10 |\n|---|--:|--:|")
    kinds = keras.optimizers.Adagrad, bhe.optimizers.RowwiseAdagrad
    for name, title in real_data.TITLES.items():
        if path := getattr(args, name):
            examples = real_data.read(name, path)
            splits = [Split(examples, seed) for seed in range(args.seeds)]
            cells = (
                ", ".join(
                    f"{np.mean([auc_of(x, kind, ratio) for x in splits]):.4f}" for kind in kinds
                )
                for ratio in (None, 10)
            )
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
