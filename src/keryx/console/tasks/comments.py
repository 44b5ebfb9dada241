"""Turning a person's comments on lines of the diff into one reply."""

import textwrap
from typing import Literal

from pydantic import Field

from keryx.core.documents import parse_record
from keryx.core.errors import InvalidInput
from keryx.core.records import Line, Record, first_line

_QUOTED_CHARACTERS = 200


class _Comment(Record):
    path: Line
    side: Literal["old", "new"]
    line: int = Field(ge=1)
    code: str
    text: str


class _Comments(Record):
    comments: tuple[_Comment, ...] = Field(max_length=500)


def with_comments(message: str, document: str) -> str:
    """Add the comments that the page's script has written down as JSON.

    Each quotes its line, since the numbers may have moved by the time that the agent reads it.
    """
    comments = parse_record(_Comments, document.encode(), "comments.json").comments if document else ()
    parts = [
        f"{first_line(each.path, 1_000)}, line {each.line}{' before your change (removed)' * (each.side == 'old')}:\n"
        f"> {first_line(each.code, _QUOTED_CHARACTERS)}\n{textwrap.dedent(each.text).strip()}"
        for each in sorted(comments, key=lambda each: (each.path, each.line))
        if each.text.strip()
    ]
    if not (parts or message.strip()):
        raise InvalidInput("write a reply, or comment on a line of the change")
    return "\n\n".join([message.strip(), "Comments on lines of your change:", *parts]).strip() if parts else message
