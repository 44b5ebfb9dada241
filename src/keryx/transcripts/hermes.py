"""Reads Hermes sessions, from `hermes sessions export` or from state.db."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from pydantic import JsonValue

from keryx.core.errors import InvalidInput
from keryx.transcripts.parsing import (
    MAX_BYTES,
    Object,
    TranscriptBuilder,
    as_arguments,
    as_object,
    as_objects,
    as_text,
    content_text,
    embedded,
    hermes_call,
    too_large,
)
from keryx.transcripts.records import ToolCall, Transcript

_SESSION_COLUMNS = ("id", "source", "model", "parent_session_id", "started_at", "end_reason")
_MESSAGE_COLUMNS = ("role", "content", "tool_calls", "tool_call_id", "timestamp", "compacted")


def is_hermes(record: Object) -> bool:
    return isinstance(record.get("messages"), list) and "id" in record and "source" in record


def read_export(records: list[Object], session: str | None) -> Transcript:
    return _read(list(filter(is_hermes, records)), session, lambda row: as_objects(row["messages"]))


def read_database(path: Path, session: str | None) -> Transcript:
    with _opened(path) as database:
        return _read(database.rows("sessions", _SESSION_COLUMNS), session, database.messages_of)


def sessions_in(path: Path, folder: Path) -> list[tuple[str, float]]:
    """Return the id of each session that ran in `folder`, with the time of its last message."""
    found = []
    with _opened(path) as database:
        for row in database.rows("sessions", ("id", "source", "cwd", "model_config")):
            cwd = row.get("cwd") or as_arguments(row.get("model_config")).get("cwd")
            if cwd == str(folder) and row.get("source") != "subagent":
                last = database.rows(
                    "messages", ("timestamp",), "WHERE session_id = ? ORDER BY id DESC LIMIT 1", row["id"]
                )
                found += [(as_text(row["id"]), _time(message.get("timestamp"))) for message in last]
    return found


@contextmanager
def _opened(path: Path) -> Iterator["_Database"]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            yield _Database(database)
    except sqlite3.Error as error:
        raise InvalidInput(f"not a readable Hermes state.db ({cause_of(error)})") from error


def cause_of(error: sqlite3.Error) -> str:
    """Say why one of Hermes's databases cannot be read. Only a writer may undo a write that was cut off."""
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_READONLY_ROLLBACK:
        return "Hermes was stopped while it wrote to it; start Hermes once, which repairs that"
    return str(error)


class _Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._bytes_left = MAX_BYTES
        connection.text_factory = partial(str, errors="replace")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_BYTES)

    def messages_of(self, session: Object) -> list[Object]:
        return self.rows("messages", _MESSAGE_COLUMNS, "WHERE session_id = ? ORDER BY id", session.get("id"))

    def rows(self, table: str, wanted: tuple[str, ...], clause: str = "", *values: JsonValue) -> list[Object]:
        # An agent can write this file, and a view by the same name could compute for ever.
        kind = self._connection.execute("SELECT type FROM sqlite_master WHERE name = ?", (table,)).fetchone()
        present = {column[1] for column in self._connection.execute(f"PRAGMA table_info({table})")}
        if kind != ("table",) or wanted[0] not in present:
            raise InvalidInput(f"not a Hermes state.db: it has no table of {table}")
        names = [name for name in wanted if name in present]
        rows: list[Object] = []
        for row in self._connection.execute(f"SELECT {', '.join(names)} FROM {table} {clause}", values):
            self._bytes_left -= sum(len(value) if isinstance(value, str) else 8 for value in row)
            if self._bytes_left < 0:
                raise too_large()
            rows.append({name: value for name, value in zip(names, row, strict=True) if type(value) is not bytes})
        return rows


def _read(sessions: list[Object], wanted: str | None, messages_of: Callable[[Object], list[Object]]) -> Transcript:
    family = _family(sessions, wanted)
    root = family[0][0]
    log = TranscriptBuilder("hermes", model=as_text(root.get("model")) or None, session_id=as_text(root.get("id")))
    timeline: list[tuple[float, Object, Object, bool]] = []
    for session, subagent in family:
        # Times only interleave the sessions: within one, the stored order holds.
        time = 0.0
        for message in messages_of(session):
            time = max(time, _time(message.get("timestamp")))
            timeline.append((time, message, session, subagent))
    archived: set[tuple[str, str]] = set()
    for _, message, session, subagent in sorted(timeline, key=lambda entry: entry[0]):
        text, role = content_text(message.get("content")), message.get("role")
        if role == "tool":
            log.finish(as_text(message.get("tool_call_id")), partial(_completed, text))
        elif role == "user" and not subagent:
            log.ask(text)
        elif role == "assistant":
            if not subagent:
                log.report = text or log.report
            compressed = bool(message.get("compacted")) or session.get("end_reason") == "compression"
            _start_calls(log, message.get("tool_calls"), subagent, archived, compressed)
    return log.transcript()


def _start_calls(
    log: TranscriptBuilder, calls: JsonValue, subagent: bool, archived: set[tuple[str, str]], compressed: bool
) -> None:
    """Record a message's tool calls, but not the copies that compression stores (see `archived`)."""
    for call in as_objects(embedded(calls)[0] if isinstance(calls, str) else calls):
        function = as_object(call.get("function")) or call
        call_id, name = as_text(call.get("id")), as_text(function.get("name"))
        identity = (call_id, as_text(function.get("arguments"))[:60])
        if identity not in archived:
            log.start(call_id, name, as_arguments(function.get("arguments")), subagent)
        if compressed:
            archived.add(identity)


def _completed(result: str, call: ToolCall) -> ToolCall:
    return hermes_call(call.id, call.name, call.arguments, result)


def _family(sessions: list[Object], wanted: str | None) -> list[tuple[Object, bool]]:
    """Return the sessions of one conversation, continuations included, each with whether it is a subagent."""
    by_id = {as_text(session.get("id")): session for session in sessions}
    if wanted is not None and wanted not in by_id:
        raise InvalidInput(f"it has no session {wanted!r}")
    if not by_id:
        raise InvalidInput("it has no sessions")
    root = by_id[wanted] if wanted is not None else max(sessions, key=_recency)
    for _ in sessions:
        parent = by_id.get(as_text(root.get("parent_session_id")), {})
        if parent.get("end_reason") != "compression" or root.get("source") == "subagent":
            break
        root = parent

    children: dict[str, list[Object]] = defaultdict(list)
    for session in by_id.values():
        if session is not root:
            children[as_text(session.get("parent_session_id"))].append(session)
    family = [(root, False)]
    for session, subagent in family:
        for child in children.pop(as_text(session.get("id")), []):
            delegated = child.get("source") == "subagent"
            if delegated or session.get("end_reason") == "compression":
                family.append((child, subagent or delegated))
    return family


def _recency(session: Object) -> tuple[bool, float]:
    return session.get("source") != "subagent", _time(session.get("started_at"))


def _time(value: JsonValue) -> float:
    return value if isinstance(value, int | float) else 0.0
