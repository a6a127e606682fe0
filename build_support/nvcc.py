"""Finds nvcc and says how to call it. Run as a script, it prints that as JSON for Bazel."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import TypedDict

OLDEST_CUDA = 12
# Machine code also runs on later GPUs of the same major version: 80 on 86 and 89.
USUAL_ARCHS = (60, 70, 75, 80, 90, 100, 120)
# The driver compiles PTX for GPUs newer than that. The kernels use nothing that came after 90.
PTX_ARCH = 90
LINK_FLAGS = ["-Wl,--exclude-libs,libcudart_static.a", "-ldl", "-lrt", "-pthread"]


class Cuda(TypedDict):
    release: str
    compile: list[str]  # The command, less its files and include folders.
    runtime: str  # libcudart_static.a
    link: list[str]  # The flags that go with it.


def _ask(*command: str) -> str:
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    return result.stdout + result.stderr


def _architectures(nvcc: str) -> list[str]:
    known = re.findall(r"sm_(\d+)", _ask(nvcc, "--list-gpu-code"))
    asked = os.environ.get("BHE_CUDA_ARCHS", "").replace(",", " ").split()
    if unknown := [arch for arch in asked if arch not in known or int(arch) < USUAL_ARCHS[0]]:
        usable = [arch for arch in known if int(arch) >= USUAL_ARCHS[0]]
        raise SystemExit(f"BHE_CUDA_ARCHS has {unknown[0]!r}; with {nvcc} use {', '.join(usable)}")
    archs = [*map(int, asked)] or [arch for arch in USUAL_ARCHS if str(arch) in known]
    ptx = min(max(archs), PTX_ARCH)
    flags = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
    return [*flags, f"-gencode=arch=compute_{ptx},code=compute_{ptx}"]


def _runtime(nvcc: str) -> Path | None:
    """Looks where nvcc itself would have the linker look."""
    folders = re.findall(r'"-L([^"]+)"|-L(\S+)', _ask(nvcc, "--dryrun", "--shared", "none.o"))
    libraries = (Path(quoted or bare, "libcudart_static.a") for quoted, bare in folders)
    return next((library.resolve() for library in libraries if library.exists()), None)


def find_cuda() -> Cuda | None:
    """None if the build is for the CPU alone."""
    wanted = os.environ.get("BHE_CUDA", "")
    if wanted not in ("", "0", "1"):
        raise SystemExit(f"BHE_CUDA is {wanted!r}; use 0 or 1, or leave it unset")
    if wanted == "0":
        return None
    named = os.environ.get("NVCC")
    nvcc = shutil.which(named or "nvcc") or shutil.which(named or "/usr/local/cuda/bin/nvcc")
    release = re.findall(r"V(\d+\.\d+)", _ask(nvcc, "--version"))[0] if nvcc else ""
    if nvcc is None:
        lack = f"there is no {named or 'nvcc on PATH'}"
    elif float(release) < OLDEST_CUDA:
        lack = f"{nvcc} is of CUDA {release}"
    elif (runtime := _runtime(nvcc)) is None:
        lack = f"{nvcc} has no libcudart_static.a"
    else:
        # nvcc's own file, so that `make gpu-check` can use the flags with no Python.
        options = Path(__file__).with_name("nvcc.options").read_text().split()
        host = [f"-ccbin={word}" for word in shlex.split(os.environ.get("CXX", ""))[-1:]]
        command = [nvcc, "-x", "cu", *options, *host, *_architectures(nvcc)]
        return {"release": release, "compile": command, "runtime": str(runtime), "link": LINK_FLAGS}

    message = f"The CUDA kernels need the toolkit of CUDA {OLDEST_CUDA} or later, but {lack}."
    if wanted or named:
        raise SystemExit(f"{message} Point NVCC to its nvcc, or set BHE_CUDA=0.")
    print(f"{message} Building for the CPU alone.", file=sys.stderr)
    return None


if __name__ == "__main__":
    print(json.dumps(find_cuda()))
