"""Writes a compressed model in the format that its file's name asks for."""

import contextlib
import io
import os
import tempfile
from pathlib import Path

import keras

from tensorflow_bhe._frozen.freeze import freeze
from tensorflow_bhe._models.tracing import likely_inputs
from tensorflow_bhe._tools.files import InputError, require

# A name without a suffix is the folder of a SavedModel.
_SUFFIXES = ".keras", ".onnx", ".tflite", ""
_SAVED_MODEL = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}


def check_output(path: Path) -> None:
    if path.suffix not in _SUFFIXES:
        raise InputError(
            f"{path} is no .keras, .onnx or .tflite file; use a name that ends so, or one without "
            "a suffix for a SavedModel"
        )
    is_taken = path.exists() and path.is_dir() == bool(path.suffix)
    if is_taken or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}; use a new name in a writable folder")
    if path.is_dir() and not (path.name and _SAVED_MODEL.issuperset(os.listdir(path))):
        raise InputError(f"{path} holds files that would be lost; name a new folder")
    if path.suffix == ".onnx":
        require("tf2onnx")


def write(model: keras.Layer, path: Path) -> None:
    """A failure leaves what was there before, and never half a file."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        whole = Path(folder, f"small{path.suffix}")
        if path.suffix == ".keras":
            keras.saving.save_model(model, whole)
        else:
            with contextlib.redirect_stdout(io.StringIO()):  # The converters ignore `verbose`.
                _export(model, whole)
        if path.is_dir():
            path.replace(Path(folder, "old"))
        whole.replace(path)


def _export(model: keras.Layer, path: Path) -> None:
    frozen = freeze(model, target="portable" if path.suffix else "tensorflow")
    if path.suffix == ".onnx":
        signature = [next(likely_inputs(frozen))]  # Keras asks for it if the model was not called.
        frozen.export(str(path), "onnx", False, signature, opset_version=18)
    else:
        frozen.export(str(path), "litert" if path.suffix else "tf_saved_model", verbose=False)


def bytes_in(path: Path) -> int:
    files = (each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]
    return sum(each.stat().st_size for each in files)
