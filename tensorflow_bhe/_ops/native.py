"""Loads the two compiled libraries, once it is clear that they fit this TensorFlow."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import tensorflow as tf

__all__ = ["core", "ops"]

# Not resolved: under Bazel the libraries lie beside the link, not beside its target.
_PACKAGE = Path(__file__).parents[1]


def _check_build() -> None:
    stamp = _PACKAGE / "tensorflow_version.txt"
    if not stamp.exists():
        raise ImportError(
            f"{_PACKAGE} holds tensorflow_bhe's sources but no compiled ops. Run `make native` in "
            "the checkout, or `pip install .` and then start Python from another folder."
        )
    built = stamp.read_text().strip()
    # In another minor version the library fails to link or, worse, corrupts memory.
    if built.split(".")[:2] != tf.__version__.split(".")[:2]:
        raise ImportError(
            f"tensorflow_bhe was built against TensorFlow {built}, but TensorFlow "
            f"{tf.__version__} is installed. Rebuild it from its checkout, sdist or git URL:\n"
            "    pip install --force-reinstall --no-deps --no-cache-dir <path or URL>"
        )


_check_build()
ops = tf.load_op_library(str(_PACKAGE / "libbhe_ops.so"))
if TYPE_CHECKING:
    import tensorflow_bhe._core as core
else:
    core = import_module("tensorflow_bhe._core")
# Refuses a wrong BHE_SIMD now, and not in the middle of a training step.
core.active_isa()
