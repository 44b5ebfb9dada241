"""Calling a plugin's code, which always runs in a child process."""
