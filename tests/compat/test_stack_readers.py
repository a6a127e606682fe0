"""A function that reads its callers' frames fails silently if they change, so each has a canary."""

import ast
from pathlib import Path

import tensorflow_bhe as bhe

TESTS = Path(__file__).parents[1]
# Each function, with a test that fails if it no longer finds what it looks for.
CANARIES = {
    "_optimizers_locals": "compat/test_keras_internals.py::test_canary",
    "converter_at_work": "frozen/test_converters.py::test_an_export_that_could_not_run_is_refused",
    "_refuse_older_optimizers": "legacy/test_keras_2.py::test_an_unwrapped_optimizer_is_refused",
    "calling_layer": "legacy/test_keras_2.py::test_a_helper_may_be_named_as_a_method_of_keras_is",
    "is_asking": "legacy/test_keras_2.py::test_a_model_fits_resumes_from_a_checkpoint_and_exports",
    "_gather_saveables_for_checkpoint": (
        "legacy/test_v1_graphs.py::test_a_saver_with_a_var_list_saves_the_table_too"
    ),
    "_lookup_dependency": "test_released_objects.py::test_a_frozen_model_loads_both_ways",
}


def test_each_function_that_reads_the_stack_has_a_canary():
    trees = (ast.parse(path.read_text()) for path in Path(bhe.__file__).parent.glob("**/*.py"))
    functions = (x for tree in trees for x in ast.walk(tree) if isinstance(x, ast.FunctionDef))
    reading = {
        function.name
        for function in functions
        for node in ast.walk(function)
        if isinstance(node, ast.Attribute) and node.attr in ("_getframe", "currentframe", "f_back")
    }
    assert reading == CANARIES.keys()
    for canary in CANARIES.values():
        path, name = canary.split("::")
        assert f"def {name}(" in (TESTS / path).read_text()
