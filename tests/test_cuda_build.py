"""How a build finds nvcc, and what it makes with it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from tensorflow.python.framework import kernels

from tensorflow_bhe._ops import native, placement

SCRIPT = Path(__file__).parents[1] / "build_support/nvcc.py"
NVCC = """#!/bin/sh
echo 'Cuda compilation tools, V{release}.1'
echo sm_52 sm_75 sm_80 sm_86 sm_90 sm_120
echo 'LIBRARIES= "-L{folder}/stubs" "-L{folder}"'
"""


@pytest.fixture
def find(tmp_path):
    """Runs the search with a made-up toolkit first on PATH."""
    folder = tmp_path / "a toolkit"
    folder.mkdir()

    def run(release="12.9", runtime=True, **variables):
        (folder / "nvcc").write_text(NVCC.format(release=release, folder=folder))
        (folder / "nvcc").chmod(0o755)
        if runtime:
            (folder / "libcudart_static.a").touch()
        environment = {"PATH": str(folder), **variables}
        result = subprocess.run(
            [sys.executable, SCRIPT], env=environment, capture_output=True, check=False
        )
        return json.loads(result.stdout) if result.returncode == 0 else result.stderr.decode()

    return run


def codes(cuda):
    return [flag.split("code=")[-1] for flag in cuda["compile"] if flag.startswith("-gencode")]


def test_a_toolkit_on_the_path_is_used(find):
    cuda = find()
    assert cuda["release"] == "12.9"
    assert cuda["runtime"].endswith("a toolkit/libcudart_static.a")
    assert codes(cuda) == ["sm_75", "sm_80", "sm_90", "sm_120", "compute_90"]
    assert codes(find(BHE_CUDA_ARCHS="75,86")) == ["sm_75", "sm_86", "compute_86"]


@pytest.mark.parametrize("options", [{"BHE_CUDA": "0"}, {"release": "11.8"}, {"runtime": False}])
def test_otherwise_the_build_is_for_the_cpu(find, options):
    assert find(**options) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"BHE_CUDA": "1", "release": "11.8"}, "is of CUDA 11.8"),
        ({"BHE_CUDA": "1", "runtime": False}, "has no libcudart_static.a"),
        ({"NVCC": "/no/nvcc"}, "there is no /no/nvcc"),
        ({"BHE_CUDA": "yes"}, "BHE_CUDA is 'yes'; use 0 or 1"),
        ({"BHE_CUDA_ARCHS": "8.6"}, "use 75, 80, 86, 90, 120"),
        ({"BHE_CUDA_ARCHS": "52"}, "BHE_CUDA_ARCHS has '52'"),
    ],
)
def test_what_was_asked_for_is_never_dropped(find, options, message):
    assert message in find(**options)


@pytest.mark.parametrize("op", ["HashIds", "BinaryCodeHash", "Lookup", "LookupGrad", "ExpandGrad"])
def test_the_library_has_gpu_kernels_as_asked(op):
    asked = {"0": False, "1": True}.get(os.environ.get("BHE_CUDA"), placement.has_gpu_kernels())
    devices = {k.device_type for k in kernels.get_registered_kernels_for_op(f"Bhe{op}").kernel}
    assert devices == ({"CPU", "GPU"} if asked else {"CPU"})


def test_the_library_neither_needs_nor_offers_cuda():
    library = native._PACKAGE / "libbhe_ops.so"
    table = subprocess.check_output(["readelf", "-W", "-d", "--dyn-syms", library], text=True)
    assert "libtensorflow_framework" in table
    assert [w for w in table.split() if w.lstrip("[_").startswith(("cuda", "libcuda"))] == []
