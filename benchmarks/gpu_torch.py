"""Times PyTorch's `embedding_bag` on the rows that gpu_kernels.cc has just looked up."""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
from torch.utils.benchmark import Timer


def seconds(call: Callable[[], object]) -> float:
    return float(Timer("call()", globals={"call": call}).blocked_autorange().median)


def both_passes(indices: torch.Tensor, rows: int, width: int) -> tuple[float, float]:
    table = torch.rand(rows, width, device=indices.device, requires_grad=True)

    def forward(weights: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.embedding_bag(indices, weights, mode="sum")

    output = forward(table)
    upstream, frozen = torch.rand_like(output), table.detach()
    return (
        seconds(lambda: forward(frozen)),
        seconds(lambda: torch.autograd.grad(output, table, upstream, retain_graph=True)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        print(f"PyTorch {torch.__version__} sees no GPU, so it is left out.")
        return

    print(f"PyTorch {torch.__version__} on ready indices: its us, and its time over ours")
    for line in (arguments.folder / "times.txt").read_text().splitlines():
        ids, rows, width, reads, *ours = line.split()
        data = bytearray((arguments.folder / f"{ids}.rows").read_bytes())
        indices = torch.frombuffer(data, dtype=torch.int64).view(-1, int(reads))
        # It gets the better of its two types of index.
        times = [
            both_passes(indices.to(arguments.device, dtype), int(rows), int(width))
            for dtype in (torch.int32, torch.int64)
        ]
        cells = [
            f"{name} {min(theirs) * 1e6:9.1f} {min(theirs) / float(own):6.2f}x"
            for name, own, *theirs in zip(("forward", "backward"), ours, *times, strict=True)
        ]
        print(f"  {ids:8}{width:>4} wide, {reads:>2} rows a bag", *cells, sep="   ")


if __name__ == "__main__":
    main()
