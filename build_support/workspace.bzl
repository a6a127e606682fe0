"""Makes @bhe_python: the headers, TensorFlow and interpreter of one Python environment."""

_BUILD = """
load("@bazel_tools//tools/python:toolchain.bzl", "py_runtime_pair")

package(default_visibility = ["//visibility:public"])

exports_files(["tensorflow_version.txt"])

cc_library(
    name = "tensorflow",
    srcs = ["libtensorflow_framework.so.2"],
    hdrs = glob(["tensorflow/**"]),
    defines = {defines},
    includes = {includes},
)

cc_library(
    name = "pybind11",
    hdrs = glob(["pybind11/**", "python/**"]),
    includes = ["pybind11", "python"],
)

py_runtime(
    name = "runtime",
    interpreter_path = {python},
    python_version = "PY3",
)

py_runtime_pair(
    name = "runtimes",
    py3_runtime = ":runtime",
)

toolchain(
    name = "toolchain",
    toolchain = ":runtimes",
    toolchain_type = "@bazel_tools//tools/python:toolchain_type",
)
"""

def _python_environment(ctx):
    python = ctx.os.environ.get("PYTHON_BIN_PATH") or ctx.which("python3")
    result = ctx.execute([python, ctx.path(Label("//build_support:probe.py"))])
    if result.return_code != 0:
        fail("%s did not run; set PYTHON_BIN_PATH to a Python.\n%s" % (python, result.stderr))
    found = json.decode(result.stdout.splitlines()[-1])
    tensorflow = found["tensorflow"]
    if not tensorflow or not found["pybind11_include"]:
        fail("%s needs tensorflow and pybind11: pip install them, or set PYTHON_BIN_PATH" % python)

    root = tensorflow["include_dirs"][0]
    ctx.symlink(root, "tensorflow")
    ctx.symlink(tensorflow["library"], "libtensorflow_framework.so.2")
    ctx.symlink(found["pybind11_include"], "pybind11")
    ctx.symlink(found["python_include"], "python")
    ctx.watch(root + "/tensorflow/core/public/release_version.h")  # Runs again after an upgrade.
    ctx.file("tensorflow_version.txt", tensorflow["version"], executable = False)
    ctx.file("defs.bzl", "COPTS = %r\n" % found["compile_flags"], executable = False)
    ctx.file("BUILD", executable = False, content = _BUILD.format(
        defines = repr(tensorflow["defines"]),
        includes = repr(["tensorflow" + path[len(root):] for path in tensorflow["include_dirs"]]),
        python = repr(found["python"]),
    ))

_python_repository = repository_rule(
    _python_environment,
    environ = ["PATH", "PYTHON_BIN_PATH"],
)

def tensorflow_bhe_dependencies():
    """Finds the Python named by PYTHON_BIN_PATH, else the python3 on PATH.

    Python targets run in it, unless the workspace has registered a toolchain before this call.
    """
    _python_repository(name = "bhe_python")
    native.register_toolchains("@bhe_python//:toolchain")
