# Sources are found by folder, as in build_support/libraries.py, so neither build lists files.
load("@bhe_cuda//:defs.bzl", "NVCC")
load("@bhe_python//:defs.bzl", "COPTS")

cc_library(
    name = "core",
    srcs = glob(["cc/core/*/*.cc"]),
    hdrs = glob(["cc/core/*/*.h"]),
    copts = COPTS,
    linkstatic = True,
)

CUDA_SOURCES = glob(["cc/cuda/*.cc"]) if NVCC else []

[genrule(
    name = source + "_object",
    srcs = [source] + glob([
        "cc/core/*/*.h",
        "cc/cuda/*.h",
    ]),
    outs = [source + ".pic.o"],
    cmd = "{0} -I$$(dirname $(location {1}))/../.. -c $(location {1}) -o $@".format(NVCC, source),
) for source in CUDA_SOURCES]

# Empty without --config=cuda.
cc_library(
    name = "cuda",
    srcs = [source + ".pic.o" for source in CUDA_SOURCES],
    hdrs = glob(["cc/cuda/*.h"]),
    linkstatic = True,
    deps = [
        ":core",
        "@bhe_cuda//:runtime",
    ],
)

# Each group compiles as one file, since TensorFlow's headers take far longer than these sources.
JOINED = {
    "ops_and_kernels": glob([
        "cc/kernels/cpu/*.cc",
        "cc/ops/*.cc",
    ]),
    "gpu_kernels": glob(["cc/kernels/gpu/*.cc"]) if NVCC else [],
}

[genrule(
    name = "join_" + name,
    outs = [name + ".cc"],
    cmd = "touch $@" + "".join(["; echo '#include \"%s\"' >> $@" % source for source in sources]),
) for name, sources in JOINED.items()]

# The ops and their kernels, to link into a C++ program such as a server.
cc_library(
    name = "ops",
    srcs = [name + ".cc" for name in JOINED],
    copts = COPTS + ["-O2"],
    linkstatic = True,
    textual_hdrs = glob([
        "cc/kernels/**",
        "cc/ops/*",
    ]),
    visibility = ["//visibility:public"],
    deps = [
        ":core",
        ":cuda",  # Before TensorFlow; build_support/libraries.py says why.
        "@bhe_python//:tensorflow",
    ],
    alwayslink = True,
)

cc_binary(
    name = "tensorflow_bhe/libbhe_ops.so",
    linkshared = True,
    deps = [":ops"],
)

cc_binary(
    name = "tensorflow_bhe/_core.so",
    srcs = glob(["cc/python/*"]),
    copts = COPTS + ["-O1"],
    linkshared = True,
    deps = [
        ":core",
        "@bhe_python//:pybind11",
    ],
)

genrule(
    name = "tensorflow_version",
    srcs = ["@bhe_python//:tensorflow_version.txt"],
    outs = ["tensorflow_bhe/tensorflow_version.txt"],
    cmd = "cp $< $@",
)

genrule(
    name = "repository_init",
    srcs = ["//build_support:repository_init.py"],
    outs = ["__init__.py"],
    cmd = "cp $< $@",
)

py_library(
    name = "tensorflow_bhe",
    srcs = glob(["tensorflow_bhe/**/*.py"]) +
           ([":repository_init"] if repository_name() == "@tensorflow_bhe" else []),
    data = [
        ":tensorflow_bhe/_core.so",
        ":tensorflow_bhe/libbhe_ops.so",
        ":tensorflow_version",
    ],
    imports = ["."],
    visibility = ["//visibility:public"],
)

cc_test(
    name = "core_test",
    srcs = glob(["tests/cc/**"]),
    copts = COPTS,
    deps = [":core"],
)

# The CUDA kernels on the simulated grid.
cc_test(
    name = "cuda_test",
    srcs = glob([
        "cc/cuda/*",
        "tests/cc/*.h",
        "tests/cc/main.cc",
        "tests/cuda/*",
    ]),
    copts = COPTS,
    deps = [":core"],
)

py_test(
    name = "python_test",
    size = "enormous",
    srcs = glob(
        ["tests/**/*.py"],
        exclude = ["tests/downstream/**"],
    ),
    data = glob([
        "CHANGELOG.md",
        "README.md",
        "cc/**",
        "docs/**",
        "examples/*.c",
        "examples/*.py",
        "benchmarks/*.py",
        "pyproject.toml",
        "tests/saved/**",
    ]) + ["//build_support:nvcc"],
    env = {"BHE_CUDA": "1" if NVCC else "0"},
    legacy_create_init = False,
    main = "tests/bazel_main.py",
    deps = [":tensorflow_bhe"],
)
