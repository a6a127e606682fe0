"""The files that the command is given."""

import importlib
import sys
import zipfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import keras


class InputError(ValueError):
    """The message tells the user what to change."""


def require(*packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        raise InputError(f"this needs {', '.join(missing)}; run pip install {' '.join(missing)}")


def require_file(path: str) -> None:
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder; name one file")
    if not Path(path).is_file():
        raise InputError(f"there is no file {path}")


def load_model(path: str, modules: Sequence[str], compiled: bool = False) -> keras.Layer:
    """`modules` register the model's own classes."""
    require_file(path)
    if not path.endswith(".keras") or not zipfile.is_zipfile(path):
        raise InputError(f'{path} is not a whole .keras file; make one with model.save("m.keras")')
    if modules:
        sys.path.insert(0, "")
    for module in modules:
        if module.endswith(".py") or not all(map(str.isidentifier, module.split("."))):
            raise InputError(f"--import is {module}; use a module's name, as in my_package.layers")
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise InputError(f"cannot import {module}: {error}") from None
    try:
        return keras.saving.load_model(Path(path).resolve(), compile=compiled)
    except (KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        cause: BaseException = error
        while cause.__context__ is not None and not cause.__suppress_context__:
            cause = cause.__context__
        if "safe_mode" in str(cause):
            raise InputError(
                f"{path} has a Python lambda, and loading that would run code from the file; "
                "replace it with a registered layer or function"
            ) from None
        raise InputError(
            f"cannot load {path}: {str(cause).partition('Full object config')[0][:600]}\nIf the "
            "model has classes of its own, name the module that registers them with --import"
        ) from None
