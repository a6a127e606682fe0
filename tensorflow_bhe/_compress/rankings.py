"""Finds where a traced model ranks candidates by their products with a query.

What matters there is which candidates come first. So errors are measured on a softmax of the
products, over a sample of the candidates, and the model's own logits are never computed.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from tensorflow_bhe._compress.probe import Recorder
from tensorflow_bhe._compress.sources import Source

# Ops that change nothing but a shape or a type, and those that keep a ranking what it is.
_SAME = {"Identity", "IdentityN", "Cast", "Reshape", "Squeeze", "ExpandDims", "StopGradient"}
_SAME |= {"EnsureShape", "ConjugateTranspose", "Transpose"}
_SUMS, _FACTORS = {"Add", "AddV2", "BiasAdd", "Sub"}, {"Mul", "RealDiv", "Neg"}
_KEEPING = {"Select", "SelectV2", "Tanh", "Sigmoid", "Softmax", "StridedSlice", "Slice", "ConcatV2"}
_KEEPING |= {"GatherV2", "GatherNd"}
_RANKING = {"TopKV2", "ArgMax", "LogSoftmax"}
_RANKING |= {"SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"}
# Fewer candidates than this are classes, and not a catalogue.
_FEWEST_CANDIDATES = 64


@dataclass(frozen=True)
class Ranking:
    queries: tf.Tensor
    # The candidates are all the rows of a table, or else the rows of a matrix.
    table: Source | None
    candidates: tf.Tensor | None
    # A logit is `scale` times a product, plus its candidate's `bias`.
    scale: Any = 1.0
    bias: Any = None
    # The lookup whose vectors are the queries, if nothing comes between.
    query_site: Any = None

    @property
    def count(self) -> int | None:
        """None if the candidates are those of the batch."""
        if self.table is not None:
            return len(self.table.vectors.keys)
        return self.candidates.shape[0]  # type: ignore[no-any-return,union-attr]


def _reached(starts: Iterable[tf.Tensor], forward: bool) -> set[Any]:
    """The references of all tensors that depend on those, or that those depend on."""
    waiting, seen = list(starts), set()
    while waiting:
        if (tensor := waiting.pop()).ref() not in seen:
            seen.add(tensor.ref())
            users = (op for op in tensor.consumers() if op.type not in ("Shape", "Size", "Rank"))
            waiting += [x for op in users for x in op.outputs] if forward else tensor.op.inputs
    return seen


def _origins(tensor: tf.Tensor) -> Iterator[tf.Tensor]:
    """Itself, and then the earlier tensors that have the same values."""
    yield tensor
    while tensor.op.type in _SAME:
        yield (tensor := tensor.op.inputs[tensor.value_index])


def _products(
    ops: Iterable[tf.Operation],
) -> Iterator[tuple[tf.Tensor, tf.Tensor, bool, tf.Tensor]]:
    """The queries, a matrix, whether its rows are the candidates, and the product."""
    for op in ops:
        if op.type == "MatMul" and not op.get_attr("transpose_a"):
            yield *op.inputs, op.get_attr("transpose_b"), op.outputs[0]
        elif op.type.startswith("BatchMatMul") and not op.get_attr("adj_x"):
            yield *op.inputs, op.get_attr("adj_y"), op.outputs[0]
        elif op.type == "Einsum" and len(op.inputs) == 2:
            *labels, result = op.get_attr("equation").decode().replace("->", ",").split(",")
            for first, second in (0, 1), (1, 0):
                kept, summed = labels[first][:-1], labels[first][-1:]
                if not (summed and result):
                    continue
                if sorted(labels[second]) == sorted(summed + result[-1:]) and result[:-1] == kept:
                    yield (
                        op.inputs[first],
                        op.inputs[second],
                        labels[second][1] == summed,
                        op.outputs[0],
                    )


def _ranked(ranking: Ranking, product: tf.Tensor, ends: set[Any]) -> Ranking | None:
    """With the scale and the bias that `product` gets on its way to being ranked, if it is."""
    waiting, seen = [(product, ranking)], set()
    while waiting:
        tensor, ranking = waiting.pop(0)
        if tensor.ref() in ends or any(op.type in _RANKING for op in tensor.consumers()):
            return ranking
        for op in tensor.consumers():
            if op.name not in seen and op.type in _SAME | _SUMS | _FACTORS | _KEEPING:
                seen.add(op.name)
                waiting.append((op.outputs[0], _after(ranking, op, tensor)))
    return None


def _after(ranking: Ranking, op: tf.Operation, logits: tf.Tensor) -> Ranking:
    other = next((x for x in op.inputs if x is not logits), None)
    size = None if other is None else other.shape.num_elements()
    factor: Any = -1.0 if op.type == "Neg" or (op.type == "Sub" and op.inputs[0] is other) else None
    if op.type in _FACTORS and size == 1:
        factor = tf.reshape(tf.cast(other, tf.float32), [])
        factor = 1 / factor if op.type == "RealDiv" else factor
    if factor is not None:
        bias = None if ranking.bias is None else ranking.bias * factor
        ranking = replace(ranking, scale=ranking.scale * factor, bias=bias)
    if op.type in _SUMS and size and size == ranking.count == other.shape[-1]:  # type: ignore[union-attr]
        term = tf.reshape(tf.cast(other, tf.float32), [-1])
        term = -term if op.type == "Sub" and op.inputs[1] is other else term
        ranking = replace(ranking, bias=term if ranking.bias is None else ranking.bias + term)
    return ranking


@dataclass(frozen=True)
class Found:
    rankings: list[Ranking]
    # The model's outputs that are neither ranked nor a step on the way.
    others: list[tf.Tensor]
    # The references of the tensors that need the model's own logits.
    costly: set[Any]


@tf.autograph.experimental.do_not_convert
def find_rankings(
    recorder: Recorder, ops: Sequence[tf.Operation], outputs: Sequence[tf.Tensor], has_loss: bool
) -> Found:
    """Among the `ops` of one call of a probe, which has told `recorder` of its reads."""
    graph = tf.compat.v1.get_default_graph()
    reads = {x.vectors.ref(): x for x in recorder.reads if x.vectors.graph is graph}
    embedded = _reached((x.vectors for x in reads.values()), forward=True)
    # An output that a loss treats in some other way, such as ratings, is no ranking.
    ends = set() if has_loss else {output.ref() for output in outputs}

    def read_behind(tensor: tf.Tensor) -> Any:
        return next((reads[x.ref()] for x in _origins(tensor) if x.ref() in reads), None)

    def of(queries: tf.Tensor, table: Source | None, candidates: tf.Tensor | None) -> Ranking:
        width = table.vectors.width if table else candidates.shape[1]  # type: ignore[union-attr]
        # The earliest tensor of these queries, since a later one may have lost its gradient.
        same = itertools.takewhile(lambda x: "Transpose" not in x.op.type, _origins(queries))
        known = [x for x in (queries, *same) if x.shape.rank and x.shape[-1] == width]
        queries = known[-1] if known else tf.reshape(queries, [-1, width])
        return Ranking(
            queries, table, candidates, query_site=getattr(read_behind(queries), "site", None)
        )

    products = [
        (of(x.queries, x.source, None), x.scores, x.is_ranked)
        for x in recorder.scorings
        if x.queries.graph is graph
    ]
    for queries, matrix, by_rows, product in _products(ops):
        width = matrix.shape[int(by_rows)] if matrix.shape.rank == 2 else None
        if width and matrix.ref() in embedded:
            read = read_behind(matrix)
            if read is not None and read.source.vectors.width == width:
                products.append((of(queries, read.source, None), product, False))
            elif read is None:  # Otherwise it is a weighted sum of the table's rows.
                rows = matrix if by_rows else tf.transpose(matrix)
                products.append((of(queries, None, rows), product, False))
    rankings: dict[Any, Ranking] = {}
    ranked = []
    for ranking, product, is_ranked in products:
        made = ranking if is_ranked else _ranked(ranking, product, ends)
        if made is not None and (made.count is None or made.count >= _FEWEST_CANDIDATES):
            rankings.setdefault((made.queries.ref(), made.table or product.ref()), made)
            ranked.append(product)
    costly = _reached(ranked, forward=True)
    operands = (x for each in rankings.values() for x in (each.queries, each.candidates))
    steps = _reached((x for x in operands if x is not None), forward=False)
    others = [
        output
        for output in outputs
        if output.ref() not in costly and not any(x.ref() in steps for x in _origins(output))
    ]
    return Found(list(rankings.values()), others, costly)
