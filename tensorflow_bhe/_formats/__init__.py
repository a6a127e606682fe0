"""What opens older files. Nothing that writes today's files imports it."""
