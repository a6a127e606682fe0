"""What opens older files. Nothing that writes today's files imports it."""

from tensorflow_bhe._formats import codes_version_1, frozen_version_1, moved  # noqa: F401
