"""Tells that a model is being traced for LiteRT or ONNX. Neither says so, except by its frames."""

import sys
import traceback
from typing import NamedTuple

KERAS_MODULES = _LITERT, _ONNX = "keras.src.export.litert", "keras.src.export.onnx"


class Converter(NamedTuple):
    name: str
    has_xor: bool  # Of int32.


def converter_at_work() -> Converter | None:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__")
        if module in (_LITERT, "tensorflow.lite.python.lite"):
            return Converter("LiteRT", True)
        if module in (_ONNX, "tf2onnx.convert"):
            opset = frame.f_locals.get("opset") or frame.f_locals.get("opset_version") or 0
            return Converter("ONNX", opset >= 18)
    return None
