"""Reading, searching, exporting and writing files."""

import contextlib
import hashlib
import mimetypes
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field
from pydantic_core import SchemaError, SchemaValidator, core_schema

from keryx.core.errors import Forbidden, InvalidInput, KeryxError, NotFound
from keryx.core.records import Line, Record, printable
from keryx.extras.operator.change import MAX_EDITED_BYTES, PlannedChange, edit_of, patched
from keryx.extras.tools.context import tool
from keryx.extras.tools.install import Install, content_of, text_of

_MAX_READ_BYTES, _MAX_SEARCHED_BYTES = 16 << 20, 2 << 20
_PAGE_CHARACTERS, _HIT_CHARACTERS, _SEARCH_SECONDS = 100_000, 300, 10
PathArgument = Annotated[
    Line, Field(description="On the hub's machine. A relative one starts at the first allowed folder.")
]
Content = Annotated[str, Field(max_length=100_000, pattern=r"^[^\x00]*$")]
OldString = Annotated[Content, Field(min_length=1)]
_FirstLine = Annotated[int, Field(ge=1, description="The first line, from 1.")]
_LineCount = Annotated[int, Field(ge=1, le=2_000)]


class Page(Record):
    path: str
    content: str
    offset: int
    total_lines: int
    next_offset: int | None


class FileMatch(Record):
    path: str
    line: int | None = None
    text: str | None = None


class FileMatches(Record):
    matches: tuple[FileMatch, ...]
    stopped: str | None
    """Why there may be more."""


class ExportedFile(Record):
    name: str
    mime_type: str
    size_bytes: int
    sha256: str


@dataclass(frozen=True)
class Export:
    about: ExportedFile
    content: bytes


def _read(install: Install, path: PathArgument, offset: _FirstLine = 1, limit: _LineCount = 500) -> Page:
    """Read lines of a text file, at most 100,000 characters at once. Secret files are refused, and keys are masked."""
    file = install.guard.path(path)
    text = text_of(file, _MAX_READ_BYTES).removeprefix("\ufeff").replace("\r\n", "\n")
    lines, taken, room = install.redactor.lines(text), list[str](), _PAGE_CHARACTERS
    for line in lines[offset - 1 : offset - 1 + limit]:
        if taken and len(line) > room:
            break
        taken.append(line if len(line) <= room else f"{line[:room]} [... the rest of the line is left out]")
        room -= len(line) + 1
    following = offset + len(taken)
    return Page(
        path=printable(str(file)),
        content="".join(f"{line}\n" for line in taken),
        offset=offset,
        total_lines=len(lines),
        next_offset=following if following <= len(lines) else None,
    )


hermes_read_file = tool("hermes", name="hermes_read_file")(_read)
hermes_workspace_read = tool("operator", name="hermes_workspace_read")(_read)


@tool("hermes")
def hermes_search_files(
    install: Install,
    pattern: Annotated[Line, Field(max_length=1_000)],
    target: Literal["content", "files"] = "content",
    path: PathArgument = ".",
    file_glob: Line | None = None,
    limit: Annotated[int, Field(ge=1, le=500)] = 50,
) -> FileMatches:
    """Find lines by a regular expression, as in ripgrep, or with `target=files` find files by a glob. Links, secret and
    binary files, files over 2 MiB, `node_modules` and virtual environments are passed over."""
    if not (start := install.guard.path(path)).exists():
        raise NotFound(f"there is no {start}")
    matches = _matcher(pattern) if target == "content" else None
    globs = [*filter(None, [file_glob]), *([] if matches else [pattern if {*"*?["} & {*pattern} else f"*{pattern}*"])]
    hits, deadline = list[FileMatch](), time.monotonic() + _SEARCH_SECONDS
    for file, is_denied in install.guard.walk(start) if start.is_dir() else [(start, False)]:
        if time.monotonic() > deadline:
            return FileMatches(matches=tuple(hits), stopped=f"the limit of {_SEARCH_SECONDS} s; name a smaller folder")
        if is_denied or file.is_symlink() or not all(_fits(file, start, glob) for glob in globs):
            continue
        for hit in _hits_in(install, file, matches) if matches else [FileMatch(path=printable(str(file)))]:
            if len(hits) == limit:
                return FileMatches(matches=tuple(hits), stopped="`limit`")
            hits.append(hit)
    return FileMatches(matches=tuple(hits), stopped=None)


def _fits(file: Path, start: Path, glob: str) -> bool:
    inside = str(file.relative_to(start))
    return (
        fnmatch(file.name, glob.removeprefix("**/"))
        or fnmatch(inside, glob)
        or fnmatch(inside, glob.replace("**/", ""))
    )


def _matcher(pattern: str) -> Callable[[str], bool]:
    """Compile a pattern with Rust's regex engine, which takes linear time whatever the pattern."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=f"(?m){pattern}")).isinstance_python
    except SchemaError as error:
        raise InvalidInput(f"`pattern` is not a regular expression: {str(error).splitlines()[-1].strip()}") from None


def _hits_in(install: Install, file: Path, matches: Callable[[str], bool]) -> Iterator[FileMatch]:
    content = None
    with contextlib.suppress(KeryxError, OSError):
        content = content_of(file, _MAX_SEARCHED_BYTES)
    if (
        content
        and b"\0" not in content
        and matches(text := content.decode("utf-8-sig", "replace").replace("\r\n", "\n"))
    ):
        lines = zip(text.split("\n"), install.redactor.lines(text), strict=False)
        for number, (line, masked) in enumerate(lines, 1):
            if line == masked and matches(line):  # a hit on a line with a key would confirm a guess at it
                yield FileMatch(path=printable(str(file)), line=number, text=line[:_HIT_CHARACTERS])


@tool("operator", "workspace")
def hermes_export_file(install: Install, path: PathArgument) -> Export:
    """Hand over a file of any kind, byte for byte, as an embedded resource. The usual limit is 4 MiB."""
    file, kinds = install.guard.path(path), install.settings.export_extensions
    if kinds is not None and file.suffix.lower().lstrip(".") not in {each.lower().lstrip(".") for each in kinds}:
        raise Forbidden(f"only these kinds of file may be exported: {', '.join(kinds)}")
    if (content := content_of(file, install.settings.export_max_bytes)) is None:
        raise NotFound(f"there is no file {file}")
    if install.redactor.text(text := content.decode(errors="replace")) != text:
        raise Forbidden(f"{file} holds a credential, so it is not exported")
    kind = mimetypes.guess_type(file)[0] or "application/octet-stream"
    digest = hashlib.sha256(content).hexdigest()
    return Export(
        ExportedFile(name=printable(file.name), mime_type=kind, size_bytes=len(content), sha256=digest), content
    )


def _write(install: Install, path: PathArgument, content: Content) -> PlannedChange:
    """Create or replace a text file in an allowed folder."""
    return _writing(install.guard.path(path, "write"), content)


def _patch(
    install: Install, path: PathArgument, old_string: OldString, new_string: Content, replace_all: bool = False
) -> PlannedChange:
    """Replace exact text in a file in an allowed folder. It must be there once, unless `replace_all` is set."""
    return _patching(install, install.guard.path(path, "write"), old_string, new_string, replace_all)


hermes_workspace_write_file = tool("operator", "workspace", name="hermes_workspace_write_file", changes=True)(_write)
hermes_write_file = tool("operator", "workspace", name="hermes_write_file", changes=True)(_write)
hermes_workspace_patch = tool("operator", "workspace", name="hermes_workspace_patch", changes=True)(_patch)


@tool("operator", "workspace", changes=True)
def hermes_patch(
    install: Install,
    path: PathArgument,
    old_string: OldString,
    new_string: Content,
    mode: Literal["replace"] = "replace",
    replace_all: bool = False,
) -> PlannedChange:
    """Replace exact text in a file in an allowed folder. An alias of hermes_workspace_patch."""
    return _patch(install, path, old_string, new_string, replace_all)


@tool("operator", "owner", changes=True)
def hermes_owner_write_file(install: Install, path: PathArgument, content: Content) -> PlannedChange:
    """Create or replace a text file anywhere but at a secret path."""
    return _writing(install.guard.path(path, "anywhere"), content)


@tool("operator", "owner", changes=True)
def hermes_owner_patch(
    install: Install, path: PathArgument, old_string: OldString, new_string: Content, replace_all: bool = False
) -> PlannedChange:
    """Replace exact text in a file anywhere but at a secret path."""
    return _patching(install, install.guard.path(path, "anywhere"), old_string, new_string, replace_all)


def _writing(file: Path, content: str) -> PlannedChange:
    write = edit_of(file, content.encode())
    return PlannedChange(f"{'Create' if write.before is None else 'Replace'} {file}", writes=[write])


def _patching(install: Install, file: Path, old: str, new: str, everywhere: bool) -> PlannedChange:
    text = text_of(file, MAX_EDITED_BYTES)
    patched(install.redactor.text(text), old, new, everywhere=everywhere)  # so that a guess at a key is not confirmed
    return PlannedChange(
        f"Patch {file}", writes=[edit_of(file, patched(text, old, new, everywhere=everywhere).encode(), read=text)]
    )
