"""Prints, as JSON, what a build needs to know about this Python environment.

pip's and Bazel's builds both run it, as a script, under the interpreter to describe. With --quick,
it tells only which TensorFlow is installed.
"""

import json
import sys
import sysconfig
from importlib import metadata, util
from pathlib import Path
from typing import Any

# What both builds compile every file with. Without fused multiply-adds all instruction
# sets give the same bits, and without errno square roots vectorize.
# NDEBUG changes the layout of some of TensorFlow's classes.
COMPILE_FLAGS = [
    "-std=c++17",
    "-O3",
    "-DNDEBUG",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fvisibility=hidden",
    "-Wall",
    "-Wno-psabi",
]


def installed_tensorflow() -> dict[str, str] | None:
    """The distribution and the version, if there is one. Importing it would take seconds."""
    installed = {}
    for name in ("tensorflow", "tensorflow-cpu", "tf-nightly", "tf-nightly-cpu"):
        for distribution in metadata.distributions(name=name):
            installed[name] = distribution.version
    if not installed:
        return None
    name, version = next(iter(installed.items()))
    if len(installed) > 1:
        import tensorflow as tf

        # Distributions overwrite each other's files; prefer the one that is imported.
        version = tf.__version__
        name = min(installed, key=lambda name: installed[name] != version)
    return {"distribution": name, "version": version}


def describe_tensorflow() -> dict[str, Any] | None:
    """How to compile and link against the installed TensorFlow, if there is one."""
    if installed_tensorflow() is None:
        return None

    import tensorflow as tf

    include = Path(tf.sysconfig.get_include())
    return {
        "version": tf.__version__,
        "include_dirs": [str(include), str(include / "external/farmhash_archive/src")],
        "defines": [flag[2:] for flag in tf.sysconfig.get_compile_flags() if flag[:2] == "-D"],
        "library": str(Path(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2")),
    }


def pybind11_include() -> str | None:
    if util.find_spec("pybind11") is None:
        return None
    import pybind11

    return str(pybind11.get_include())


if __name__ == "__main__":
    description = {
        "python": sys.executable,
        "python_include": sysconfig.get_path("include"),
        "pybind11_include": pybind11_include(),
        "tensorflow": installed_tensorflow() if "--quick" in sys.argv else describe_tensorflow(),
        "compile_flags": COMPILE_FLAGS,
    }
    print(json.dumps(description))
