"""Reads a transcript from a file, within limits of size, and tells its format from its content."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue
from pydantic_core import from_json

from keryx.core.errors import InvalidInput
from keryx.transcripts.atif import is_atif, read_atif
from keryx.transcripts.codex import is_rollout, read_rollout, spawned_threads
from keryx.transcripts.gemini import is_gemini, read_gemini
from keryx.transcripts.hermes import is_hermes, read_database, read_export
from keryx.transcripts.parsing import MAX_BYTES, Object, as_object, as_objects, as_text, cleaned, too_deep, too_large
from keryx.transcripts.records import Transcript
from keryx.transcripts.streams import is_claude, is_codex, is_opencode, read_claude, read_codex, read_opencode

_SQLITE_MAGIC = b"SQLite format 3\0"
MAX_LINES = 1_000_000
MAX_SUBAGENTS = 1000
_ID = re.compile(r"[\w-]{1,100}")


class _Records(NamedTuple):
    objects: list[Object]
    damage: str | None


def read_transcript(path: Path, session: str | None = None) -> Transcript:
    """Read an agent's log. Of several Hermes sessions, `session` picks one; the default is the newest."""
    try:
        if _is_database(path):
            return read_database(path, session)
        records = _read_records(path)
        transcript = _from_records(path, records, session)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror or error}") from error
    except InvalidInput as error:
        raise InvalidInput(f"cannot read {path}: {error}") from error
    return transcript.changed(truncated=records.damage or transcript.truncated)


def _is_database(path: Path) -> bool:
    if not path.is_file():
        return False  # A pipe can be read only once.
    with path.open("rb") as file:
        return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def _from_records(path: Path, records: _Records, session: str | None) -> Transcript:
    objects = records.objects
    if any(map(is_hermes, objects)):
        return read_export(objects, session)
    if any(map(is_atif, objects)):
        transcript = read_atif(objects)
    elif any(map(is_gemini, objects)):
        transcript = _with_subagents(read_gemini, _gemini_subagents, path, objects)
    elif any(map(is_rollout, objects)):
        transcript = _with_subagents(read_rollout, _codex_subagents, path, objects)
    elif any(map(is_claude, objects)):
        transcript = _with_subagents(read_claude, _claude_subagents, path, objects)
    elif any(map(is_codex, objects)):
        transcript = read_codex(objects)
    elif any(map(is_opencode, objects)):
        transcript = read_opencode(objects)
    else:
        raise InvalidInput(
            f"{records.damage or 'unknown format'}; expected a Hermes export or state.db, "
            "or UTF-8 JSON from Claude Code, Codex, Gemini CLI, OpenCode (run --format json) or ATIF"
        )
    if session not in (None, transcript.session_id):
        raise InvalidInput(f"it has no session {session!r}")
    return transcript


def _with_subagents(
    read: Callable[[list[Object], list[list[Object]]], Transcript],
    find: Callable[[Path, list[Object]], Iterable[Path]],
    path: Path,
    objects: list[Object],
) -> Transcript:
    """Read a session with the files in which its subagents, and theirs, are saved."""
    files, seen, size, damage = [(path, objects)], {path}, 0, None
    for parent, records in files:
        for child in sorted(each for each in set(find(parent, records)) - seen if each.is_file()):
            seen.add(child)
            size += child.stat().st_size
            if size > MAX_BYTES or len(seen) > MAX_SUBAGENTS + 1:
                raise InvalidInput(f"its subagents have over {MAX_SUBAGENTS} files or {MAX_BYTES // 2**20} MiB")
            try:
                found = _read_records(child)
            except InvalidInput as error:
                found = _Records([], str(error))
            damage = damage or (found.damage and f"{child.name}: {found.damage}")
            files.append((child, found.objects))
    transcript = read(objects, [records for _, records in files[1:]])
    return transcript.changed(truncated=transcript.truncated or damage)


def _claude_subagents(path: Path, records: list[Object]) -> Iterable[Path]:
    yield from (path.parent / path.name.removesuffix(".gz").removesuffix(".jsonl")).glob("subagents/**/agent-*.jsonl")
    # Older versions save them beside the session.
    agents = (as_text(as_object(record.get("toolUseResult")).get("agentId")) for record in records)
    yield from (path.with_name(f"agent-{agent}.jsonl") for agent in agents if _ID.fullmatch(agent))


def _codex_subagents(path: Path, records: list[Object]) -> Iterable[Path]:
    for thread in filter(_ID.fullmatch, spawned_threads(records)):
        yield from path.parent.glob(f"rollout-*-{thread}.jsonl")
        for sessions in path.absolute().parents[3:4]:  # It may have started on a later day.
            if sessions.name == "sessions":
                later = sessions.glob(f"*/*/*/rollout-*-{thread}.jsonl")
                yield from (each for each in later if each.parent != path.absolute().parent)


def _gemini_subagents(path: Path, records: list[Object]) -> Iterable[Path]:
    session = as_text(next(filter(is_gemini, records), {}).get("sessionId"))
    return (path.parent / session).glob("*.jsonl") if _ID.fullmatch(session) else ()


def _read_records(path: Path) -> _Records:
    """Return the objects of a JSON document or of JSON Lines, with as much as survives of a cut-off file."""
    content, damage = _read(path)
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="replace").read().strip()
    if not text:
        raise InvalidInput("the file is empty")
    try:
        return _Records(_objects(_parse(text)), damage)
    except ValueError:
        pass
    if text.count("\n") > MAX_LINES:
        raise InvalidInput(f"the file has more than {MAX_LINES:,} lines")
    if text.partition("\n")[0].strip() in ("{", "["):
        return _Records(_salvage(text), "the JSON is cut off")
    lines = _read_lines(text)
    return _Records(lines.objects, damage or lines.damage)


def _read(path: Path) -> tuple[bytearray, str | None]:
    content = bytearray()
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            while chunk := file.read1(2**20):
                content += chunk
                if len(content) > MAX_BYTES:
                    raise too_large()
    except EOFError:
        return content, "the compressed file is cut off"
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InvalidInput(f"not a valid gzip file ({error})") from error
    return content, None


def _read_lines(text: str) -> _Records:
    objects: list[Object] = []
    damage = None
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        # Other lines are a program's warnings, captured along with its events.
        if not line.lstrip().startswith("{"):
            continue
        try:
            objects += _objects(_parse(line))
        except ValueError:
            if number == len(lines):
                objects += _salvage(line)
            damage = damage or f"line {number} is cut off or is not valid JSON"
    return _Records(objects, damage)


def _parse(text: str) -> JsonValue:
    try:
        return cleaned(json.loads(text))
    except RecursionError:
        raise too_deep() from None


def _salvage(text: str) -> list[Object]:
    try:
        return _objects(cleaned(from_json(text, allow_partial=True)))
    except ValueError as error:
        if "\n" in text:
            raise InvalidInput(f"not valid JSON ({error})") from error
        return []


def _objects(document: JsonValue) -> list[Object]:
    return [document] if isinstance(document, dict) else as_objects(document)
