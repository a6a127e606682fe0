"""Inference-only copies that need no custom op."""
