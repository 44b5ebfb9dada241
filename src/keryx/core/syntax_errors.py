"""Explaining why a TOML, JSON or YAML file cannot be read, and finding the line of a key in it."""

import contextlib
import re
import unicodedata
from collections.abc import Sequence

ODD_SPACES = "\u00a0\u1680\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff"
"""For a character class: what looks like a space, or like nothing, and is neither."""
_ODD = re.compile(f"[{ODD_SPACES}\u2018\u2019\u201c\u201d\u201e]")
_FENCE = re.compile(r"^[ \t]*(?:```|~~~)", re.MULTILINE)
_TRAILING_COMMA = re.compile(r",\s*[\]}]|,[ \t]*(?:#.*)?\r?(?:\n|\Z)")
_UNCLOSED = "a string is not closed on this line; end it with a straight quote"
_HINTS = {
    ("JSON", "/"): "JSON has no comments; remove this one, or use YAML",
    ("JSON", "#"): "JSON has no comments; remove this one, or use YAML",
    ("JSON", "'"): 'JSON needs double quotes ("), not single ones',
    ("JSON", "\n"): _UNCLOSED,
    ("JSON", "\r"): _UNCLOSED,
    ("TOML", "\r"): "a line ends in a carriage return alone; save the file with LF or CRLF line ends",
    ("YAML", "\t"): "a tab; YAML takes only spaces here",
}
_PARSER_SAYS = {
    "mapping values are not allowed": "a stray `: `; indent the line like its neighbours, or put the value in quotes",
    "Unescaped '\\'": "a backslash in double quotes; double it, or use single quotes",
    "Invalid hex value": "a backslash in double quotes; double it, or use single quotes",
    "unknown escape character": "a backslash in double quotes; double it, or use single quotes",
    "Invalid \\escape": "a backslash in a string; double it",
    "Illegal character '\\n'": _UNCLOSED,
    "Cannot overwrite a value": "this key is given twice",
    "Invalid value": "expected a value; text needs quotes, and `true` and `false` are in lower case",
}


class Unreadable(ValueError):
    """A fault at an offset in the text."""

    def __init__(self, text: str, offset: int, cause: str) -> None:
        super().__init__(f"line {text.count(chr(10), 0, offset) + 1}: {cause}")


def name_of(character: str) -> str:
    name = unicodedata.name(character).lower()
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name} (U+{ord(character):04X})"


def odd_character(text: str, offset: int) -> Unreadable:
    cures = {"Zs": "type an ordinary space", "Cf": "delete it"}
    cure, column = (
        cures.get(unicodedata.category(text[offset]), "use straight quotes"),
        offset - text.rfind("\n", 0, offset),
    )
    return Unreadable(text, offset, f"column {column} has {name_of(text[offset])}; {cure}")


def diagnose(text: str, offset: int, form: str, said: str) -> Unreadable:
    """Explain a parser's error at `offset`. `said` is its own message, which is the last resort."""
    line_start = text.rfind("\n", 0, offset) + 1
    first = len(text) - len(text.lstrip())
    if fence := _FENCE.match(text, text.rfind("\n", 0, first) + 1) or _FENCE.match(text, line_start):
        return Unreadable(text, fence.start(), "a Markdown code fence; keep only what is between the two fences")
    if _ODD.match(text, offset):
        return odd_character(text, offset)
    before = len(text[:offset].rstrip()) - 1
    is_closing = text[offset : offset + 1] in ("]", "}", "")
    for comma in (offset, *[before] * (is_closing and before >= 0)):
        if _TRAILING_COMMA.match(text, comma):
            return Unreadable(text, comma, f"a trailing comma, which {form} does not allow here; remove it")
    hints = (hint for words, hint in _PARSER_SAYS.items() if words in said)
    hint = _HINTS.get((form, text[offset : offset + 1])) or next(hints, None)
    return Unreadable(text, offset, hint or f"not {form}: {said[:1].lower()}{said[1:]}")


def line_of(content: bytes, suffix: str, keys: Sequence[str]) -> int | None:
    """Find the line of the last of `keys` that the file has. A number stands for a position in a list."""
    import yaml  # slow to load

    with contextlib.suppress(ValueError, yaml.YAMLError):
        text = content.decode("utf-8-sig")
        if suffix.lower() == ".toml":
            return _in_toml(text.split("\n"), keys)
        node, line = yaml.compose(text.replace("\t", " "), yaml.BaseLoader), None  # JSON is YAML, but for its tabs
        for key in keys:
            if isinstance(node, yaml.MappingNode) and (
                pair := next((p for p in node.value if p[0].value == key), None)
            ):
                node, line = pair[1], pair[0].start_mark.line + 1
            elif isinstance(node, yaml.SequenceNode) and key.isdigit() and int(key) < len(node.value):
                node = node.value[int(key)]
                line = node.start_mark.line + 1
        return line
    return None


def _in_toml(lines: Sequence[str], keys: Sequence[str]) -> int | None:
    """Find a key's line in TOML by following headers and assignments, since tomllib keeps no positions."""
    table: list[str] = []
    counts: dict[tuple[str, ...], int] = {}
    best, depth = None, 0
    for number, line in enumerate(lines, 1):
        path = []
        if header := re.match(r"\s*\[(\[?)\s*([\w.-]+)\s*\]", line):
            table = []
            for name in header[2].split("."):
                table += [str(counts[tuple(table)]), name] if tuple(table) in counts else [name]
            if header[1]:
                counts[tuple(table)] = counts.get(tuple(table), -1) + 1
                table.append(str(counts[tuple(table)]))
            path = table
        elif assignment := re.match(r"\s*([\w.-]+)\s*=", line):
            path = table + assignment[1].split(".")
        if len(path) > depth and path == list(keys[: len(path)]):
            best, depth = number, len(path)
    return best
