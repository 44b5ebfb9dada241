"""What a session's own tool log says that its agent edited."""

import contextlib
import os
import posixpath
from functools import cached_property
from pathlib import Path

from keryx.app.guard.records import Session
from keryx.core.errors import InvalidInput
from keryx.transcripts.read import read_transcript
from keryx.transcripts.records import Transcript
from keryx.verify.claims.activity import activity_of


class ToolLog:
    def __init__(self, session: Session) -> None:
        self._session = session

    @cached_property
    def transcript(self) -> Transcript:
        """The session so far. It is empty if the agent saves none: Keryx's own runs can still judge the work."""
        session = self._session
        if session.transcript:
            with contextlib.suppress(InvalidInput):
                read = read_transcript(Path(session.transcript), session.id if session.agent == "hermes" else None)
                return read.changed(truncated=None)  # the agent is still writing it
        return Transcript(format=session.agent)

    @property
    def editing_calls(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(call for call, _ in self._edits))

    def has_edited(self, path: str) -> bool:
        """Whether a call that has not been judged yet wrote this path of the workspace."""
        whole = posixpath.join(self._session.workspace, path)
        return any(whole == each or whole.endswith(f"/{each}") for each in self._unjudged)

    @cached_property
    def _edits(self) -> list[tuple[str, str]]:
        return [(self.transcript.calls[each.call].id, each.path) for each in activity_of(self.transcript).edits]

    @cached_property
    def _unjudged(self) -> set[str]:
        """The paths as the calls name them. The log does not say from which folder, so a relative one is a suffix."""
        judged = self._session.judged_calls
        paths = {posixpath.normpath(path) for call, path in self._edits if call not in judged}
        return {os.path.realpath(each) if each.startswith("/") else each.rpartition("../")[2] for each in paths}
