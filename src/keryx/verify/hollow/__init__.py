"""Hollow work that is plain in the diff: found on the syntax tree, and only in what was added or removed."""
