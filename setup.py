"""The native half of the pip build. BUILD finds the same sources, by the same folders."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))

from build_support import compiler, probe, target

CORE_MODULE = "tensorflow_bhe._core"
OP_LIBRARY = "tensorflow_bhe.libbhe_ops"
TENSORFLOW = target.find_tensorflow()


def sources(folder: str, *flags: str) -> dict[Path, list[str]]:
    return {path: [*probe.COMPILE_FLAGS, *flags] for path in sorted(Path(folder).glob("*.cc"))}


def system_includes(*folders: str) -> list[str]:
    return [f"-isystem{folder}" for folder in folders]


class BuildNative(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        # TensorFlow loads the op library, not Python, so it carries no interpreter tag.
        if OP_LIBRARY.endswith(fullname):
            return str(Path(*fullname.split("."))) + ".so"
        return str(super().get_ext_filename(fullname))

    def build_extension(self, ext: Extension) -> None:
        if TENSORFLOW is None:
            raise SystemExit(
                "TensorFlow is not installed, and this build cannot fetch it. Run "
                f"pip install '{target.DEFAULT_REQUIREMENT}' first."
            )
        if ext.name == CORE_MODULE:
            flags = system_includes(pybind11.get_include(), sysconfig.get_path("include"))
            files, link_flags = sources("cc/python", *flags), []
        else:
            flags = system_includes(*TENSORFLOW["include_dirs"])
            flags += [f"-D{define}" for define in TENSORFLOW["defines"]]
            # An upgrade in place changes the headers but not their paths; this rebuilds then.
            flags.append(f"-DBHE_BUILT_AGAINST={TENSORFLOW['version']}")
            files = sources("cc/kernels", *flags) | sources("cc/ops", *flags)
            link_flags = [TENSORFLOW["library"]]
        library = compiler.build_library(files | sources("cc/core"), link_flags)
        destination = Path(self.get_ext_fullpath(ext.name))
        destination.parent.mkdir(parents=True, exist_ok=True)
        # Writing into a library that a process has loaded would crash that process.
        destination.unlink(missing_ok=True)
        shutil.copy(library, destination)

    def run(self) -> None:
        super().run()
        assert TENSORFLOW is not None
        package = Path(self.get_ext_fullpath(OP_LIBRARY)).parent
        (package / "tensorflow_version.txt").write_text(TENSORFLOW["version"])


setup(
    ext_modules=[Extension(OP_LIBRARY, sources=[]), Extension(CORE_MODULE, sources=[])],
    cmdclass={"build_ext": BuildNative},
    install_requires=[
        # Only an sdist is made without TensorFlow, and its metadata marks this as dynamic.
        target.install_requirement(TENSORFLOW) if TENSORFLOW else target.DEFAULT_REQUIREMENT,
        "keras>=3.12,<4",
        "numpy",
    ],
)
