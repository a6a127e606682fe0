"""Compiles in parallel and only what changed, which setuptools does not do within a library."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

OBJECTS = Path("build/objects")


class CompileError(SystemExit):
    pass


def _tool(*arguments: str) -> list[str]:
    return [*shlex.split(os.environ.get("CXX", "g++")), *arguments]


def cxx(*flags: str) -> list[str]:
    """The command that compiles C++ for a shared library."""
    return _tool("-fPIC", *flags, *shlex.split(os.environ.get("CXXFLAGS", "")))


def _is_current(target: Path, inputs: list[Path]) -> bool:
    return target.exists() and all(
        path.exists() and path.stat().st_mtime <= target.stat().st_mtime for path in inputs
    )


def _folder_for(*words: str) -> Path:
    """A folder of its own for each command, so that other flags never reuse a result."""
    folder = OBJECTS / hashlib.sha256(repr(words).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _compile(source: Path, command: list[str]) -> Path:
    target = _folder_for(*command) / f"{source.parent.name}_{source.stem}.o"
    rule = target.with_suffix(".d")
    headers = re.findall(r"cc/\S+\.h", rule.read_text()) if rule.exists() else []
    if not (rule.exists() and _is_current(target, [source, *map(Path, headers)])):
        print(f"compiling {source}", flush=True)
        files = ["-c", "-I.", "-MMD", "-MF", str(rule), str(source), "-o", str(target)]
        if subprocess.run([*command, *files], check=False).returncode != 0:
            raise CompileError(f"{command[0]} failed on {source}; its messages are above.")
    return target


def compile_all(sources: dict[Path, list[str]]) -> list[Path]:
    """Returns the objects of `sources`, each compiled by its own command."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(_compile, sources, sources.values()))


def build_library(sources: dict[Path, list[str]], link_flags: list[str]) -> Path:
    objects = compile_all(sources)
    command = _tool("-shared", *map(str, objects), *link_flags)
    command += shlex.split(os.environ.get("LDFLAGS", ""))
    library = _folder_for(*command) / "library.so"
    if not _is_current(library, objects):
        subprocess.run([*command, "-o", str(library)], check=True)
    return library


def install(library: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    # Writing into a library that a process has loaded would crash that process.
    destination.unlink(missing_ok=True)
    shutil.copy(library, destination)
