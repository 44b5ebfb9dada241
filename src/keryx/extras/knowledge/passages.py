"""Splitting a document into passages, and extracting its links."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from keryx.extras.knowledge.records import Note, Relation

MAX_CHARACTERS = 1_000
_SHORTEST = 200
_OPENING = re.compile(r"#{1,6} |\s{0,4}(@|(export |pub |async )*(def|class|function|func|fn|impl|interface) )")
_MAX_LINKS = 500


def passages_of(source: str, lines: Sequence[str], *, converted: bool) -> Iterator[Note]:
    """Split lines into passages, before a heading or a definition if possible, else at a blank line.

    A form feed begins a page.
    """
    paged = converted and any("\f" in line for line in lines)
    held: list[tuple[int, str]] = []
    size = paragraph = 0
    page = 1

    def note(part: list[tuple[int, str]]) -> Iterator[Note]:
        if filled := [number for number, text in part if text.strip()]:
            text = "\n".join(text for _, text in part).strip("\n").rstrip()
            place = {"line": filled[0], "last_line": filled[-1], "page": page if paged else None}
            yield Note(kind="passage", source=source, text=text, converted=converted, **place)

    for number, line in _pieces(lines):
        follows_a_gap = bool(held) and not held[-1][1].strip()
        paragraph = len(held) if follows_a_gap and size >= _SHORTEST else paragraph
        if (paged and "\f" in line) or (follows_a_gap and size >= _SHORTEST and _OPENING.match(line)):
            yield from note(held)
            held, size, paragraph, page = [], 0, 0, page + line.count("\f")
        while held and size + len(line) > MAX_CHARACTERS:
            yield from note(held[: paragraph or None])
            held, paragraph = held[paragraph:] if paragraph else [], 0
            size = sum(len(text) + 1 for _, text in held)
        held.append((number, line.replace("\f", "")))
        size += len(line) + 1
    yield from note(held)


def _pieces(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, splitting long lines between words."""
    for number, line in enumerate(lines, 1):
        if len(line) <= MAX_CHARACTERS:
            yield number, line
        else:
            pieces = re.findall(rf".{{1,{MAX_CHARACTERS - 1}}}(?:\s|$)|.{{{MAX_CHARACTERS}}}", line)
            yield from ((number, piece) for piece in pieces)


def links_of(file: Path, text: str) -> list[Relation]:
    """Extract Markdown's links to other files, and its `[[wiki links]]` to entities."""
    from markdown_it import MarkdownIt

    found: dict[tuple[str, str], None] = {}
    for token in (each for block in MarkdownIt().parse(text) for each in block.children or ()):
        target = unquote(re.split("[#?]", str(token.attrs.get("href", "")))[0])
        if target and not re.match(r"[a-zA-Z][\w+.-]*:|/", target):
            found["links_to", os.path.normpath(file.parent / target)] = None
        for name in re.findall(r"\[\[([^][|#]{1,200})[^][]{0,200}\]\]", token.content) if token.type == "text" else ():
            found["mentions", name.strip()] = None
    named = [(relation, name) for relation, name in found if name and name.isprintable() and name != str(file)]
    return [
        Relation(subject=str(file), relation=relation, object=name, source=str(file))
        for relation, name in named[:_MAX_LINKS]
    ]
