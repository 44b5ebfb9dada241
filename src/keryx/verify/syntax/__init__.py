"""Python, JavaScript, TypeScript, Go and Rust as syntax trees: which functions and declarations a change touches."""

from keryx.verify.syntax._edit import ChangedFunction, FileEdit, edits_of
from keryx.verify.syntax._nodes import (
    Splice,
    code_of,
    identifiers,
    is_literal,
    parts,
    spliced,
    statements,
    text_of,
    walk,
)
from keryx.verify.syntax._source import Function, Language, Source, is_test_named, language_of, parse

__all__ = [
    "ChangedFunction",
    "FileEdit",
    "Function",
    "Language",
    "Source",
    "Splice",
    "code_of",
    "edits_of",
    "identifiers",
    "is_literal",
    "is_test_named",
    "language_of",
    "parse",
    "parts",
    "spliced",
    "statements",
    "text_of",
    "walk",
]
