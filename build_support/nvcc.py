"""Decides whether a build has CUDA kernels, for which GPUs, and by which nvcc.

Run as a script, it prints that as JSON for Bazel or, with --requirements, what pip has to fetch.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import NamedTuple, TypedDict

OLDEST_CUDA = 12
# For each major version of CUDA, the oldest driver that runs its code.
OLDEST_DRIVERS = {12: 525, 13: 580}
# Machine code also runs on later GPUs of the same major version: 80 on 86 and 89.
USUAL_ARCHS = (60, 70, 75, 80, 90, 100, 120)
# The driver compiles PTX for GPUs newer than that. The kernels use nothing that came after 90.
PTX_ARCH = 90
LINK_FLAGS = ["-Wl,--exclude-libs,libcudart_static.a", "-ldl", "-lrt", "-pthread"]

# NVIDIA's wheels have a whole compiler only from CUDA 13 on, which serves GPUs from 7.5 on.
WHEEL_CUDA, WHEEL_OLDEST_ARCH = 13, 75
WHEELS = [
    f"nvidia-{name}=={WHEEL_CUDA}.0.*"
    for name in ("cuda-nvcc", "nvvm", "cuda-crt", "cuda-runtime", "cuda-cccl")
]


class Cuda(TypedDict):
    release: str
    compile: list[str]  # The command, less its files and include folders.
    runtime: str  # libcudart_static.a
    link: list[str]  # The flags that go with it.


class Gpus(NamedTuple):
    archs: list[int]
    driver: int


class UnusableError(Exception):
    """Says what one nvcc lacks."""


def _ask(*command: str) -> str:
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    return result.stdout + result.stderr


def _own_gpus() -> Gpus | None:
    try:
        answer = _ask("nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv")
    except (OSError, subprocess.CalledProcessError):
        return None
    found = re.findall(r"^(\d+)\.(\d), (\d+)", answer, re.MULTILINE)
    archs = {int(major + minor) for major, minor, _ in found}
    usable = sorted(arch for arch in archs if arch >= USUAL_ARCHS[0])
    return Gpus(usable, int(found[0][2])) if usable else None


class _Wish:
    """What the environment asks for."""

    def __init__(self) -> None:
        setting = os.environ.get("BHE_CUDA", "")
        if setting not in ("", "0", "1"):
            raise SystemExit(f"BHE_CUDA is {setting!r}; use 0 or 1, or leave it unset")
        self.nvcc = os.environ.get("NVCC")
        self.archs = os.environ.get("BHE_CUDA_ARCHS", "").replace(",", " ").split()
        self.required = setting != "0" and bool(setting or self.nvcc or self.archs)
        # Those to compile for, unless the build may be meant for other machines.
        self.gpus = None if setting or self.archs else _own_gpus()
        self.wanted = self.required or self.gpus is not None


def _architectures(nvcc: str, wish: _Wish) -> list[str]:
    known = [int(arch) for arch in re.findall(r"sm_(\d+)", _ask(nvcc, "--list-gpu-code"))]
    usable = [str(arch) for arch in known if arch >= USUAL_ARCHS[0]]
    if unknown := [arch for arch in wish.archs if arch not in usable]:
        raise SystemExit(f"BHE_CUDA_ARCHS has {unknown[0]!r}; with {nvcc} use {', '.join(usable)}")
    archs = [*map(int, wish.archs)] or [arch for arch in USUAL_ARCHS if arch in known]
    if wish.gpus:
        archs = wish.gpus.archs
        if lacking := [arch for arch in archs if arch not in known and arch <= PTX_ARCH]:
            raise UnusableError(f"{nvcc} cannot compile for this GPU, sm_{lacking[0]}")
    ptx = min(max(archs), PTX_ARCH)
    flags = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs if arch in known]
    return [*flags, f"-gencode=arch=compute_{ptx},code=compute_{ptx}"]


def _runtime(nvcc: str) -> Path:
    """Looks where nvcc would have the linker look, and in lib, where NVIDIA's wheels put it."""
    folders = re.findall(r'"-L([^"]+)"|-L(\S+)', _ask(nvcc, "--dryrun", "--shared", "none.o"))
    for folder in [*map("".join, folders), str(Path(nvcc).absolute().parents[1] / "lib")]:
        if (library := Path(folder, "libcudart_static.a")).exists():
            return library.resolve()
    raise UnusableError(f"{nvcc} has no libcudart_static.a")


def _describe(nvcc: str, wish: _Wish) -> Cuda:
    release = re.findall(r"V(\d+\.\d+)", _ask(nvcc, "--version"))[0]
    major = int(float(release))
    if major < OLDEST_CUDA:
        raise UnusableError(f"{nvcc} is of CUDA {release}")
    if wish.gpus and wish.gpus.driver < OLDEST_DRIVERS.get(major, 0):
        raise UnusableError(f"driver {wish.gpus.driver} is too old for {nvcc}, of CUDA {release}")
    # nvcc's own file, so that `make gpu-check` can use the flags with no Python.
    options = Path(__file__).with_name("nvcc.options").read_text().split()
    host = [f"-ccbin={word}" for word in shlex.split(os.environ.get("CXX", ""))[-1:]]
    runtime = str(_runtime(nvcc))
    command = [nvcc, "-x", "cu", *options, *host, *_architectures(nvcc, wish)]
    return {"release": release, "compile": command, "runtime": runtime, "link": LINK_FLAGS}


def _search(wish: _Wish) -> Cuda | str:
    """The first nvcc that will do, or else what is lacking."""
    names = ["nvcc", f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin/nvcc"]
    for wheel in metadata.distributions(name="nvidia-cuda-nvcc"):
        names += [str(file.locate()) for file in wheel.files or () if file.name == "nvcc"]
    lacks = []
    for nvcc in filter(None, map(shutil.which, [wish.nvcc] if wish.nvcc else names)):
        try:
            return _describe(nvcc, wish)
        except UnusableError as lack:
            lacks.append(str(lack))
    return lacks[0] if lacks else f"there is no {wish.nvcc or 'nvcc on PATH'}"


def requirements() -> list[str]:
    """NVIDIA's wheels, if the build wants an nvcc, has none that will do, and they would."""
    wish = _Wish()
    if not wish.wanted or wish.nvcc or not isinstance(_search(wish), str):
        return []
    if wish.gpus is None:
        return WHEELS
    new_enough = wish.gpus.driver >= OLDEST_DRIVERS[WHEEL_CUDA]
    return WHEELS if new_enough and wish.gpus.archs[0] >= WHEEL_OLDEST_ARCH else []


def find_cuda() -> Cuda | None:
    """None if the build is for the CPU alone."""
    wish = _Wish()
    if not wish.wanted:
        return None
    found = _search(wish)
    if not isinstance(found, str):
        return found
    message = f"The CUDA kernels need the toolkit of CUDA {OLDEST_CUDA} or later, but {found}."
    if wish.required:
        raise SystemExit(f"{message} Point NVCC to its nvcc, or set BHE_CUDA=0.")
    print(f"{message} Building for the CPU alone.", file=sys.stderr)
    return None


if __name__ == "__main__":
    print(" ".join(requirements()) if "--requirements" in sys.argv else json.dumps(find_cuda()))
