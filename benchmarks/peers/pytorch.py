"""PyTorch's `embedding_bag`, and FBGEMM's fused table on the CPU."""

import numpy as np
import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm
from workload import LENGTH, RATE, WIDTH, Integers, T

from peers.worker import Contestant


class BinaryCode(Contestant):
    """The IDs are random bits, so their blocks stand for a hash's. Cutting them is not timed."""

    def __init__(self, batch: int) -> None:
        self.table = torch.rand(LENGTH // T << T, WIDTH)
        self.offsets = torch.arange(batch) * (LENGTH // T)

    def prepare(self, batch: Integers) -> torch.Tensor:
        blocks = np.arange(LENGTH // T)
        return torch.from_numpy((batch[:, None] >> blocks * T) % 2**T + (blocks << T)).flatten()

    def lookup(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.embedding_bag(rows, self.table, self.offsets, mode="sum")


class Table(Contestant):
    takes = "rows"

    def __init__(self, rows: int, batch: int, bag: int = 1) -> None:
        self.table = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
            [(rows, WIDTH, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)],
            optimizer=fbgemm.OptimType.EXACT_ADAGRAD,
            learning_rate=RATE,
        )
        self.offsets = torch.arange(0, batch + 1, bag)

    def prepare(self, batch: Integers) -> torch.Tensor:
        return torch.from_numpy(batch)

    def lookup(self, rows: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            return self.table(rows, self.offsets)

    def step(self, rows: torch.Tensor) -> None:
        output = self.table(rows, self.offsets)
        output.backward(output.detach())
