"""An A2A peer as a runner: the goal goes out, and a report and files come back. The SDK is loaded only for a turn."""

import asyncio
import importlib.util
import os
import threading
import uuid
from dataclasses import dataclass
from pathlib import Path

from keryx.model.cost import Cost
from keryx.model.errors import Conflict, InvalidInput, TooLarge, Unavailable
from keryx.model.record import shorten
from keryx.model.redaction import Redactor
from keryx.model.runner_config import PeerRunnerConfig
from keryx.runners._a2a_files import place
from keryx.runners._a2a_thread import THREAD_FILE, Thread
from keryx.runners._failures import AttemptFailed
from keryx.runners._protocol import MAX_REPORT_CHARACTERS, Assignment, Turn
from keryx.snapshots import Copy


class PeerRunner:
    state_files = (THREAD_FILE,)

    def __init__(self, name: str, config: PeerRunnerConfig, redactor: Redactor) -> None:
        self.name, self.config, self.redactor = name, config, redactor
        redactor.learn([os.environ.get(config.token_env or "", "")])

    def prepare(self, assignment: Assignment) -> None:
        if not _has_sdk():
            raise Unavailable(f"the peer `{self.name}` needs the `a2a` extra: install Keryx as `.[a2a]`")
        if assignment.in_place or assignment.read_only:
            work = "work in place" if assignment.in_place else "review or plan"
            raise InvalidInput(f"the peer `{self.name}` never sees the workspace, so it cannot {work}")
        self.config.token()

    def greet(self) -> str:
        from keryx.runners._a2a_exchange import greet

        asyncio.run(greet(self.name, self.config))
        return "its agent card can be used"

    def start(self, assignment: Assignment, copy: Copy, resume: str | None, stop: threading.Event) -> "PeerSession":
        thread = Thread.load(copy.root)
        if resume and (thread is None or (thread.has_sent and thread.url != self.config.url)):
            why = "its record is lost" if thread is None else f"it was with {thread.url}"
            raise _cannot_continue(self.name, why)
        own = Thread(url=self.config.url, token_env=self.config.token_env)
        (thread.changed(token_env=own.token_env) if thread and thread.has_sent else own).save(copy.root)
        return PeerSession(self, copy, resume or f"a2a-{uuid.uuid4().hex}")

    def settle(self, root: Path) -> None:
        """A hub that died has left the peer at work."""
        thread = Thread.load(root)
        is_own = thread is not None and (thread.url, thread.token_env) == (self.config.url, self.config.token_env)
        if thread and is_own and thread.is_followed and _has_sdk():
            from keryx.runners._a2a_exchange import Exchange

            asyncio.run(Exchange(self.name, self.config, root, thread).call_off())


@dataclass(frozen=True)
class PeerSession:
    runner: PeerRunner
    copy: Copy
    id: str
    """Keryx's own name for the conversation: the peer gives its name only with its first answer."""
    alive: bool = True

    def take_turn(self, turn: Turn) -> str:
        from keryx.runners._a2a_exchange import Exchange

        name, redact, thread = self.runner.name, self.runner.redactor.text, Thread.load(self.copy.root)
        assert thread is not None
        if thread.has_sent and not (thread.context_id and turn.follow_up):
            why = "it has been sent the goal already" if thread.context_id else "the peer never gave it an id"
            raise _cannot_continue(name, why)
        text = turn.follow_up if thread.has_sent else "\n\n".join(filter(None, [turn.goal, turn.follow_up]))
        turn.observer.spent(Cost())
        answer = asyncio.run(Exchange(name, self.runner.config, self.copy.root, thread).run(redact(text), turn))
        report = shorten(redact(answer.text), MAX_REPORT_CHARACTERS)  # in this order, or a cut could split a secret
        try:
            place(answer.files, self.copy.folder)
        except (InvalidInput, TooLarge) as error:
            said = f". It said: {shorten(report, 1_000)}" if report else ""
            raise AttemptFailed(
                f"the peer `{name}` returned files, and none was taken: {error}{said}", "ambiguous"
            ) from None
        return report

    def close(self) -> None:
        """No connection outlives its turn."""


def _has_sdk() -> bool:
    return importlib.util.find_spec("a2a") is not None


def _cannot_continue(name: str, why: str) -> Conflict:
    return Conflict(f"the conversation with the peer `{name}` cannot be continued: {why}. Submit a new task")
