"""PyTorch's `embedding_bag`, and FBGEMM's fused table on the CPU."""

from typing import Any

import numpy as np
import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm
from workload import LENGTH, RATE, WIDTH, Integers, T, known_vectors

from peers.worker import Contestant


class BinaryCode(Contestant):
    """It is given each ID's rows, so hashing and cutting the code are not timed."""

    takes = "rows"

    def __init__(self, batch: int) -> None:
        self.table = torch.from_numpy(known_vectors(np.arange(LENGTH // T << T))).clone()
        self.offsets = torch.arange(batch) * (LENGTH // T)

    def prepare(self, batch: Integers) -> torch.Tensor:
        return torch.from_numpy(batch).flatten()

    def lookup(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.embedding_bag(rows, self.table, self.offsets, mode="sum")


class FourBits(Contestant):
    """PyTorch's quantized `embedding_bag`, which FBGEMM runs."""

    takes = "rows"

    def __init__(self, rows: int, batch: int, bag: int) -> None:
        self.table = torch.ops.quantized.embedding_bag_4bit_prepack(torch.randn(rows, WIDTH))
        self.offsets = torch.arange(0, batch, bag)

    def prepare(self, batch: Integers) -> torch.Tensor:
        return torch.from_numpy(batch)

    def lookup(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.ops.quantized.embedding_bag_4bit_rowwise_offsets(
            self.table, rows, self.offsets
        )


class Table(Contestant):
    takes = "rows"

    def __init__(self, rows: int, batch: int, bag: int = 1, rowwise: bool = False) -> None:
        self.table = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
            [(rows, WIDTH, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)],
            optimizer=getattr(fbgemm.OptimType, f"EXACT_{'ROWWISE_' * rowwise}ADAGRAD"),
            learning_rate=RATE,
        )
        self.offsets = torch.arange(0, batch + 1, bag)
        self.table.split_optimizer_states()[0][0].fill_(0.1)  # Where Keras starts it.

    def load(self, ids: Integers, vectors: Any) -> None:
        self.table.split_embedding_weights()[0][ids] = torch.from_numpy(vectors)

    def prepare(self, batch: Integers) -> torch.Tensor:
        return torch.from_numpy(batch)

    def lookup(self, rows: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            return self.table(rows, self.offsets)

    def step(self, rows: torch.Tensor) -> None:
        output = self.table(rows, self.offsets)
        output.backward(output.detach())
