workspace(name = "tensorflow_bhe")

load("//build_support:workspace.bzl", "tensorflow_bhe_dependencies")

tensorflow_bhe_dependencies()
