"""What each compiled library is made of. BUILD finds the same sources, by the same folders.

Run as a module, it builds the simulated GPU kernels for the tests, at the path that it is given.
"""

import sys
import sysconfig
from pathlib import Path
from typing import Any

import pybind11

from build_support import compiler, nvcc, probe, target


def _sources(folder: str, command: list[str]) -> dict[Path, list[str]]:
    return dict.fromkeys(sorted(Path(folder).glob("*.cc")), command)


def _cxx(*flags: str) -> list[str]:
    return compiler.cxx(*probe.COMPILE_FLAGS, *flags)


def _with_tensorflow(tensorflow: dict[str, Any], *flags: str) -> list[str]:
    return _cxx(
        *(f"-isystem{folder}" for folder in tensorflow["include_dirs"]),
        *(f"-D{define}" for define in tensorflow["defines"]),
        # An upgrade in place changes the headers but not their paths; this rebuilds then.
        f"-DBHE_BUILT_AGAINST={tensorflow['version']}",
        *flags,
    )


def core_module() -> Path:
    includes = [
        f"-isystem{path}" for path in (pybind11.get_include(), sysconfig.get_path("include"))
    ]
    return compiler.build_library(
        _sources("cc/python", _cxx(*includes)) | _sources("cc/core", _cxx()), []
    )


def op_library(tensorflow: dict[str, Any]) -> Path:
    command = _with_tensorflow(tensorflow)
    files = (
        _sources("cc/kernels", command) | _sources("cc/ops", command) | _sources("cc/core", _cxx())
    )
    link_flags = [tensorflow["library"]]
    if cuda := nvcc.find_cuda():
        gpu = _sources("cc/cuda", [*cuda["compile"], f"-DBHE_BUILT_BY={cuda['release']}"])
        try:
            compiler.compile_all(gpu)
        except compiler.CompileError as error:
            raise SystemExit(f"{error} To build for the CPU alone, set BHE_CUDA=0.") from None
        files |= gpu | _sources("cc/gpu_kernels", command)
        # First and hidden, or CUDA calls bind to TensorFlow's copies, which tensorflow-cpu lacks.
        link_flags[:0] = [cuda["runtime"], *cuda["link"]]
    return compiler.build_library(files, link_flags)


def simulated_gpu_library(tensorflow: dict[str, Any]) -> Path:
    files = _sources("cc/gpu_kernels", _with_tensorflow(tensorflow, "-DBHE_SIMULATED_GPU"))
    files |= _sources("cc/cuda", _cxx()) | _sources("cc/core", _cxx())
    return compiler.build_library(files, [tensorflow["library"]])


if __name__ == "__main__":
    found = target.find_tensorflow()
    assert found is not None
    compiler.install(simulated_gpu_library(found), Path(sys.argv[1]))
