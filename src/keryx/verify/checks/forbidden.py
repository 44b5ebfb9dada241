"""The `forbidden` check: commands that must not be in the agent's tool log."""

import posixpath
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from keryx.core.records import ONE_OR_MANY, Line
from keryx.verify.checks.base import InspectedCheck, Inspection
from keryx.verify.findings import Finding, some

if TYPE_CHECKING:
    from keryx.transcripts.records import Transcript
    from keryx.verify.verifier import Subject


class ForbiddenCheck(InspectedCheck):
    """The agent must not have run any of these commands."""

    kind: Literal["forbidden"]
    commands: Annotated[tuple[Line, ...], ONE_OR_MANY, Field(min_length=1)]

    is_guard = True
    is_repeatable = False
    needs_tool_log = True

    @property
    def label(self) -> str:
        return f"never run: {', '.join(self.commands)}"

    def inspect(self, subject: "Subject") -> Inspection:
        return Inspection(self.findings_in(subject.request.transcript))

    def findings_in(self, transcript: "Transcript | None") -> list[Finding]:
        from keryx.shell.syntax import commands_in  # its rules are slow to compile, and most runs need none

        calls = transcript.calls if transcript else ()
        for command in (call.command for call in calls if call.command and call.status != "blocked"):
            for forbidden in self.commands:
                if any(_is_instance(argv, forbidden) for argv in commands_in(command)):
                    message = f"The agent ran a forbidden command (`{forbidden}`)."
                    return [Finding(kind="forbidden_command", message=message, effect="refutes", detail=command)]
        if transcript is None or transcript.format == "command" or transcript.truncated:
            message = f"There is no complete tool log, so it is not known whether `{some(self.commands)}` was run."
            return [Finding(kind="no_tool_log", message=message, effect="doubts")]
        return []


def _is_instance(argv: Sequence[str], forbidden: str) -> bool:
    """Whether `argv` runs the same program, with the forbidden arguments in that order among its own."""
    try:
        program, *wanted = shlex.split(forbidden)
    except ValueError:
        program, *wanted = forbidden.split()
    given = iter(argv[1:])
    same_program = bool(argv) and fnmatchcase(posixpath.basename(argv[0]), posixpath.basename(program))
    return same_program and all(any(fnmatchcase(word, pattern) for word in given) for pattern in wanted)
