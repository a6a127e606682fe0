"""Compiles in parallel and only what changed, which setuptools does not do within a library."""

import contextlib
import fcntl
import hashlib
import itertools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

OBJECTS = Path("build/objects")
# Each source, with the command that compiles it.
Sources = dict[Path, list[str]]

# pip hides all that a build prints, so its backend asks for progress on the terminal itself.
progress_on_terminal = False


class CompileError(SystemExit):
    def __init__(self, command: list[str], source: Path) -> None:
        super().__init__(f"{command[0]} failed on {source}; its messages are above.")
        self.source = source


def _tool(*arguments: str) -> list[str]:
    return [*shlex.split(os.environ.get("CXX", "g++")), *arguments]


def _flags(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""))


def cxx(*flags: str) -> list[str]:
    """The command that compiles C++, for a shared library or a program."""
    return _tool("-fPIC", *flags, *_flags("CXXFLAGS"))


def joined(name: str, sources: list[Path]) -> Path:
    """One file that includes all of `sources`, so that their headers are parsed once."""
    text = "".join(f'#include "{source}"\n' for source in sources)
    path = OBJECTS / f"{name}.cc"
    OBJECTS.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return path


def _is_current(target: Path, inputs: list[Path]) -> bool:
    return target.exists() and all(
        path.exists() and path.stat().st_mtime <= target.stat().st_mtime for path in inputs
    )


def _folder_for(*words: str) -> Path:
    """A folder of its own for each command, so that other flags never reuse a result."""
    folder = OBJECTS / hashlib.sha256(repr(words).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _object_of(source: Path, command: list[str]) -> Path:
    return _folder_for(*command) / f"{'_'.join(source.with_suffix('').parts)}.o"


def _is_compiled(source: Path, command: list[str]) -> bool:
    target = _object_of(source, command)
    rule = target.with_suffix(".d")
    if not rule.exists():
        return False
    included = re.findall(r"(?<!\S)(?:\./)?((?:cc|tests)/\S+\.(?:h|cc))", rule.read_text())
    return _is_current(target, [source, *map(Path, included)])


@contextlib.contextmanager
def _alone_at(target: Path) -> Iterator[None]:
    """Builds that run side by side share objects, so one waits while another makes it."""
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _say(text: str) -> None:
    print(text, flush=True)
    if progress_on_terminal:
        with contextlib.suppress(OSError), open("/dev/tty", "w") as terminal:
            terminal.write(f"\r\033[K  tensorflow_bhe: {text} ")


def compile_all(sources: Sources) -> list[Path]:
    """Returns the objects of `sources`. They start in order, so put the slowest first."""
    due = [source for source, command in sources.items() if not _is_compiled(source, command)]
    numbers = itertools.count(1)

    def compile_one(source: Path) -> None:
        command, number = sources[source], next(numbers)
        target = _object_of(source, command)
        with _alone_at(target):
            if _is_compiled(source, command):
                return
            _say(f"[{number}/{len(due)}] compiling {source}")
            rule = str(target.with_suffix(".d"))
            files = ["-c", "-I.", "-MMD", "-MF", rule, str(source), "-o", str(target)]
            if subprocess.run([*command, *files], check=False).returncode != 0:
                raise CompileError(command, source)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        list(threads.map(compile_one, due))
    return [_object_of(source, command) for source, command in sources.items()]


def link(sources: Sources, *flags: str) -> Path:
    objects = compile_all(sources)
    command = _tool(*_flags("CXXFLAGS"), *map(str, objects), *flags, *_flags("LDFLAGS"))
    result = _folder_for(*command) / "linked"
    with _alone_at(result):
        if not _is_current(result, objects):
            subprocess.run([*command, "-o", str(result)], check=True)
    return result


def install(result: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    # Writing into a library that a process has loaded would crash that process.
    destination.unlink(missing_ok=True)
    shutil.copy(result, destination)
