"""Bazel loads this for every workspace. Nothing here is written in Java."""

def rules_java_dependencies():
    pass

def rules_java_toolchains():
    pass
