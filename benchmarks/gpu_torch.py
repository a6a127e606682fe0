"""Times PyTorch's `embedding_bag` on the rows that gpu_kernels.cc has just looked up."""

import statistics
from collections.abc import Callable
from pathlib import Path

import torch

ROUNDS, CALLS_IN_ROUND = 7, 20


def seconds(call: Callable[[], object]) -> float:
    """Times on the GPU's own clock, as gpu_kernels.cc does."""
    times = []
    for _ in range(ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(CALLS_IN_ROUND):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / CALLS_IN_ROUND)
    return float(statistics.median(times))


def both_passes(case: Path, width: int, rows_in_bag: int) -> tuple[float, float]:
    """Checks that PyTorch gives the values in `case`'s files, and times it forward and back."""

    def read(suffix: str, dtype: torch.dtype, columns: int) -> torch.Tensor:
        data = bytearray(case.with_suffix(suffix).read_bytes())
        return torch.frombuffer(data, dtype=dtype).view(-1, columns).cuda()

    table = read(".matrix", torch.float32, width).requires_grad_()
    indices = read(".rows", torch.int64, rows_in_bag)

    def passes(indices: torch.Tensor) -> tuple[float, float]:
        def forward(weights: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.embedding_bag(indices, weights, mode="sum")

        output = forward(table)
        upstream, frozen = output.detach(), table.detach()

        def backward() -> torch.Tensor:
            return torch.autograd.grad(output, table, upstream, retain_graph=True)[0]

        for suffix, theirs in ((".output", upstream), (".gradient", backward())):
            ours = read(suffix, torch.float32, width)
            error = float((ours - theirs[: len(ours)]).norm() / ours.norm())
            if not error < 1e-3:
                raise SystemExit(f"{case.name}{suffix} differs from PyTorch's by {error:.1e}.")
        return seconds(lambda: forward(frozen)), seconds(backward)

    # PyTorch gets the better of its two types of index.
    narrow, wide = passes(indices.int()), passes(indices)
    return min(narrow[0], wide[0]), min(narrow[1], wide[1])
