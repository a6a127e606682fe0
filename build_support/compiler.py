"""Compiles in parallel and only what changed, which setuptools does not do within a library."""

import hashlib
import os
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

OBJECTS = Path("build/objects")


def _tool(*arguments: str) -> list[str]:
    return [*shlex.split(os.environ.get("CXX", "g++")), *arguments]


def _is_current(target: Path, inputs: list[Path]) -> bool:
    return target.exists() and all(
        path.exists() and path.stat().st_mtime <= target.stat().st_mtime for path in inputs
    )


def _folder_for(*words: str) -> Path:
    """A folder of its own for each command, so that other flags never reuse a result."""
    folder = OBJECTS / hashlib.sha256(repr(words).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _compile(source: Path, flags: list[str]) -> Path:
    command = _tool("-c", "-fPIC", "-I.", *flags, *shlex.split(os.environ.get("CXXFLAGS", "")))
    target = _folder_for(*command) / f"{source.parent.name}_{source.stem}.o"
    rule = target.with_suffix(".d")
    headers = re.findall(r"cc/\S+\.h", rule.read_text()) if rule.exists() else []
    if not (rule.exists() and _is_current(target, [source, *map(Path, headers)])):
        print(f"compiling {source}", flush=True)
        subprocess.run([*command, "-MMD", str(source), "-o", str(target)], check=True)
    return target


def build_library(sources: dict[Path, list[str]], link_flags: list[str]) -> Path:
    """Returns a shared library made of `sources`, each compiled with its own flags."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(_compile, sources, sources.values()))
    command = _tool("-shared", *map(str, objects), *link_flags)
    command += shlex.split(os.environ.get("LDFLAGS", ""))
    library = _folder_for(*command) / "library.so"
    if not _is_current(library, objects):
        subprocess.run([*command, "-o", str(library)], check=True)
    return library
