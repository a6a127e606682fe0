import os
import subprocess
import sys

import gpu
import hypothesis
import keras
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use a GPU, or else simulate one")


def pytest_configure(config):
    gpu.set_up(config.getoption("gpu"))


def pytest_report_header():
    return f"GPU: {gpu.kind}"


def pytest_runtest_setup(item):
    if keras.__version__.startswith("3.12."):
        if item.get_closest_marker("saved_by_later_keras"):
            pytest.skip("Keras 3.12 cannot load a Dense that a later Keras saved")
        if "litert" in item.name.lower() or item.name.endswith("it_says[serving.md]"):
            pytest.skip("Keras 3.12 does not export to LiteRT")
    if gpu.kind and (mark := item.get_closest_marker("cpu_only")):
        pytest.skip(*mark.args)
    if gpu.kind == "simulated" and "python" in item.fixturenames:
        pytest.skip("a new process has no simulated GPU")
    if gpu.kind == "simulated" and {"slow", "not_simulated"} & {
        m.name for m in item.iter_markers()
    }:
        pytest.skip("too slow to repeat on the simulated GPU")


@pytest.fixture(autouse=True)
def _fresh_keras():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture
def python(tmp_path):
    """Runs code in a new process, in `tmp_path`, and returns what it printed."""

    def run(code, status=0, **variables):
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        result = subprocess.run(
            [sys.executable, "-c", code],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": path, **variables},
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == status, result.stderr
        return result.stdout

    return run
