"""Shorthands for the edits that goals describe."""

from ..model import Edit


def after(path: str, old: str, added: str) -> Edit:
    return Edit(path, old, old + added)


def before(path: str, old: str, added: str) -> Edit:
    return Edit(path, old, added + old)
