"""OpenCode as a runner."""
