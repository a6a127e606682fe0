"""What each library and test program is made of. BUILD finds the same sources, by the same folders.

The Makefile runs this as a module, with the name of what to build and where to put it.
"""

import shutil
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

from build_support import compiler, nvcc, probe, target
from build_support.compiler import Sources

# The GPU's kernels only check and call down, so they need no more than this.
_GLUE = "-O1"


def _files(*patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in sorted(Path().glob(pattern))]


def _cxx(*flags: str) -> list[str]:
    return compiler.cxx(*probe.COMPILE_FLAGS, *flags)


def _plain(*patterns: str) -> Sources:
    return dict.fromkeys(_files(*patterns), _cxx())


def _core() -> Sources:
    return _plain("cc/core/hashed/*.cc", "cc/core/*/*.cc")  # The slowest first.


def _with_tensorflow(name: str, patterns: list[str], *flags: str) -> Sources:
    """As one file, since TensorFlow's headers take far longer to compile than these sources."""
    tensorflow = target.describe_tensorflow()
    command = _cxx(
        *(f"-isystem{folder}" for folder in tensorflow["include_dirs"]),
        *(f"-D{define}" for define in tensorflow["defines"]),
        # An upgrade in place changes the headers but not their paths; this rebuilds then.
        f"-DBHE_BUILT_AGAINST={tensorflow['version']}",
        *flags,
    )
    return {compiler.joined(name, _files(*patterns)): command}


def _link_with_tensorflow(sources: Sources, *flags: str) -> Path:
    # The default linker takes several times as long over TensorFlow's symbols.
    linker = ["-fuse-ld=gold"] if shutil.which("ld.gold") else []
    library = target.describe_tensorflow()["library"]
    return compiler.link(sources, "-shared", *linker, *flags, library)


def package() -> tuple[Path, Path]:
    """The op library and the Python module."""
    includes = probe.pybind11_include(), sysconfig.get_path("include")
    bindings = dict.fromkeys(
        _files("cc/python/*.cc"), _cxx("-O0", *(f"-isystem{path}" for path in includes))
    )
    ops = _with_tensorflow("ops_and_kernels", ["cc/ops/*.cc", "cc/kernels/cpu/*.cc"], "-O2")
    gpu: Sources = {}
    link_flags = []
    if cuda := nvcc.find_cuda():
        command = [*cuda["compile"], f"-DBHE_BUILT_BY={cuda['release']}"]
        gpu = dict.fromkeys(_files("cc/cuda/*.cc"), command)
        ops |= _with_tensorflow("gpu_kernels", ["cc/kernels/gpu/*.cc"], _GLUE)
        # First and hidden, or CUDA calls bind to TensorFlow's copies, which tensorflow-cpu lacks.
        link_flags = [cuda["runtime"], *cuda["link"]]
    try:
        compiler.compile_all(ops | bindings | gpu | _core())
    except compiler.CompileError as error:
        if error.source in gpu:
            raise SystemExit(f"{error} To build for the CPU alone, set BHE_CUDA=0.") from None
        raise
    return (
        _link_with_tensorflow(ops | gpu | _core(), *link_flags),
        # The core comes first, so that the linker keeps its optimized copy of what both compile.
        compiler.link(_core() | bindings, "-shared"),
    )


def _simulated_gpu() -> Path:
    kernels = _with_tensorflow("gpu_kernels", ["cc/kernels/gpu/*.cc"], _GLUE, "-DBHE_SIMULATED_GPU")
    return _link_with_tensorflow(kernels | _plain("cc/cuda/*.cc") | _core())


def _program(*patterns: str) -> Path:
    return compiler.link(_core() | _plain(*patterns), "-pthread")


# Without nvcc, the CUDA kernels run on the simulated grid.
_ON_GRID = "cc/cuda/*.cc", "tests/cuda/device.cu.cc"
_TARGETS: dict[str, Callable[[], Any]] = {
    "core": lambda: compiler.compile_all(_core()),
    "simulated_gpu": _simulated_gpu,
    "core_test": lambda: _program("tests/cc/**/*.cc"),
    "cuda_test": lambda: _program(
        *_ON_GRID, "tests/cc/main.cc", "tests/cuda/*_test.cc", "tests/cuda/planted_faults.cc"
    ),
    "serial_share": lambda: _program("benchmarks/serial_share.cc"),
    "cuda_bench": lambda: _program(*_ON_GRID, "benchmarks/gpu_kernels.cc"),
}

if __name__ == "__main__":
    built = _TARGETS[sys.argv[1]]()
    for destination in sys.argv[2:]:
        compiler.install(built, Path(destination))
