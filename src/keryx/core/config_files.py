"""Changing another program's config file, in JSON, TOML or YAML, and leaving the rest of its text alone."""

import contextlib
import difflib
import io
import json
import os
import re
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import takewhile
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

import tomlkit
import yaml
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from keryx.core.documents import MAX_DOCUMENT_BYTES, plain_json
from keryx.core.errors import InvalidInput
from keryx.core.files import write_atomically

Document = dict[str, Any]
_READER: Any = yaml.resolver.Resolver()
_BETWEEN = re.compile(r"[\s,:]*")
_BOM = "\ufeff"
_MAX_VALUES = 5_000_000


class Format(Protocol):
    """A format of config files. Each method raises ValueError for a text that it cannot read."""

    @property
    def max_bytes(self) -> int: ...

    def load(self, text: str) -> Any:
        """Parse the text as the client does. Returns None for an empty file."""

    def rewrites(self, text: str, old: Document, new: Document) -> Iterator[str]:
        """Yield texts that should read as `new`, the most faithful first. The caller checks that one does."""


@dataclass(frozen=True)
class Json:
    comments: bool = False
    trailing_commas: bool = False
    max_bytes: int = 64 << 20  # Claude Code keeps history in the same file

    def load(self, text: str) -> Any:
        plain = plain_json(text, comments=self.comments, trailing_commas=self.trailing_commas)
        return json.loads(plain) if plain.strip() else None

    def rewrites(self, text: str, old: Document, new: Document) -> Iterator[str]:
        if not old and self.load(text) is None:
            text = f"{text.rstrip()}\n{{}}\n".lstrip()
        for path, value in _changes(old, new):
            text = with_value(text, path, value)
        yield text


def _changes(old: Document, new: Document) -> Iterator[tuple[tuple[str, ...], Any]]:
    """List the values that differ. An object that loses a key is replaced whole."""
    for key, value in new.items():
        before = old.get(key)
        if isinstance(before, dict) and isinstance(value, dict) and before.keys() <= value.keys() and before != value:
            yield from (((key, *path), inner) for path, inner in _changes(before, value))
        elif key not in old or before != value:
            yield (key,), value


class Toml:
    max_bytes = MAX_DOCUMENT_BYTES

    def load(self, text: str) -> Any:
        return tomllib.loads(text)

    def rewrites(self, text: str, old: Document, new: Document) -> Iterator[str]:
        yield _with_tables_appended(text, old, new)
        document = tomlkit.parse(text)
        _update(document, old, new)
        yield document.as_string()


def _with_tables_appended(text: str, old: Document, new: Document) -> str:
    """Add new tables at the end. tomlkit's own placing parts a comment from its table, and breaks dotted keys."""
    document, keys, tables = tomlkit.parse(text), "", ""
    for path, value in _changes(old, new):
        if isinstance(value, dict):
            tables += "\n" + tomlkit.dumps(reduce(lambda inner, key: {key: inner}, reversed(path), value))
        elif len(path) == 1 and path[0] not in old:
            keys += tomlkit.dumps({path[0]: value})
        else:
            reduce(getitem, path[:-1], cast(Any, document))[path[-1]] = value
    lines = [f"{line}\n" for line in document.as_string().removesuffix("\n").split("\n")] if text else []
    top = takewhile(lambda line: not line.lstrip().startswith("["), lines)
    end_of_keys = max((at for at, line in enumerate(top, 1) if re.match(r"\s*([^#\s]|#:schema)", line)), default=0)
    return "".join([*lines[:end_of_keys], keys, *lines[end_of_keys:], tables])


class Yaml:
    """YAML 1.1, as Hermes reads it with PyYAML. It is written with ruamel, which keeps the comments."""

    max_bytes = MAX_DOCUMENT_BYTES

    def load(self, text: str) -> Any:
        try:
            return yaml.safe_load(text)
        except yaml.MarkedYAMLError as error:
            raise ValueError(
                f"line {error.problem_mark.line + 1 if error.problem_mark else 1}: {error.problem}"
            ) from None
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from None

    def rewrites(self, text: str, old: Document, new: Document) -> Iterator[str]:
        editor, new = _editor_for(text), _quoted(new)
        try:
            document = editor.load(text)
        except MarkedYAMLError as error:  # as for a repeated key, which PyYAML lets pass
            raise ValueError(
                f"line {error.problem_mark.line + 1}: {error.problem.partition(' with value')[0]}"
            ) from None
        if document is None:
            comments = "".join(f"{line}\n" for line in text.splitlines() if line.lstrip().startswith("#"))
            yield comments + _dump(editor, new)
            return
        before = _dump(editor, document)
        _update(document, old, new)
        after = _dump(editor, document)
        yield _as_first_written(text, before, after)
        yield after


def _quoted(value: Any) -> Any:
    """Quote the strings that YAML 1.1 would misread, such as `off` and `12:30`. ruamel writes YAML 1.2."""
    if isinstance(value, dict):
        return {key: _quoted(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_quoted(each) for each in value]
    is_misread = isinstance(value, str) and not _READER.resolve(yaml.ScalarNode, value, (True, False)).endswith(":str")
    return DoubleQuotedScalarString(value) if is_misread else value


def _editor_for(text: str) -> YAML:
    editor = YAML()
    editor.preserve_quotes, editor.width = True, sys.maxsize
    key = re.search(r"^\w[^\n]*:\n( +)\w", text, re.MULTILINE)
    item = re.search(r"^( *)\w[^\n]*:\n\1( *)- ", text, re.MULTILINE)
    offset = len(item[2]) if item else 2
    editor.indent(mapping=len(key[1]) if key else 2, sequence=offset + 2, offset=offset)
    return editor


def _dump(editor: YAML, document: object) -> str:
    stream = io.StringIO()
    editor.dump(document, stream)
    return stream.getvalue()


def _as_first_written(original: str, before: str, after: str) -> str:
    """Return `after` without the changes of layout that a bare round trip, `before`, makes too."""
    written, dumped, edited = (text.removesuffix("\n").split("\n") for text in (original, before, after))
    untouched = difflib.SequenceMatcher(None, dumped, edited).get_matching_blocks()
    for tag, start, end, first, last in reversed(difflib.SequenceMatcher(None, dumped, written).get_opcodes()):
        block = next((each for each in untouched if each.a <= start and end <= each.a + each.size), None)
        if tag != "equal" and block:
            edited[start - block.a + block.b : end - block.a + block.b] = written[first:last]
    return "\n".join(edited) + "\n"


def _update(table: MutableMapping[str, Any], old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Change only what differs, since comments are attached to the rest."""
    for key in old.keys() - new.keys():
        del table[key]
    for key, value in new.items():
        before = old.get(key)
        if key in old and before == value:
            continue
        if before and isinstance(before, dict) and isinstance(value, dict):
            _update(table[key], before, value)
        elif before and isinstance(before, list) and isinstance(value, list) and value[: len(before)] == before:
            table[key].extend(value[len(before) :])
        else:
            table[key] = value


class _Member(NamedTuple):
    key: str
    key_at: int
    start: int
    end: int


def with_value(text: str, path: Sequence[str], value: Any) -> str:
    """Set one value in JSON text. `text` must be valid, and hold an object at each step of `path` but the last."""
    plain = plain_json(text)
    opening = plain.index("{")
    members, closing = _members(plain, opening)
    step = (_indent_at(plain, members[0].key_at) if members else "") or "  "
    for depth, key in enumerate(path, 1):
        member = next((each for each in reversed(members) if each.key == key), None)  # of two, clients take the last
        if member and depth == len(path):
            return text[: member.start] + _spelled(value, _indent_at(plain, member.key_at), step) + text[member.end :]
        if member:
            opening = member.start
            members, closing = _members(plain, opening)

    outer = _indent_at(plain, opening)
    indent = (_indent_at(plain, members[-1].key_at) if members else "") or outer + step
    added = f"\n{indent}{json.dumps(path[-1])}: {_spelled(value, indent, step)}"
    last = members[-1].end if members else opening + 1
    has_comma = "," in plain_json(text[last:closing], trailing_commas=False)
    remarks = text[last:closing].rstrip()  # they stay beside the member that they are about
    space = text[last + len(remarks) : closing]
    comma, trailing = "," * (bool(members) and not has_comma), "," * has_comma
    return (
        text[:last] + comma + remarks + added + trailing + (space if "\n" in space else f"\n{outer}") + text[closing:]
    )


def _members(plain: str, opening: int) -> tuple[list[_Member], int]:
    """Return the members of the object that opens there, and where it closes."""
    decode, members, position = json.JSONDecoder().raw_decode, [], _next_token(plain, opening + 1)
    while plain[position] != "}":
        key, after_key = decode(plain, position)
        start = _next_token(plain, after_key)
        members.append(_Member(key, position, start, decode(plain, start)[1]))
        position = _next_token(plain, members[-1].end)
    return members, position


def _next_token(plain: str, position: int) -> int:
    return next(_BETWEEN.finditer(plain, position)).end()


def _indent_at(plain: str, position: int) -> str:
    line = plain[plain.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _spelled(value: Any, indent: str, step: str) -> str:
    return json.dumps(value, indent=step, ensure_ascii=False).replace("\n", f"\n{indent}")


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    format: Format

    @property
    def target(self) -> Path:
        """The file to write, after any links. Dotfiles are often links, and must stay so."""
        return Path(os.path.realpath(self.path))

    def read(self) -> Document:
        with self._explained():
            return self._load(self._text().removeprefix(_BOM))

    def changed(self, change: Callable[[Document], None]) -> bytes:
        """Return its content after `change`, having checked that the client will read that change and no other."""
        with self._explained():
            saved = self._text()
            is_crlf = 0 < saved.count("\n") == saved.count("\r\n")
            text = saved.removeprefix(_BOM).replace("\r\n" if is_crlf else "\n", "\n")
            old = self._load(text)
            new = _unshared(old, iter(range(_MAX_VALUES)))
            change(new)
            if new == old:
                return saved.encode()
            for rewritten in self.format.rewrites(text, old, new):
                with contextlib.suppress(ValueError):
                    if self._load(rewritten) == new:
                        return (
                            _BOM * saved.startswith(_BOM) + rewritten.replace("\n", "\r\n" if is_crlf else "\n")
                        ).encode()
            raise ValueError(
                "this cannot be set without changing other settings, as when a section is shared through an "
                "anchor; write that section out, or edit the file by hand"
            )

    def check_writable(self) -> None:
        folder = next(each for each in self.target.parents if each.exists())
        if not os.access(folder, os.W_OK) or (self.target.exists() and not os.access(self.target, os.W_OK)):
            raise InvalidInput(f"{self.target} cannot be written; `--print` shows what to add by other means")

    def save(self, content: bytes) -> None:
        """Write the file so that only its owner can read it, since it now holds a token."""
        target = self.target
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(target, content, target.stat().st_mode & 0o700 if target.exists() else 0o600)

    def parsed(self, text: str) -> Document:
        """Parse `text` in this file's format. Aliases cannot make it larger than it could be without them."""
        with self._explained():
            document: Document = _unshared(self._load(text.removeprefix(_BOM)), iter(range(len(text) + 1)))
            return document

    def _text(self) -> str:
        try:
            with self.path.open("rb") as file:
                content = file.read(self.format.max_bytes + 1)
        except FileNotFoundError:
            return ""
        if len(content) > self.format.max_bytes:
            raise ValueError(f"larger than the limit of {self.format.max_bytes >> 20} MiB")
        return content.decode()

    def _load(self, text: str) -> Document:
        if not isinstance(document := self.format.load(text), dict | None):
            raise ValueError("expected keys and values at the top level")
        return document or {}

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError as error:
            raise InvalidInput(f"{self.path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None
        except RecursionError:
            raise InvalidInput(f"{self.path}: nested too deeply") from None
        except OSError as error:
            raise InvalidInput(f"{error.filename or self.path}: {error.strerror}") from None
        except (ValueError, InvalidInput) as error:
            raise InvalidInput(f"{self.path}: {error}") from None


def _unshared(value: Any, allowance: Iterator[int]) -> Any:
    """Copy a value so that no two places in it are the same object, as they are through a YAML alias."""
    if next(allowance, None) is None:
        raise ValueError("holds too many values, once its aliases are written out")
    if isinstance(value, dict):
        return {key: _unshared(each, allowance) for key, each in value.items()}
    return [_unshared(each, allowance) for each in value] if isinstance(value, list) else value
