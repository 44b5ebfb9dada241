"""The command line. Modules that are slow to load are imported by the commands that need them."""

from keryx.cli._app import build_app, run_app

__all__ = ["build_app", "run_app"]
