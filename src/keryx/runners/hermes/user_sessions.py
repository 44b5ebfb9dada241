"""The user's own Hermes sessions: reading them, lending one to a task, and adding a turn.

This uses the database, since Hermes restores over ACP only sessions that ACP began, and has no command that adds a
message.
"""

import contextlib
import json
import re
import sqlite3
import time
import unicodedata
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from keryx.core.errors import InvalidInput, NotFound, Unavailable
from keryx.core.records import Record
from keryx.runners.hermes.profile import Profile
from keryx.transcripts.hermes import cause_of

NEWEST_SCHEMA = 33
_LOCK_SECONDS, _QUERY_SECONDS = 2, 20
_WAIT_TO_WRITE = "PRAGMA busy_timeout = 15000"
_STRUCTURED = "\0json:"
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
"""Scripts in which the index cannot tell where a word ends."""
_SESSION = "SELECT s.*, (SELECT max(timestamp) FROM messages WHERE session_id = s.id) AS last_active FROM sessions s"
_TABLES = ("schema_version", "sessions", "messages")


class StoredSession(Record):
    id: str
    source: str
    title: str | None
    model: str | None
    parent_session_id: str | None
    started_at: datetime
    last_active: datetime | None
    end_reason: str | None
    message_count: int | None
    archived: bool = False


class StoredMessage(Record):
    id: int
    session_id: str
    role: str
    content: str
    timestamp: datetime
    tool_name: str | None = None
    tool_calls: str | None = None


class SessionUsage(Record):
    sessions: int
    input_tokens: int
    output_tokens: int
    known_usd: float
    unpriced: int
    """The sessions of unknown cost. With any, `known_usd` is a lower bound."""


@contextlib.contextmanager
def opened(file: Path, name: str, mode: Literal["ro", "rw"] = "ro") -> Iterator[sqlite3.Connection]:
    """Open one of Hermes's databases, with time limits. Errors call it `name`."""
    deadline = time.monotonic() + _QUERY_SECONDS
    try:
        with contextlib.closing(sqlite3.connect(f"{file.as_uri()}?mode={mode}", _LOCK_SECONDS, uri=True)) as database:
            database.row_factory = sqlite3.Row
            database.text_factory = lambda stored: stored.decode(errors="replace")
            database.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
            yield database
    except sqlite3.Error as error:
        if "locked" in str(error):
            raise Unavailable(f"{name} is locked by another process; try again") from None
        cause = f"no answer within {_QUERY_SECONDS} s" if str(error) == "interrupted" else cause_of(error)
        raise Unavailable(f"{name} cannot be used: {cause}") from None


@contextlib.contextmanager
def sessions_of(profile: Profile, mode: Literal["ro", "rw"] = "ro") -> Iterator["Sessions"]:
    file, name = profile.folder / "state.db", f"the state.db of the profile `{profile.name}`"
    if not file.exists():
        raise NotFound(f"the profile `{profile.name}` has no session yet")
    with opened(file, name, mode) as database:
        version = database.execute("SELECT max(version) FROM schema_version").fetchone()[0] or 0
        if version > NEWEST_SCHEMA:
            raise Unavailable(f"{name} has schema {version}, newer than the {NEWEST_SCHEMA} that Keryx reads")
        yield Sessions(database, version)


@contextlib.contextmanager
def between_writes(profile: Profile) -> Iterator[None]:
    """Keep every Hermes from writing to the profile's state.db, so that one can be paused or killed meanwhile.

    Paused in mid-write, it would lock the user's own Hermes out. Opening the database also undoes what a killed one
    left half written. If the lock cannot be had, the caller goes on without it.
    """
    with contextlib.ExitStack() as lock:
        with contextlib.suppress(Unavailable), contextlib.ExitStack() as attempt:
            database = attempt.enter_context(opened(profile.folder / "state.db", "state.db", "rw"))
            database.execute(_WAIT_TO_WRITE)
            database.execute("BEGIN EXCLUSIVE")
            lock.push(attempt.pop_all())
        yield


class Sessions:
    def __init__(self, database: sqlite3.Connection, version: int) -> None:
        self.database, self.version = database, version

    def newest(self, limit: int, offset: int, *, with_archived: bool) -> list[StoredSession]:
        listed = "SELECT id FROM sessions WHERE ? OR NOT archived ORDER BY started_at DESC LIMIT ? OFFSET ?"
        query = f"{_SESSION} WHERE id IN ({listed}) ORDER BY started_at DESC"
        return [_session(row) for row in self.database.execute(query, (with_archived, limit, offset))]

    def find(self, prefix: str) -> StoredSession:
        query = f"{_SESSION} WHERE id >= ?1 AND id < ?1 || char(1114111) ORDER BY id LIMIT 2"
        found = [_session(row) for row in self.database.execute(query, (prefix,))]
        if not found:
            raise NotFound(f"the profile has no session {prefix[:100]!r}")
        if len(found) > 1 and found[0].id != prefix:
            raise InvalidInput(f"several sessions begin with {prefix[:100]!r}")
        return found[0]

    def bot_chat(self) -> StoredSession:
        query = f"{_SESSION} WHERE title = 'Bot Chat' AND NOT archived AND source NOT IN ('kanban', 'tool')"
        for row in self.database.execute(query):
            return self.tip(_session(row))
        raise NotFound("the profile has no Bot Chat, which is a session of that title that a newer Hermes makes")

    def tip(self, session: StoredSession) -> StoredSession:
        """Return the session in which a conversation goes on: compression may end one and continue in a child."""
        query = f"{_SESSION} WHERE parent_session_id = ? AND source != 'subagent' ORDER BY started_at DESC"
        seen = set()
        while session.end_reason == "compression" and session.id not in seen:
            seen.add(session.id)
            session = next(map(_session, self.database.execute(query, (session.id,))), session)
        return session

    def lineage(self, session: StoredSession) -> list[str]:
        """Return the ids of the sessions that were compressed into this one, and then its own."""
        query = "SELECT id, parent_session_id FROM sessions WHERE id = ? AND end_reason = 'compression'"
        ids, parent = [session.id], session.parent_session_id
        while parent not in ids and (row := self.database.execute(query, (parent,)).fetchone()):
            ids, parent = [row[0], *ids], row[1]
        return ids

    def messages(
        self, ids: Sequence[str], roles: Sequence[str], limit: int, offset: int, *, with_inactive: bool
    ) -> Iterator[StoredMessage]:
        """Return a page of these sessions' messages. Tool calls are included only with the role `tool`."""
        query = (
            "SELECT * FROM messages WHERE session_id IN (SELECT value FROM json_each(?))"
            " AND role IN (SELECT value FROM json_each(?)) AND (? OR active IS NOT 0) AND (? OR content != '')"
            " ORDER BY id LIMIT ? OFFSET ?"
        )
        given = (json.dumps(ids), json.dumps(roles), with_inactive, "tool" in roles, limit, offset)
        return (_message(row, with_calls="tool" in roles) for row in self.database.execute(query, given))

    def search(self, query: str, limit: int, offset: int) -> list[StoredMessage]:
        """Return the newest of the user's and the assistant's messages that have every word or "phrase"."""
        terms = search_terms(query)
        folded = [_folded(term) for term in terms]
        self.database.create_function("says_all", 1, lambda text: all(map(_folded(_text(text)).__contains__, folded)))
        spoken = "role IN ('user', 'assistant') AND (active IS NOT 0 OR compacted)"
        if (unspaced := _UNSPACED.search(query)) or not self._has("messages_fts"):
            sieve = "(instr(content, ?) OR content < char(1))"  # spares most rows the call into Python
            found = self.database.execute(
                f"SELECT * FROM messages WHERE {spoken} AND {sieve} AND says_all(content)"
                " ORDER BY id DESC LIMIT ? OFFSET ?",
                (unspaced[0] if unspaced else "", limit, offset),
            )
        else:  # the index also holds the arguments of tool calls, which a search must not give away
            found = self.database.execute(
                "SELECT m.* FROM messages_fts f CROSS JOIN messages m ON m.id = f.rowid WHERE messages_fts MATCH ?"
                f" AND {spoken} AND (m.tool_calls IS NULL OR says_all(m.content))"
                " ORDER BY f.rowid DESC LIMIT ? OFFSET ?",
                (" ".join(f'"{term}"' + "*" * (f"{term}*" in query) for term in terms), limit, offset),
            )
        return [_message(row, with_calls=False) for row in found]

    def count(self) -> int:
        return int(self.database.execute("SELECT count(*) FROM sessions").fetchone()[0])

    def usage_since(self, moment: float) -> SessionUsage:
        priced = "ifnull(cost_status, '') IN ('actual', 'estimated', 'included')"
        query = (
            "SELECT count(*) AS sessions, total(input_tokens) AS input_tokens, total(output_tokens) AS output_tokens,"
            f" total(iif({priced}, coalesce(actual_cost_usd, estimated_cost_usd), 0)) AS known_usd,"
            f" total(NOT {priced} AND input_tokens > 0) AS unpriced FROM sessions WHERE started_at >= ?"
        )
        return SessionUsage(**self.database.execute(query, (moment,)).fetchone())

    def delegations(self) -> dict[str, int]:
        """Count the background subagents, by state."""
        query = "SELECT state, count(*) FROM async_delegations GROUP BY state"
        return dict(self.database.execute(query).fetchall()) if self._has("async_delegations") else {}

    def _has(self, table: str) -> bool:
        return self.database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchone() is not None


def search_terms(query: str) -> list[str]:
    found = [phrase or word.strip('"*') for phrase, word in re.findall(r'"([^"]+)"|([^\s"]+)', query)]
    if not (terms := [term for term in found if re.search(r"[^\W_]", term)]):
        raise InvalidInput("`query` needs a word to look for")
    return terms


def _folded(text: str) -> str:
    return text.lower() if text.isascii() else re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.lower()))


def _session(row: sqlite3.Row) -> StoredSession:
    return StoredSession(**{name: row[name] for name in StoredSession.model_fields})


def _message(row: sqlite3.Row, *, with_calls: bool) -> StoredMessage:
    calls = {name: row[name] for name in ("tool_name", "tool_calls") if with_calls}
    moment = datetime.fromtimestamp(row["timestamp"], UTC)
    return StoredMessage(
        id=row["id"],
        session_id=row["session_id"],
        role=row["role"],
        content=_text(row["content"]),
        timestamp=moment,
        **calls,
    )


def _text(content: Any) -> str:
    """Return a message's text. One with pictures is stored as a list of parts."""
    if not isinstance(content, str) or not content.startswith(_STRUCTURED):
        return str(content or "")
    parts = json.loads(content.removeprefix(_STRUCTURED))
    shown = [each for each in (parts if isinstance(parts, list) else [parts]) if isinstance(each, dict)]
    return "\n".join(str(each.get("text") or f"[{each.get('type', 'attachment')}]") for each in shown)


def lend_session(profile: Profile, session_id: str, file: Path) -> None:
    """Write a database that holds only this conversation. It continues with the profile's present model."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    with sessions_of(profile) as sessions, contextlib.closing(sqlite3.connect(file)) as copy, copy:
        source, session = sessions.database, sessions.find(session_id)
        for (definition,) in source.execute("SELECT sql FROM sqlite_master WHERE name IN (?, ?, ?)", _TABLES):
            copy.execute(definition)
        copy.execute("INSERT INTO schema_version (version) VALUES (?)", (sessions.version,))
        copy.execute(
            "INSERT INTO sessions (id, source, started_at, message_count) VALUES (?, 'acp', ?, ?)",
            (session.id, session.started_at.timestamp(), session.message_count),
        )
        rows = source.execute("SELECT * FROM messages WHERE session_id = ? AND active IS NOT 0", (session.id,))
        copy.executemany(f"INSERT INTO messages VALUES ({', '.join('?' * len(rows.description))})", rows)


def add_turn(profile: Profile, session_id: str, task_id: str, prompt: str, answer: str) -> None:
    """Append a task's prompt and answer to a session, at most once. Triggers update the search index."""
    mark = f"keryx:{task_id}"
    with sessions_of(profile, "rw") as sessions, (database := sessions.database):
        database.execute(_WAIT_TO_WRITE)
        database.execute("BEGIN IMMEDIATE")
        if database.execute(
            "SELECT 1 FROM messages WHERE session_id = ? AND platform_message_id = ?", (session_id, mark)
        ).fetchone():
            return
        sessions.find(session_id)
        database.executemany(
            "INSERT INTO messages (session_id, role, content, timestamp, platform_message_id) VALUES (?, ?, ?, ?, ?)",
            [(session_id, "user", prompt, time.time(), mark), (session_id, "assistant", answer, time.time(), None)],
        )
        database.execute("UPDATE sessions SET message_count = message_count + 2 WHERE id = ?", (session_id,))
