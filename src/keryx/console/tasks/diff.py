"""The lines of a file's diff as HTML, in syntax colours, with the proof's marks among them."""

import functools
import posixpath
import time
from typing import NamedTuple

from markupsafe import Markup
from pygments import token
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename

from keryx.console.rendering import exact
from keryx.tasks.views.task_operations import DiffLine, FileDiff
from keryx.verify.records import FunctionResult

_SECONDS_FOR_COLOURS, _LONGEST_COLOURED_LINE = 0.5, 2_000
_CLASSES = {
    "muted": (token.Comment,),
    "keyword": (token.Keyword, token.Operator.Word, token.Name.Tag),
    "string": (token.String,),
    "constant": (token.Number, token.Name.Builtin, token.Name.Constant, token.Name.Attribute),
    "title": (token.Name.Function, token.Name.Class, token.Name.Decorator, token.Generic.Heading),
}
Pieces = list[tuple[str | None, str]]
"""A line's text, each piece with the class of its colour."""


class Row(NamedTuple):
    line: DiffLine
    html: Markup
    untested: list[FunctionResult]
    """The functions that begin here, or above what is shown."""


def rows_of(diff: FileDiff) -> list[Row]:
    lexer = find_lexer_class_for_filename(posixpath.basename(diff.file.path))
    last_removed = max((each.old or 0 for each in diff.lines if each.kind == "removed"), default=0)
    last_new = max((each.new or 0 for each in diff.lines), default=0)
    after = _coloured(lexer(), diff.after, last_new) if lexer else {}
    before = _coloured(lexer(), diff.before, last_removed) if lexer else {}
    rows, unmarked = [], list(diff.file.untested)
    for line in diff.lines:
        pieces = after.get(line.new, []) if line.new else before.get(line.old or 0, [])
        if "".join(text for _, text in pieces) != line.text:  # colours never change what is read
            pieces = [(None, line.text)]
        here = [each for each in unmarked if line.new and each.line <= line.new]
        unmarked = [each for each in unmarked if each not in here]
        rows.append(Row(line, _html(pieces), here))
    return rows


def _coloured(lexer: Lexer, text: str, last: int) -> dict[int, Pieces]:
    """Lex a file from its top as far as this line, since a hunk may begin inside a string or a comment."""
    if not last or max(map(len, text.split("\n"))) > _LONGEST_COLOURED_LINE:
        return {}
    lines, number, deadline = dict[int, Pieces](), 1, time.thread_time() + _SECONDS_FOR_COLOURS
    for _, kind, value in lexer.get_tokens_unprocessed(text + "\n"):
        name = _class_of(kind)
        for offset, piece in enumerate(value.split("\n")):
            lines.setdefault(number + offset, []).append((name, piece))
        number += value.count("\n")
        if "\n" in value and (number > last or time.thread_time() > deadline):
            break
    return lines


@functools.cache
def _class_of(kind: tuple[str, ...]) -> str | None:
    return next((name for name, kinds in _CLASSES.items() if any(kind in each for each in kinds)), None)


def _html(pieces: Pieces) -> Markup:
    return Markup(
        "".join(f'<span class="{name}">{exact(text)}</span>' if name else exact(text) for name, text in pieces if text)
    )
