"""A plugin's function as a runner."""
