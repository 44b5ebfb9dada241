"""Codex as a runner."""
