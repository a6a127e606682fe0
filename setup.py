"""The native half of the pip build."""

import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))

from build_support import compiler, libraries, target

CORE_MODULE = "tensorflow_bhe._core"
OP_LIBRARY = "tensorflow_bhe.libbhe_ops"
TENSORFLOW = target.find_tensorflow()


class BuildNative(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        # TensorFlow loads the op library, not Python, so it carries no interpreter tag.
        if OP_LIBRARY.endswith(fullname):
            return str(Path(*fullname.split("."))) + ".so"
        return str(super().get_ext_filename(fullname))

    def build_extensions(self) -> None:
        for name, library in zip((OP_LIBRARY, CORE_MODULE), libraries.package(), strict=True):
            compiler.install(library, Path(self.get_ext_fullpath(name)))

    def run(self) -> None:
        super().run()
        package = Path(self.get_ext_fullpath(OP_LIBRARY)).parent
        (package / "tensorflow_version.txt").write_text(target.describe_tensorflow()["version"])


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
