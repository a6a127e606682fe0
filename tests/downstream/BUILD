py_test(
    name = "uses_package",
    size = "small",
    srcs = ["uses_package.py"],
    deps = ["@tensorflow_bhe"],
)

cc_test(
    name = "uses_ops",
    size = "small",
    srcs = ["uses_ops.cc"],
    copts = [
        "-std=c++17",
        "-DNDEBUG",
    ],
    deps = ["@tensorflow_bhe//:ops"],
)
