"""The dynamic-dimension embedding variable."""
