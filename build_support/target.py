"""Chooses the TensorFlow to build against, since an op loads only in that minor version."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

DEFAULT_REQUIREMENT = "tensorflow==2.22.*"
OLDEST_VERSION = (2, 21)


@cache
def _probe(users: bool, *arguments: str) -> dict[str, Any] | None:
    # pip hides the user's packages from a build through PYTHON* variables; -E ignores them.
    python = [sys.executable, *(["-E"] if users else [])]
    command = [*python, str(Path(__file__).with_name("probe.py")), *arguments]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    tensorflow: dict[str, Any] | None = json.loads(output.splitlines()[-1])["tensorflow"]
    return tensorflow


def _users_tensorflow() -> dict[str, Any] | None:
    return None if os.environ.get("BHE_TENSORFLOW") else _probe(True, "--quick")


def build_requirements() -> list[str]:
    """What the build must install: nothing if the user's own TensorFlow will serve."""
    if _users_tensorflow():
        return []
    return [os.environ.get("BHE_TENSORFLOW") or DEFAULT_REQUIREMENT]


def find_tensorflow() -> dict[str, Any] | None:
    """The user's TensorFlow, else the one that `build_requirements` brought."""
    tensorflow = _users_tensorflow() or _probe(False, "--quick")
    if tensorflow and minor_version(tensorflow) < OLDEST_VERSION:
        oldest = "{}.{}".format(*OLDEST_VERSION)
        raise SystemExit(
            f"tensorflow_bhe needs TensorFlow {oldest} or later, but found "
            f"{tensorflow['version']}. Upgrade it first: "
            f"pip install '{tensorflow['distribution']}>={oldest}'"
        )
    return tensorflow


def describe_tensorflow() -> dict[str, Any]:
    """The flags and files of the TensorFlow that `find_tensorflow` gives."""
    tensorflow = _probe(_users_tensorflow() is not None)
    if tensorflow is None:
        raise SystemExit(
            "TensorFlow is not installed, and this build cannot fetch it. Run "
            f"pip install '{DEFAULT_REQUIREMENT}' first."
        )
    return tensorflow


def minor_version(tensorflow: dict[str, Any]) -> tuple[int, int]:
    major, minor = tensorflow["version"].split(".")[:2]
    return int(major), int(minor)


def install_requirement(tensorflow: dict[str, Any]) -> str:
    """Pins the wheel to the distribution and the minor version that it was built against."""
    return "{}=={}.{}.*".format(tensorflow["distribution"], *minor_version(tensorflow))
