"""The command line. Modules that are slow to load are imported by the commands that need them."""
