"""An adaptive layer that starts from a trained full table, beside one that starts from nothing.

It prints a table of docs/results/accuracy.md, with the model and the splits of that page.
"""

import copy

import keras
import numpy as np
import real_data

import tensorflow_bhe as bhe
from tensorflow_bhe._tools.methods import Space
from tensorflow_bhe._tools.trial import EMBEDDING, Split, make_model, run_trial

WIDTH, RATIOS = 16, (10, 100, 1000)
# At the usual 0.05, the first steps of a fresh Adagrad on KuaiRand's 35 features can kill every
# hidden unit, also over a stock table. The column of the full table would show that.
RATES = {"kuairand": 0.01}


def halves(split: Split) -> list[Split]:
    """Each trains on one half of the training part."""
    parts = [copy.copy(split), copy.copy(split)]
    for each, rows in zip(parts, np.array_split(split._parts[0], 2), strict=True):
        each._parts = [rows, *split._parts[1:]]
    return parts


def scores(earlier: Split, later: Split, rate: float | None) -> list[tuple[float, float]]:
    """The AUC after an epoch on `later`, from nothing and from `earlier`.

    The first pair is a stock table's, and the others are at each budget.
    """
    features, ranking = later.examples.ids.shape[1], later.examples.labels is None
    recipe = Space(WIDTH, features, earlier.full_rows).full_table()
    full = run_trial(earlier, recipe, WIDTH, 10 if ranking else 4, rate).model
    table, *head = full.get_weights()

    def start_warm(model: keras.Model) -> None:
        layer = model.get_layer(EMBEDDING)
        if isinstance(layer, bhe.layers.AdaptiveEmbedding):
            for feature, ids in enumerate(earlier.part(0, numbered=False)[0].T):
                keys, counts = np.unique(ids, return_counts=True)
                layer.upsert(keys, table[earlier.rows[keys]], counts, feature)
        else:
            layer.set_weights([table])
        others = (x for each in model.layers if each is not layer for x in each.weights)
        for weight, values in zip(others, head, strict=True):
            weight.assign(values)

    def after_an_epoch(ratio: int | None, warm: bool) -> float:
        keras.utils.set_random_seed(later.seed)
        if numbered := ratio is None:
            layer = recipe.make(later.seed)
        else:
            options = {"num_features": features, "seed": later.seed}
            layer = bhe.layers.AdaptiveEmbedding(WIDTH, table.nbytes // ratio, **options)
        model = make_model(layer, WIDTH, features, ranking, rate)
        if warm:
            start_warm(model)
        model.fit(later.batches(numbered), shuffle=False, verbose=0)
        return later.auc(bhe.freeze(model), 2, numbered)

    return [(after_an_epoch(k, False), after_an_epoch(k, True)) for k in (None, *RATIOS)]


def main() -> None:
    parser = real_data.make_parser(__doc__)
    args = parser.parse_args()
    print(f"| data | the epoch is on | full table | {' | '.join(f'1/{k}' for k in RATIOS)} |")
    print("|---|---|---|" + "---|" * len(RATIOS))
    for name, title in real_data.TITLES.items():
        if not (source := getattr(args, name)):
            continue
        examples = real_data.read(name, source)
        splits = [Split(examples, seed) for seed in range(args.seeds)]
        for data, pair in (("new rows", halves), ("the same rows", lambda each: [each, each])):
            runs = [scores(pair(each)[0], pair(each)[1], RATES.get(name)) for each in splits]
            cells = (
                f"{cold:.3f}, {warm:.3f}".replace("0.", ".") for cold, warm in np.mean(runs, 0)
            )
            print(f"| {title} | {data} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
