"""An A2A peer as a runner: the goal goes out, and a report and files come back. The SDK is loaded only for a turn."""

import asyncio
import importlib.util
import os
import re
import threading
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from keryx.core.cost import Cost
from keryx.core.errors import Conflict, InvalidInput, TooLarge, Unavailable
from keryx.core.files import has_plain_parents, write_atomically
from keryx.core.records import shorten
from keryx.runners.a2a import PeerRunnerConfig
from keryx.runners.a2a.thread import THREAD_FILE, Thread
from keryx.runners.failures import AttemptFailed
from keryx.runners.protocol import MAX_REPORT_CHARACTERS, AgentTurn, Assignment, Runner, Session
from keryx.snapshots.working_copy import WorkingCopy

MAX_FILES = 1_000
_MAX_NAME_BYTES = 255
_GIT_FOLDER = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.IGNORECASE)  # with the aliases that git itself refuses


@dataclass(frozen=True)
class PeerRunner(Runner):
    config: PeerRunnerConfig

    @property
    def state_files(self) -> tuple[str, ...]:
        return (THREAD_FILE,)

    def prepare(self, assignment: Assignment) -> None:
        if not _has_sdk():
            raise Unavailable(f"the peer `{self.name}` needs the `a2a` extra: install Keryx as `.[a2a]`")
        if assignment.in_place or assignment.read_only:
            work = "work in place" if assignment.in_place else "review or plan"
            raise InvalidInput(f"the peer `{self.name}` never sees the workspace, so it cannot {work}")
        self.config.token()

    def start(
        self, assignment: Assignment, copy: WorkingCopy, resume: str | None, stop: threading.Event
    ) -> "PeerSession":
        thread = Thread.load(copy.root)
        if resume and (thread is None or (thread.has_sent and thread.url != self.config.url)):
            why = "its record is lost" if thread is None else f"it was with {thread.url}"
            raise _cannot_continue(self.name, why)
        own = Thread(url=self.config.url, token_env=self.config.token_env)
        (thread.changed(token_env=own.token_env) if thread and thread.has_sent else own).save(copy.root)
        return PeerSession(self, copy, resume or f"a2a-{uuid.uuid4().hex}")

    def settle(self, root: Path) -> None:
        """Cancel the peer's task, if a hub that died left it running."""
        thread = Thread.load(root)
        is_own = thread is not None and (thread.url, thread.token_env) == (self.config.url, self.config.token_env)
        if thread and is_own and thread.is_followed and _has_sdk():
            from keryx.runners.a2a.exchange import PeerExchange

            asyncio.run(PeerExchange(self.name, self.config, root, thread).cancel())


@dataclass
class PeerSession(Session):
    runner: PeerRunner
    copy: WorkingCopy
    id: str = ""
    """Keryx's own name for the conversation: the peer gives its name only with its first answer."""

    def take_turn(self, turn: AgentTurn) -> str:
        from keryx.runners.a2a.exchange import PeerExchange

        name, redact, thread = self.runner.name, self.runner.redactor.text, Thread.load(self.copy.root)
        assert thread is not None
        given = turn.instructions
        if thread.has_sent and not (thread.context_id and given.follow_up):
            why = "it has been sent the goal already" if thread.context_id else "the peer never gave it an id"
            raise _cannot_continue(name, why)
        text = given.follow_up if thread.has_sent else "\n\n".join(filter(None, [given.goal, given.follow_up]))
        turn.observer.spent(Cost())
        answer = asyncio.run(PeerExchange(name, self.runner.config, self.copy.root, thread).run(redact(text), turn))
        report = shorten(redact(answer.text), MAX_REPORT_CHARACTERS)  # in this order, or a cut could split a secret
        try:
            place(answer.files, self.copy.folder / self.copy.base.folder)
        except (InvalidInput, TooLarge) as error:
            said = f". It said: {shorten(report, 1_000)}" if report else ""
            raise AttemptFailed(
                f"the peer `{name}` returned files, and none was taken: {error}{said}", "ambiguous"
            ) from None
        return report

    def probe(self) -> str:
        from keryx.runners.a2a.exchange import check_card

        asyncio.run(check_card(self.runner.name, self.runner.config))
        return "its agent card can be used"


def _has_sdk() -> bool:
    return importlib.util.find_spec("a2a") is not None


def _cannot_continue(name: str, why: str) -> Conflict:
    return Conflict(f"the conversation with the peer `{name}` cannot be continued: {why}. Submit a new task")


def place(files: Mapping[str, bytes], folder: Path) -> None:
    """Write the peer's files, or none if a name is unsafe.

    No process runs in `folder`, so it cannot change meanwhile.
    """
    if len(files) > MAX_FILES:
        raise TooLarge(f"{len(files):,} files are more than the limit of {MAX_FILES:,}")
    for name in files:
        if problem := _bad_name(name) or _in_the_way(folder, name):
            raise InvalidInput(f"the name {name[:200]!r} {problem}")
    folders = {str(parent).casefold() for name in files for parent in PurePosixPath(name).parents}
    if clash := next((name for name in files if str(PurePosixPath(name)).casefold() in folders), None):
        raise InvalidInput(f"the name {clash!r} is that of both a file and a folder")
    for name, content in files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, content, 0o755 if file.exists() and file.stat().st_mode & 0o100 else 0o644)


def _bad_name(name: str) -> str | None:
    path = PurePosixPath(name)
    if not path.parts or name.endswith("/"):
        return "names no file"
    if not name.isprintable() or "\\" in name:
        return "has a backslash or a character that cannot be printed"
    if len(name.encode()) > _MAX_NAME_BYTES:
        return f"is longer than {_MAX_NAME_BYTES} bytes"
    if path.is_absolute() or ".." in path.parts:
        return "leads out of the workspace"
    return "is inside .git" if any(map(_GIT_FOLDER.fullmatch, path.parts)) else None


def _in_the_way(folder: Path, name: str) -> str | None:
    file = folder / name
    if not has_plain_parents(folder, name):
        return "leads through a link or a file"
    is_plain = not os.path.lexists(file) or (file.is_file() and not file.is_symlink())
    return None if is_plain else "is that of a link or a folder"
