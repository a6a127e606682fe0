"""The `tensorflow-bhe` command. Its dependencies are in the extra `tools`."""
