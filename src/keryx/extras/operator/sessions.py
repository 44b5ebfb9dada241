"""Searching and reading the user's Hermes sessions."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from keryx.core.errors import Forbidden
from keryx.core.records import Line, Record, shorten
from keryx.extras.tools.context import tool
from keryx.extras.tools.install import Install, ProfileArgument
from keryx.runners.hermes.user_sessions import StoredMessage, StoredSession, search_terms, sessions_of

_PAGE_CHARACTERS, _MESSAGE_CHARACTERS, _AROUND = 250_000, 50_000, 120
SessionId = Annotated[Line, Field(max_length=256, description="Or its start.")]
_Offset = Annotated[int, Field(ge=0, le=10_000_000)]
_Few = Annotated[int, Field(ge=1, le=100)]
_Many = Annotated[int, Field(ge=1, le=500)]


class MessageMatch(Record):
    session_id: str
    message_id: int
    role: str
    timestamp: datetime
    snippet: str


class MessageMatches(Record):
    matches: tuple[MessageMatch, ...]
    next_offset: int | None


class SessionPage(Record):
    sessions: tuple[StoredSession, ...]
    next_offset: int | None


class SessionMessages(Record):
    session: StoredSession
    messages: tuple[StoredMessage, ...]
    next_offset: int | None


class Markdown(Record):
    markdown: str
    next_offset: int | None


@tool("sessions")
def hermes_session_search(
    install: Install,
    query: Annotated[Line, Field(max_length=500)],
    limit: _Few = 20,
    offset: _Offset = 0,
    profile: ProfileArgument = "default",
) -> MessageMatches:
    """Find the newest messages of the user and of Hermes that have every word. "A phrase" and a prefix* work too."""
    with sessions_of(install.profile(profile)) as sessions:
        found = sessions.search(query, limit + 1, offset)
    first, matches = re.compile(re.escape(search_terms(query)[0]), re.IGNORECASE), []
    for each in found[:limit]:
        text = install.redactor.text(each.content)
        at = place.start() if (place := first.search(text)) else 0
        snippet = " ".join(text[max(0, at - _AROUND) : at + 2 * _AROUND].split())
        matches.append(
            MessageMatch(
                session_id=each.session_id,
                message_id=each.id,
                role=each.role,
                timestamp=each.timestamp,
                snippet=snippet,
            )
        )
    return MessageMatches(matches=tuple(matches), next_offset=offset + limit if found[limit:] else None)


@tool("sessions")
def hermes_session_list(
    install: Install,
    limit: _Few = 20,
    offset: _Offset = 0,
    include_archived: bool = False,
    profile: ProfileArgument = "default",
) -> SessionPage:
    """List the profile's sessions, newest first."""
    if not ((chosen := install.profile(profile)).folder / "state.db").exists():
        return SessionPage(sessions=(), next_offset=None)
    with sessions_of(chosen) as sessions:
        found = sessions.newest(limit + 1, offset, with_archived=include_archived)
    return SessionPage(sessions=tuple(found[:limit]), next_offset=offset + limit if found[limit:] else None)


@tool("sessions")
def hermes_session_read(
    install: Install,
    session_id: SessionId,
    limit: _Many = 50,
    offset: _Offset = 0,
    include_inactive: bool = False,
    include_system_messages: bool = False,
    include_tool_messages: bool = False,
    profile: ProfileArgument = "default",
) -> SessionMessages:
    """Read a session's messages, oldest first: the user's and Hermes's, and others only if the hub grants them."""
    more = ["system"] * include_system_messages + ["tool"] * include_tool_messages
    return _conversation(install, profile, session_id, more, limit, offset, include_inactive, with_lineage=False)


@tool("sessions")
def hermes_session_export(
    install: Install,
    session_id: SessionId,
    format: Literal["json", "markdown"] = "json",
    limit: _Many = 500,
    offset: _Offset = 0,
    include_inactive: bool = False,
    include_system_messages: bool = False,
    include_tool_messages: bool = False,
    include_lineage: bool = False,
    profile: ProfileArgument = "default",
) -> SessionMessages | Markdown:
    """Export a session's messages as a document. `include_lineage` begins with the sessions compressed into it."""
    more = ["system"] * include_system_messages + ["tool"] * include_tool_messages
    page = _conversation(
        install, profile, session_id, more, limit, offset, include_inactive, with_lineage=include_lineage
    )
    if format == "json":
        return page
    parts = [
        f"## {each.role}, {each.timestamp:%Y-%m-%d %H:%M} UTC\n\n{each.content}{each.tool_calls or ''}"
        for each in page.messages
    ]
    return Markdown(
        markdown="\n\n".join([f"# {page.session.title or page.session.id}", *parts]), next_offset=page.next_offset
    )


@tool("sessions")
def hermes_bot_chat_get(install: Install, profile: ProfileArgument = "default") -> StoredSession:
    """Get the session in which the profile's Bot Chat goes on, if this Hermes has one."""
    with sessions_of(install.profile(profile)) as sessions:
        return sessions.bot_chat()


def _conversation(
    install: Install,
    profile: str,
    session_id: str,
    more_roles: list[str],
    limit: int,
    offset: int,
    with_inactive: bool,
    *,
    with_lineage: bool,
) -> SessionMessages:
    if more_roles and not install.settings.session_internals:
        raise Forbidden("system and tool messages need `session_internals = true` under [operator] in config.toml")
    with sessions_of(install.profile(profile)) as sessions:
        session = sessions.find(session_id)
        ids = sessions.lineage(session) if with_lineage else [session.id]
        found = sessions.messages(
            ids, ["user", "assistant", *more_roles], limit + 1, offset, with_inactive=with_inactive
        )
        messages, has_more = _page(install, found, limit)
    return SessionMessages(
        session=session, messages=tuple(messages), next_offset=offset + len(messages) if has_more else None
    )


def _page(install: Install, messages: Iterable[StoredMessage], limit: int) -> tuple[list[StoredMessage], bool]:
    page, room = list[StoredMessage](), _PAGE_CHARACTERS
    for each in messages:
        content, calls = (
            shorten(install.redactor.text(text or ""), _MESSAGE_CHARACTERS) for text in (each.content, each.tool_calls)
        )
        if len(page) == limit or (room := room - len(content) - len(calls)) < 0:
            return page, True
        page.append(each.changed(content=content, tool_calls=calls or None))
    return page, False
