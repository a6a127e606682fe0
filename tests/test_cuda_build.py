"""How a build finds nvcc, and what it makes with it."""

import json
import os
import subprocess
import sys
import tempfile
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


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def find(tmp_path):
    """Runs the search on a made-up machine: its toolkit, its GPUs, and NVIDIA's wheel."""

    def run(release="12.9", runtime=True, gpus=("8.6, 580.1",), wheel=False, ask=(), **variables):
        root = Path(tempfile.mkdtemp(dir=tmp_path))
        folder, site = root / "a toolkit", root / "site"
        if release:
            write_program(folder / "nvcc", NVCC.format(release=release, folder=folder))
            if runtime:
                (folder / "libcudart_static.a").touch()
        if gpus:
            lines = ["#!/bin/sh", "echo compute_cap, driver_version", *(f"echo {x}" for x in gpus)]
            write_program(folder / "nvidia-smi", "\n".join(lines))
        if wheel:
            # As in the real wheels, nvcc names a lib64 that is not there.
            text = NVCC.format(release="13.0", folder=site / "lib64")
            write_program(site / "nvidia/bin/nvcc", text)
            write_program(site / "nvidia/lib/libcudart_static.a", "")
            write_program(site / "nvidia_cuda_nvcc-13.0.dist-info/RECORD", "nvidia/bin/nvcc,,")
        environment = {"PATH": folder, "CUDA_HOME": root, "PYTHONPATH": site, **variables}
        result = subprocess.run(
            [sys.executable, "-S", SCRIPT, *ask], env=environment, capture_output=True, text=True
        )
        if result.returncode != 0:
            return result.stderr
        return result.stdout.split() if ask else json.loads(result.stdout)

    return run


def codes(cuda):
    return [flag.split("code=")[-1] for flag in cuda["compile"] if flag.startswith("-gencode")]


def test_a_toolkit_on_the_path_is_used(find):
    cuda = find()
    assert cuda["release"] == "12.9"
    assert cuda["runtime"].endswith("a toolkit/libcudart_static.a")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "sm_86 compute_86"),
        ({"gpus": ["9.0, 550.1", "7.5, 550.1", "5.2, 550.1"]}, "sm_75 sm_90 compute_90"),
        ({"gpus": ["14.0, 700.1"]}, "compute_90"),  # Newer than the toolkit.
        ({"BHE_CUDA": "1"}, "sm_75 sm_80 sm_90 sm_120 compute_90"),
        ({"BHE_CUDA": "1", "gpus": []}, "sm_75 sm_80 sm_90 sm_120 compute_90"),
        ({"NVCC": "nvcc", "gpus": []}, "sm_75 sm_80 sm_90 sm_120 compute_90"),
        ({"BHE_CUDA_ARCHS": "75,86", "gpus": []}, "sm_75 sm_86 compute_86"),
    ],
)
def test_only_this_machines_gpus_are_compiled_for_unless_asked(find, options, expected):
    assert codes(find(**options)) == expected.split()


@pytest.mark.parametrize(
    ("options", "fetched"),
    [
        ({"release": None}, True),
        ({"release": "11.8"}, True),
        ({"release": None, "gpus": [], "BHE_CUDA": "1"}, True),
        ({}, False),
        ({"release": None, "gpus": []}, False),
        ({"release": None, "BHE_CUDA": "0"}, False),
        ({"release": None, "gpus": ["8.6, 550.1"]}, False),
        ({"release": None, "gpus": ["7.0, 580.1"]}, False),
    ],
)
def test_nvidias_wheels_stand_in_for_a_toolkit(find, options, fetched):
    assert ("nvidia-cuda-nvcc==13.0.*" in find(**options, ask=["--requirements"])) == fetched
    if fetched:
        assert find(**options, wheel=True)["compile"][0].endswith("site/nvidia/bin/nvcc")
        assert find(**options, wheel=True, ask=["--requirements"]) == []


@pytest.mark.parametrize(
    "options",
    [
        {"BHE_CUDA": "0"},
        {"gpus": []},
        {"gpus": ["5.2, 470.1"]},
        {"gpus": ["7.0, 580.1"]},
        {"release": "11.8"},
        {"release": "13.0", "gpus": ["8.6, 550.1"]},
        {"runtime": False},
    ],
)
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
