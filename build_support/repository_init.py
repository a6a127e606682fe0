"""The __init__.py of the repository's folder, when another Bazel workspace uses it.

Bazel makes that folder importable under the repository's name, where it would hide the package of
the same name inside it. This hands over to the package.
"""

import sys
from importlib import util
from pathlib import Path

spec = util.spec_from_file_location(__name__, Path(__file__).parent / __name__ / "__init__.py")
assert spec is not None
assert spec.loader is not None
sys.modules[__name__] = util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[__name__])
