"""All that needs a real GPU: the kernels' tests, NVIDIA's sanitizers, and the timings.

`make gpu-check` builds the two programs and runs this.
It prints the tables of docs/reference/gpu.md.
"""

import argparse
import importlib.util
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TOOLS = "memcheck", "racecheck", "initcheck", "synccheck"


def print_table(header: list[str], rows: Iterable[list[str]], labels: int) -> None:
    rule = ["---"] * labels + ["--:"] * (len(header) - labels)
    print("", *(f"| {' | '.join(row)} |" for row in [header, rule, *rows]), sep="\n", flush=True)


def run_tests(program: Path, sanitizer: list[str]) -> tuple[bool, str]:
    """Returns whether all was well, and that in words."""
    if sanitizer and not shutil.which(sanitizer[0]):
        return False, f"not run: put {sanitizer[0]} on the PATH, or leave it out with SANITIZER="
    result = subprocess.run([*sanitizer, program], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout[-5000:], result.stderr[-5000:])
        return False, "FAILED"
    return True, f"{sum(line.startswith('ok ') for line in result.stdout.splitlines())} tests pass"


def check(program: Path, sanitizer: str | None) -> bool:
    ways: dict[str, list[str]] = {"against the CPU": []}
    if sanitizer is None:
        for tool in TOOLS:
            ways[f"under {tool}"] = ["compute-sanitizer", "--error-exitcode=1", f"--tool={tool}"]
    elif sanitizer:
        ways[f"under {sanitizer}"] = shlex.split(sanitizer)
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda way: run_tests(program, way), ways.values()))
    rows = ([name, words] for name, (_, words) in zip(ways, results, strict=True))
    print_table(["check", "result"], rows, labels=2)
    return all(passed for passed, _ in results)


def find_torch() -> str | None:
    if importlib.util.find_spec("torch") is None:
        return None
    import torch

    return str(torch.__version__) if torch.cuda.is_available() else None


def measure(program: Path, ids: int, folder: Path) -> None:
    device, *lines = subprocess.check_output([program, folder, str(ids)], text=True).splitlines()
    torch_version = find_torch()
    peer = f"PyTorch {torch_version}" if torch_version else "no PyTorch that sees the GPU"
    print(f"\n{ids:,} IDs on {device}, with {peer}. Each cell is Zipf / uniform IDs.")
    cells: dict[tuple[str, str], list[list[str]]] = {}
    theirs: dict[str, float] = {}
    for line in lines:
        work, direction, own, copy, *case = line.split("\t")
        if direction == "forward":
            theirs = {}
            if case and torch_version:
                import gpu_torch

                times = gpu_torch.both_passes(folder / case[0], int(case[1]), int(case[2]))
                theirs = dict(zip(("forward", "gradient"), times, strict=True))
        # PyTorch's gradient is deterministic, so it is the peer of both of ours.
        other = theirs.get(direction.split()[-1])
        cells.setdefault((work, direction), []).append(
            [
                f"{float(own) * 1e6:.0f}",
                f"{float(copy) / float(own):.0%}",
                f"{other / float(own):.1f}x" if other else "",
            ]
        )
    rows = (
        [*names, *(" / ".join(filter(None, pair)) for pair in zip(*both, strict=True))]
        for names, both in cells.items()
    )
    header = ["work", "pass", "µs", "share of a copy's speed", "speed-up over PyTorch"]
    print_table(header, rows, labels=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of cuda_test and cuda_bench")
    parser.add_argument("ids", type=int, nargs="?", default=1 << 20, help="IDs in a timed batch")
    parser.add_argument("--sanitizer", help="a command in place of NVIDIA's four, or '' for none")
    arguments = parser.parse_args()
    passed = check(arguments.programs / "cuda_test", arguments.sanitizer)
    with tempfile.TemporaryDirectory() as folder:
        measure(arguments.programs / "cuda_bench", arguments.ids, Path(folder))
    if not passed:
        raise SystemExit("A check did not pass; see the first table.")


if __name__ == "__main__":
    main()
