exports_files([
    "probe.py",
    "repository_init.py",
])
