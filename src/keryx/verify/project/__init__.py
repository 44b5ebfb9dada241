"""A project's own way of working: its test commands, and its installs and builds."""
