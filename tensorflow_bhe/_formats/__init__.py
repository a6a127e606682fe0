"""What opens older files. Nothing that writes today's files imports it."""

from tensorflow_bhe._formats import frozen_version_1, moved  # noqa: F401
