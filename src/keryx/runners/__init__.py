"""Runners, which do a task's attempts. Each kind has a folder, and `registry` lists them."""
