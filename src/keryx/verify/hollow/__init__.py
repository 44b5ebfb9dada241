"""Hollow work that is plain in the diff: found on the syntax tree, and only in what was added or removed."""

from keryx.verify.hollow._hollow import hollow_work
from keryx.verify.hollow._placeholders import is_bodiless

__all__ = ["hollow_work", "is_bodiless"]
