"""Bazel loads this for every workspace. Nothing here is written in Java."""

def local_java_repository(**_attrs):
    pass
