"""The build backend: setuptools, with TensorFlow and nvcc required only where they are missing."""

from typing import Any

from setuptools.build_meta import (
    build_editable,
    build_sdist,
    build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

from build_support import compiler, nvcc, target

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

compiler.progress_on_terminal = True


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return [*target.build_requirements(), *nvcc.requirements()]


get_requires_for_build_editable = get_requires_for_build_wheel
