exports_files([
    "probe.py",
    "repository_init.py",
])

filegroup(
    name = "nvcc",
    srcs = [
        "nvcc.options",
        "nvcc.py",
    ],
    visibility = ["//:__pkg__"],
)
