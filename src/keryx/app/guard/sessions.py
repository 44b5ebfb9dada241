"""The file that the guard keeps for each session."""

import contextlib
import hashlib
import time
from collections.abc import Iterator
from pathlib import Path

from keryx.app.guard.records import Agent, Session
from keryx.core.files import write_atomically
from keryx.core.home import Home

KEPT_SECONDS = 30 * 86_400


class Sessions:
    def __init__(self, home: Home) -> None:
        self._folder = home.folder("guard")

    def get(self, agent: Agent, session_id: str) -> Session | None:
        return _read(self._file(agent, session_id))

    def save(self, session: Session) -> None:
        write_atomically(self._file(session.agent, session.id), session.model_dump_json().encode())

    def saved_since(self, moment: float) -> list[Session]:
        """List the sessions whose hooks have run since then, the latest last."""
        return list(filter(None, (_read(file) for saved, file in sorted(self._files()) if saved >= moment)))

    def remove_old(self) -> None:
        for saved, file in self._files():
            if saved < time.time() - KEPT_SECONDS:
                file.unlink(missing_ok=True)

    def _files(self) -> Iterator[tuple[float, Path]]:
        for file in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError):  # another session's hook has removed or renamed it
                yield file.stat().st_mtime, file

    def _file(self, agent: Agent, session_id: str) -> Path:
        return self._folder / f"{agent}-{hashlib.sha256(session_id.encode()).hexdigest()[:24]}.json"


def _read(file: Path) -> Session | None:
    """Read a session. One that is damaged, or from a later release, starts anew."""
    try:
        return Session.model_validate_json(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
