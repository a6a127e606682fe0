"""Makes @bhe_python, from one Python environment, and @bhe_cuda, from the CUDA toolkit."""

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

_CUDA_BUILD = """
cc_library(
    name = "runtime",
    srcs = {libraries},
    linkopts = {flags},
    linkstatic = True,
    visibility = ["//visibility:public"],
)
"""

def _python(ctx):
    return ctx.os.environ.get("PYTHON_BIN_PATH") or ctx.which("python3")

def _python_environment(ctx):
    python = _python(ctx)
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

def _cuda_toolkit(ctx):
    cuda = {"compile": [], "link": []}
    if ctx.os.environ.get("BHE_CUDA", "") not in ("", "0"):
        ctx.watch(Label("//build_support:nvcc.options"))
        result = ctx.execute([_python(ctx), ctx.path(Label("//build_support:nvcc.py"))])
        if result.return_code != 0:
            fail(result.stderr)
        cuda = json.decode(result.stdout)
        ctx.symlink(cuda["runtime"], "libcudart_static.a")
    command = " ".join(["'%s'" % word.replace("'", "'\\''") for word in cuda["compile"]])
    ctx.file("defs.bzl", "NVCC = %r\n" % command.replace("$", "$$"), executable = False)
    ctx.file("BUILD", executable = False, content = _CUDA_BUILD.format(
        libraries = repr(["libcudart_static.a"] if command else []),
        flags = repr(cuda["link"]),
    ))

_cuda_repository = repository_rule(
    _cuda_toolkit,
    environ = ["BHE_CUDA", "BHE_CUDA_ARCHS", "CUDA_HOME", "CXX", "NVCC", "PATH", "PYTHON_BIN_PATH"],
)

def tensorflow_bhe_dependencies():
    """Finds the Python named by PYTHON_BIN_PATH, else the python3 on PATH.

    Python targets run in it, unless the workspace has registered a toolchain before this call.
    With BHE_CUDA=1 it also finds nvcc.
    """
    _cuda_repository(name = "bhe_cuda")
    _python_repository(name = "bhe_python")
    native.register_toolchains("@bhe_python//:toolchain")
