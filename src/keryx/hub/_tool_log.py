"""An attempt's tool calls, one JSON line each, written as they happen."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from keryx.model.task import Attempt
from keryx.model.transcript import ToolCall, Transcript
from keryx.model.work import Work


class ToolLog:
    def __init__(self, task_folder: Path, attempt: int) -> None:
        self._file = task_folder / f"attempt-{attempt}.jsonl"

    def append(self, line: bytes) -> int:
        """Returns where the line starts."""
        with self._file.open("ab") as file:
            file.write(line + b"\n")
            return file.tell() - len(line) - 1

    def at(self, offset: int) -> ToolCall:
        with self._file.open("rb") as file:
            file.seek(offset)
            return ToolCall.model_validate_json(file.readline())

    def read(self) -> Iterator[ToolCall]:
        if self._file.exists():
            with self._file.open("rb") as file:
                # A crash may have cut the last line short.
                yield from (ToolCall.model_validate_json(line) for line in file if line.endswith(b"\n"))


def transcript_of(task_folder: Path, attempts: Sequence[Attempt], work: Work) -> Transcript:
    return Transcript(
        format="hermes" if work.session_id else "command",
        goal=work.spec.goal,
        calls=tuple(call for attempt in attempts for call in ToolLog(task_folder, attempt.number).read()),
        report=work.report,
        session_id=work.session_id,
    )
