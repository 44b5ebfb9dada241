"""Reading the files that people write, with errors that name the place and the cause."""

import contextlib
import difflib
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from keryx.core.errors import InvalidInput, TooLarge

MAX_DOCUMENT_BYTES = 2 << 20
MAX_VALUES = 20_000
R = TypeVar("R", bound=BaseModel)
_KEY_AT_THE_START = re.compile(r"(?:unknown key )?`([^`]+)`")
ODD_SPACES = "\u00a0\u1680\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff"
"""For a character class: what looks like a space, or like nothing, and is neither."""
# YAML takes these for part of a word, so an indented key or a list item would silently become text.
_ODD_IN_YAML = re.compile(rf"(?:^[ \t]*-?|:)([{ODD_SPACES}])|([{ODD_SPACES}])\Z", re.MULTILINE)
_EXPECTED = {
    "tuple_type": "a list",
    "list_type": "a list",
    "dict_type": "keys and values",
    "model_type": "keys and values",
    "model_attributes_type": "keys and values",
    "string_type": "text",
    "int_parsing": "a whole number",
    "float_parsing": "a number",
    "bool_parsing": "true or false",
}
_STRING = r'"(?:[^"\\]++|\\.?)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/)|/\*.*", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|[{{\[]\s*+,|(,)(?=\s*+[}}\]])", re.DOTALL)
_ODD = re.compile(f"[{ODD_SPACES}\u2018\u2019\u201c\u201d\u201e]")
_FENCE = re.compile(r"^[ \t]*(?:```|~~~)", re.MULTILINE)
_COMMA_AT_THE_END = re.compile(r",\s*[\]}]|,[ \t]*(?:#.*)?\r?(?:\n|\Z)")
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


def read_document(path: Path) -> dict[str, Any]:
    return parse_document(read_start(path), str(path))


def read_record(shape: type[R], path: Path) -> R:
    return parse_record(shape, read_start(path), str(path))


def parse_record(shape: type[R], content: bytes, name: str) -> R:
    """Parse and validate a file. An error about a key names that key's line."""
    document = parse_document(content, name)
    try:
        return validate(shape, document)
    except InvalidInput as error:
        line = line_named_in(str(error), content, name)
        raise InvalidInput(f"{name}: {f'line {line}: ' if line else ''}{error}") from None


def line_named_in(message: str, content: bytes, name: str) -> int | None:
    """Find the line of the key with which an error's message begins."""
    key = _KEY_AT_THE_START.match(message)
    return line_of(content, Path(name).suffix, key[1].split(".")) if key else None


def read_start(path: Path, size: int = MAX_DOCUMENT_BYTES + 1) -> bytes:
    """Read a file's first bytes. The default is one more than a document may have."""
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None


def parse_document(content: bytes, name: str, suffix: str | None = None) -> dict[str, Any]:
    """Parse a TOML, JSON or YAML mapping. `suffix`, or else the end of `name`, says which."""
    if len(content) > MAX_DOCUMENT_BYTES:
        raise InvalidInput(f"{name}: larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")
    parsers: dict[str, Callable[[str], Any]] = {".toml": _toml, ".json": _json}
    parse = parsers.get(suffix or Path(name).suffix.lower(), _yaml)
    try:
        document = parse(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{name}: line {line}: not UTF-8; save the file as UTF-8") from None
    except RecursionError:
        raise InvalidInput(f"{name}: nested too deeply") from None
    except ValueError as error:
        raise InvalidInput(f"{name}: {error}") from None
    if not isinstance(document, dict):
        raise InvalidInput(f"{name}: expected keys and values at the top level")
    return document


def _unique(pairs: list[tuple[str, Any]], lines: Mapping[str, int] = {}) -> dict[str, Any]:
    """Refuse a key that is given twice. A second `checks` would silently drop the first one's checks."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{f'line {lines[key]}: ' if key in lines else ''}the key `{key}` is given twice")
        mapping[key] = value
    return mapping


def _json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        raise diagnose(text, error.pos, "JSON", error.msg.removesuffix(" at").removesuffix(" starting")) from None


def _toml(text: str) -> Any:
    import tomllib  # slow to load

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:  # before Python 3.14, only its message has the place
        said, _, place = str(error).rpartition(" (at ")
        offset = len(text.rstrip())
        if at := re.match(r"line (\d+), column (\d+)", place):
            offset = sum(len(line) + 1 for line in text.split("\n")[: int(at[1]) - 1]) + int(at[2]) - 1
        raise diagnose(text, offset, "TOML", said) from None


def _yaml(text: str) -> Any:
    import yaml  # slow to load

    class Loader(yaml.BaseLoader):
        """Leaves scalars as text, so `no` and `1.10` stay as written; each field converts its own."""

        def construct_scalar(self, node: Any) -> Any:
            return None if node.style is None and node.value in ("", "~", "null") else node.value

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            lines = {str(key.value): key.start_mark.line + 1 for key, _ in node.value}
            return _unique([(str(key), value) for key, value in self.construct_pairs(node, deep)], lines)

    try:
        for token in yaml.scan(text, Loader) if re.search(f"[{ODD_SPACES}]", text) else ():
            if isinstance(token, yaml.ScalarToken) and token.plain:
                start = token.start_mark.index
                if odd := _ODD_IN_YAML.search(text[start : token.end_mark.index]):
                    raise odd_character(text, start + odd.end() - 1)
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
        for mark in marks:  # the scanner may fail before it gives up the token that holds the character
            start = text.rfind("\n", 0, max(0, text.rfind("\n", 0, mark.index))) + 1
            if odd := _ODD_IN_YAML.search(text, start, mark.index + 1):
                raise odd_character(text, odd.end() - 1) from None
        raise diagnose(text, marks[0].index if marks else 0, "YAML", error.problem or "") from None
    except yaml.reader.ReaderError as error:
        raise diagnose(text, error.position, "YAML", f"the control character U+{error.character:04X}") from None


def refuse_crowded(data: object) -> None:
    """Refuse a document with too many values, since validating half a million bad ones takes seconds."""
    pending, room = [data], MAX_VALUES
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list | tuple):
            if (room := room - len(value)) < 0:
                raise TooLarge(f"the request holds more than the limit of {MAX_VALUES:,} values")
            pending += value.values() if isinstance(value, dict) else value


def validate(shape: type[R], data: object, source: str = "") -> R:
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        # A misspelt key also makes the right one missing: the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InvalidInput((f"{source}: " if source else "") + _explain(shape, first, data)) from None


def _explain(shape: type[BaseModel], problem: ErrorDetails, data: object) -> str:
    place = ".".join(_place(problem["loc"], data))[:200]
    if problem["type"] == "extra_forbidden":
        schema = shape.model_json_schema()
        parts = [schema, *schema.get("$defs", {}).values()]
        word = str(problem["loc"][-1])
        keys = {key for part in parts for key in part.get("properties", ())} - {word}
        if len(problem["loc"]) > 1 and word in shape.model_fields:
            return f"unknown key `{place}`; `{word}` belongs at the top, before any table"
        near = difflib.get_close_matches(word, keys, n=1)
        return f"unknown key `{place}`" + (f"; did you mean `{near[0]}`?" if near else "")
    if problem["type"] == "string_too_long":
        limit = problem["ctx"]["max_length"]
        return f"`{place}` is too long: {len(problem['input']):,} characters, and the limit is {limit:,}"
    if problem["type"] == "too_long":
        count, limit = len(problem["input"]), problem["ctx"]["max_length"]
        return f"`{place}` has too many items: {count:,}, and the limit is {limit:,}"
    if problem["type"] == "too_short":
        return f"`{place}` has too few items: it needs at least {problem['ctx']['min_length']}"
    if place and problem["type"] in _EXPECTED:
        return f"`{place}` must be {_EXPECTED[problem['type']]}"
    if problem["type"] == "string_unicode":
        return f"`{place}` is not valid UTF-8"
    if problem["type"] == "missing":
        return f"`{place}` is missing"
    if problem["type"] == "union_tag_invalid":
        return f"`{place}` has the `kind` {problem['ctx']['tag'][:80]!r}; it takes {problem['ctx']['expected_tags']}"
    if problem["type"] == "union_tag_not_found":
        return f"`{place}` needs a `kind`"
    message = problem["msg"].removeprefix("Value error, ")[:300]
    return f"`{place}`: {message}" if place else message


def _place(location: tuple[int | str, ...], data: object) -> Iterator[str]:
    """Return an error's location as the user wrote it, without the tags of unions that Pydantic adds."""
    for position, key in enumerate(location, 1):
        if isinstance(data, list) and isinstance(key, int):
            data = data[key]
        elif isinstance(data, dict) and key in data:
            data = data.get(key)
        elif position < len(location):
            continue
        yield str(key)


def plain_json(text: str, *, comments: bool = True, trailing_commas: bool = True) -> str:
    """Replace comments and trailing commas with spaces, so that every position in an error stays true."""
    text = _COMMENT.sub(_blank, text) if comments else text
    return _TRAILING_COMMA.sub(_blank, text) if trailing_commas else text


def _blank(found: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", found[0]) if found[1] else found[0]


def with_text(node: Any, change: Callable[[str], str]) -> Any:
    """Return `node` with `change` applied to each string in it."""
    if isinstance(node, dict):
        return {name: with_text(each, change) for name, each in node.items()}
    if isinstance(node, list):
        return [with_text(each, change) for each in node]
    return change(node) if isinstance(node, str) else node


def section(document: Mapping[str, Any], *path: str) -> dict[str, Any]:
    """Return the table at `path`. A value of another type counts as absent."""
    for name in path:
        document = found if isinstance(found := document.get(name), dict) else {}
    return dict(document)


class Unreadable(ValueError):
    """A fault at an offset in the text."""

    def __init__(self, text: str, offset: int, cause: str) -> None:
        super().__init__(f"line {text.count(chr(10), 0, offset) + 1}: {cause}")


def name_of(character: str) -> str:
    name = unicodedata.name(character).lower()
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name} (U+{ord(character):04X})"


def odd_character(text: str, offset: int) -> Unreadable:
    cures = {"Zs": "type an ordinary space", "Cf": "delete it"}
    cure = cures.get(unicodedata.category(text[offset]), "use straight quotes")
    column = offset - text.rfind("\n", 0, offset)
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
        if _COMMA_AT_THE_END.match(text, comma):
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
