"""The one way to copy a model with some of its layers replaced, for `freeze` and `compress`."""
