"""The command line. Modules that are slow to load are imported by the commands that need them."""

from keryx.cli._app import app, main

__all__ = ["app", "main"]
