"""A change to Hermes or a workspace, from its plan to its backup.

It is planned without side effects, shown as a diff, proposed to the gate, and applied if the files still match.
"""

import contextlib
import difflib
import hashlib
import os
import socket
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict

from keryx.actions.proposals import propose_change
from keryx.actions.records import Action, ActionStatus, Decision, Effect, Outcome
from keryx.core.documents import validate
from keryx.core.errors import Conflict, Forbidden, InvalidInput, KeryxError, TooLarge, Unavailable
from keryx.core.files import has_plain_parents, take_lock, write_atomically, write_untrusted
from keryx.core.home import Home
from keryx.core.principals import LEVELS, OPERATOR_SYSTEM, Level
from keryx.core.records import Parameters, Record, printable
from keryx.extras.tools.context import Tool, ToolContext, level_of
from keryx.extras.tools.install import Install, OutcomeUnknown, content_of

MAX_EDITED_BYTES = 1 << 20
MAX_WRITTEN_BYTES = 16 << 20
_MAX_DIFF_BYTES = 200_000
_LOCK_SECONDS = 30


class JobStep(Record):
    profile: str
    verb: Literal["remove", "pause", "resume"]
    job_id: str


RecordUndoStep = Callable[[JobStep], None]
"""Records a step that would undo what was just done."""


class Write(Record):
    """A change to one file's content. None means that the file does not exist."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    path: Path
    before: bytes | None
    after: bytes | None
    mode: int = 0o644
    """The mode of a new file. An existing file keeps its own."""
    shown: tuple[str, str] | None = None
    """The old and new text with secrets masked, if the file holds any."""
    lock: Path | None = None
    """The lock that Hermes uses for the file."""
    top: Path | None = None
    """Folders below this one are removed when deleting the file leaves them empty."""

    def private(self) -> "Write":
        return self.changed(mode=0o600) if self.before is None else self

    def reversed(self) -> "Write":
        return self.changed(before=self.after, after=self.before, shown=self.shown and self.shown[::-1])


@dataclass(frozen=True)
class PlannedChange:
    summary: str
    profile: str | None = None
    writes: Sequence[Write] = ()
    act: Callable[[RecordUndoStep], Outcome] | None = None
    """Runs Hermes or a command. It raises KeryxError only if all that it did so far has an undo step."""
    shown: str = ""
    """The diff of what `act` does."""
    command: str | None = None
    path: Path | None = None
    level: Level | None = None
    """The level that it needs, if that is above its tool's."""
    rehearse: Callable[[], None] = lambda: None
    """Raises if Hermes would reject the change. It is slow, so it is skipped when the change is made."""
    is_repeatable: bool = False
    """True if the install's state does not show whether the change was just made."""
    moves_files: bool = False
    """True if it holds no text from the caller, so a diff that is too long may list only the files."""

    @property
    def is_idle(self) -> bool:
        return not self.writes and self.act is None

    def without_idle_writes(self) -> "PlannedChange":
        return replace(self, writes=[each for each in self.writes if each.before != each.after])

    def level_above(self, least: Level) -> Level:
        return max(least, self.level or least, key=LEVELS.index)

    def parameters(self, install: Install, level: Level) -> Parameters:
        """Return what the policy and a person decide on.

        `state` binds their decision to every byte, and to this machine.
        """
        files = [(str(each.path), _sha256(each.before), _sha256(each.after)) for each in self.writes]
        # Or the hash would let a caller try out guesses at a file's secret.
        salts = [each.path.stat().st_mtime_ns for each in self.writes if each.shown and each.before]
        state = _sha256(ascii([socket.gethostname(), str(install.hermes_home), files, salts]).encode())
        path = self.path or (self.writes[0].path if len(self.writes) == 1 else None)
        given = {"summary": self.summary, "profile": self.profile, "path": path and str(path), "command": self.command}
        given |= {"diff": self._diff(install), "level": level, "state": state[:32]}
        return {name: printable(value) for name, value in given.items() if value}

    def _diff(self, install: Install) -> str:
        whole = "".join(_diff_of(each, install) for each in self.writes) + self.shown
        if len(whole.encode(errors="replace")) <= _MAX_DIFF_BYTES:
            return whole
        if not self.moves_files:
            raise TooLarge(f"its diff is past the limit of {_MAX_DIFF_BYTES:,} bytes; make it in smaller steps")
        return "".join(map(_in_short, self.writes))


def edit_of(path: Path, after: bytes | None, limit: int = MAX_EDITED_BYTES, read: str | None = None) -> Write:
    """Plan a write, starting from the file's current content. `read` is the text that `after` was made from."""
    top = next(each for each in path.parents if each.exists())
    before = content_of(path, limit)
    if read is not None and read.encode() != (before or b""):
        raise Conflict(f"{path} is being changed by another program; try again")
    mode = 0o644 if before is None else stat.S_IMODE(path.stat().st_mode)
    return Write(path=path, before=before, after=after, mode=mode, top=top)


def patched(text: str, old: str, new: str, *, everywhere: bool, searched: str | None = None) -> str:
    """Replace `old` with `new`. `searched` is `text` with secrets hidden, so that no guess at one is confirmed."""
    if "\r\n" in text and "\r" not in old + new and text.count("\r\n") == text.count("\n"):
        old, new = (each.replace("\n", "\r\n") for each in (old, new))
    pieces = (text if searched is None else searched).split(old)
    if len(pieces) == 1:
        raise InvalidInput("`old_string` is not in the file; read it again")
    if len(pieces) > 2 and not everywhere:
        raise InvalidInput(f"`old_string` is in the file {len(pieces) - 1} times; give more of its surroundings")
    if (size := len(text) + (len(pieces) - 1) * (len(new) - len(old))) > MAX_EDITED_BYTES:
        raise TooLarge(f"the file would have {size:,} characters, and the limit is {MAX_EDITED_BYTES:,}")
    at = len(pieces[0])
    return new.join(pieces) if searched is None else text[:at] + new + text[at + len(old) :]


def unified(name: str, before: str | None, after: str | None) -> str:
    old, new = ((each or "").split("\n") for each in (before, after))
    for lines in (old, new):
        lines[-1:] = [f"{lines[-1]}\n\\ No newline at end of file"] if lines[-1] else []
    was, now = (os.devnull if each is None else name for each in (before, after))
    return "".join(f"{line}\n" for line in difflib.unified_diff(old, new, was, now, lineterm=""))


@contextlib.contextmanager
def locked(*files: Path) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            if (descriptor := take_lock(file, _LOCK_SECONDS)) is None:
                raise Unavailable(f"another process has held {file} for {_LOCK_SECONDS} s")
            held.callback(os.close, descriptor)
        yield


def make(change: PlannedChange, install: Install, level: Level, action_id: str) -> Outcome:
    """Apply a change. Its backup is on disk before the first file is touched."""
    backup = ChangeBackup(project=install.who.project, level=level, summary=change.summary, profile=change.profile)

    def note(step: JobStep) -> None:
        nonlocal backup
        (backup := backup.changed(steps_back=(step, *backup.steps_back))).save(install.home, action_id)

    undo = f"To take it back: hermes_undo, or `keryx undo {action_id}`."
    try:
        if change.writes:
            with locked(install.home.folder("undo") / "lock", *{each.lock for each in change.writes if each.lock}):
                for write in change.writes:
                    if content_of(write.path, MAX_WRITTEN_BYTES) != write.before:
                        raise Conflict(f"{write.path} has changed since the diff was made")
                (backup := backup.changed(writes=tuple(change.writes))).save(install.home, action_id)
                _write_all(change.writes)
        outcome = change.act(note) if change.act else Outcome(status="succeeded", output="Done.")
    except OutcomeUnknown as unknown:
        return Outcome(status="unknown", output=str(unknown))
    except (KeryxError, OSError) as error:
        done = f"Only a part was done: {error}. {undo}" if backup.steps_back else f"Nothing was done: {error}"
        return Outcome(status="failed", output=done)
    return outcome.changed(output=f"{outcome.output} {undo}") if backup.writes or backup.steps_back else outcome


def _write_all(writes: Sequence[Write]) -> None:
    for position, write in enumerate(writes):
        try:
            _write(write)
        except (KeryxError, OSError) as error:
            try:
                for done in reversed(writes[:position]):
                    _write(done.reversed())
            except (KeryxError, OSError) as second:
                raise OutcomeUnknown(f"{error}. Putting the other files back failed too: {second}") from None
            raise


def _write(write: Write) -> None:
    relative = str(write.path.relative_to("/"))
    if not has_plain_parents(Path("/"), relative):
        raise Conflict(f"a link or a file has appeared on the way to {write.path}")
    if write.after is None:
        write.path.unlink()
        with contextlib.suppress(OSError):
            for folder in (each for each in write.path.parents if write.top in each.parents):
                folder.rmdir()
        return
    write.path.parent.mkdir(parents=True, exist_ok=True)
    mode = write.mode if write.before is None else stat.S_IMODE(write.path.stat().st_mode)
    if not write_untrusted(Path("/"), relative, write.after, mode):
        raise Conflict(f"the folder of {write.path} cannot be opened")


def _diff_of(write: Write, install: Install) -> str:
    if write.shown:
        return unified(str(write.path), *write.shown)
    try:
        before, after = (None if each is None else each.decode() for each in (write.before, write.after))
    except UnicodeDecodeError:
        before = after = "\0"
    if "\0" in (before or "") + (after or ""):
        return _in_short(write)
    # Only what the file held is masked: nothing that the caller adds can hide behind a mask.
    masked = dict(zip((before or "").split("\n"), install.redactor.lines(before or ""), strict=False))
    old, new = (each and "\n".join(masked.get(line, line) for line in each.split("\n")) for each in (before, after))
    return unified(str(write.path), old, new) or _in_short(write)


def _in_short(write: Write) -> str:
    old, new = (
        "no file" if each is None else f"{len(each):,} bytes, SHA-256 {_sha256(each)[:12]}"
        for each in (write.before, write.after)
    )
    return f"{write.path}: from {old} to {new}\n"


def _sha256(content: bytes | None) -> str:
    return "" if content is None else hashlib.sha256(content).hexdigest()


class ChangeBackup(Record):
    project: str
    level: Level
    summary: str
    profile: str | None
    writes: tuple[Write, ...] = ()
    steps_back: tuple[JobStep, ...] = ()

    def save(self, home: Home, action_id: str) -> None:
        write_atomically(backup_file(home, action_id), self.model_dump_json().encode())


def backup_file(home: Home, action_id: str) -> Path:
    return home.folder("undo") / f"{action_id}.json"


def is_undone(home: Home, action_id: str) -> bool:
    return backup_file(home, action_id).with_suffix(".undone").exists()


class StoredCall(Record):
    """The tool call behind a change, which is stored with its action."""

    name: str
    arguments: Parameters
    by: str
    job_id: str | None = None
    """For a message to a session: the task whose turn is to be added. It stands in place of the arguments."""


class ChangeAnswer(Record):
    dry_run: bool
    done: bool = False
    parameters: Parameters = {}
    """What the policy and a person decide on, with the diff."""
    decision: Decision | None = None
    reasons: tuple[str, ...] = ()
    action_id: str | None = None
    status: ActionStatus | None = None
    repeated: bool = False
    """The same call was made a moment ago, and this is its action."""
    result: Outcome | None = None
    next: str | None = None

    @classmethod
    def of(cls, action: Action, *, repeated: bool) -> "ChangeAnswer":
        follow = "Call action_get with wait_seconds; only `succeeded` means done."
        ask = f"A person must decide, in the console or with `keryx approve {action.id}`. " * (
            action.status == "waiting"
        )
        return cls(
            dry_run=False,
            done=action.status == "succeeded",
            parameters=action.action.parameters,
            decision=action.decision,
            reasons=action.reasons,
            action_id=action.id,
            status=action.status,
            repeated=repeated,
            result=action.result,
            next=ask + follow if action.is_pending else None,
        )


def preview_or_propose(
    context: ToolContext, tool: Tool, arguments: dict[str, Any], change: PlannedChange, *, dry_run: bool
) -> ChangeAnswer | tuple[Action, bool]:
    """Return a preview for a dry run.

    Otherwise propose the change, and return its action and whether it is a repeat.
    """
    services, who = context.services, context.who
    if (change := change.without_idle_writes()).is_idle:
        return ChangeAnswer(
            dry_run=dry_run, done=not dry_run, next="Nothing needs to change, since it is already as asked."
        )
    effect = effect_of(context, tool, change)
    if not dry_run:
        require_real_changes(context)
    change.rehearse()
    if dry_run:
        return preview_of(context, effect)
    call = validate(StoredCall, {"name": tool.name, "arguments": arguments, "by": who.name})

    def still_holds(earlier: Action) -> bool:
        """Whether an earlier action is still in effect. It is not if the files' state calls for the change again."""
        return change.is_repeatable and not is_undone(services.home, earlier.id)

    return propose_change(services, context.as_proposer().who, effect, call.model_dump(), still_holds)


def preview_of(context: ToolContext, effect: Effect) -> ChangeAnswer:
    with context.services.store.read() as reader:
        ruling = context.services.judge.proposal(reader, context.as_proposer().who, effect, None).ruling
    advice = (
        "This hub allows only dry runs." if context.settings.dry_run_only else "Repeat the call with dry_run=false."
    )
    return ChangeAnswer(
        dry_run=True,
        parameters=effect.parameters,
        decision=ruling.decision,
        reasons=ruling.reasons,
        next=f"Nothing was done. {advice}",
    )


def effect_of(context: ToolContext, tool: Tool, change: PlannedChange) -> Effect:
    context.require(level := change.level_above(level_of(context, tool) or "owner"), "this change")
    named = {"target_system": OPERATOR_SYSTEM, "operation": tool.name.removeprefix("hermes_")}
    return validate(Effect, {**named, "parameters": change.parameters(context, level)})


def require_real_changes(context: ToolContext) -> None:
    if context.settings.dry_run_only:
        raise Forbidden("this hub allows only dry runs: `[operator] dry_run_only`, or HERMES_GPT_OPERATOR_APPLY_MODE")
