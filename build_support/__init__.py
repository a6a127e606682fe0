"""What pip and Bazel need to build the package. None of it is installed."""
