"""A transcript under construction, for formats that record a call and its result apart."""

from collections.abc import Callable
from dataclasses import dataclass, field

from keryx.model.transcript import ToolCall, Transcript
from keryx.transcripts._json import Object
from keryx.transcripts._tools import tool_call


@dataclass
class Log:
    format: str
    goal: str = ""
    report: str = ""
    model: str | None = None
    session_id: str | None = None
    calls: list[ToolCall] = field(default_factory=list)
    _waiting: dict[str, int] = field(default_factory=dict)

    def ask(self, text: str) -> None:
        """The user spoke. What the agent said before is not the answer to it."""
        self.goal = self.goal or text
        self.report = ""

    def start(self, call_id: str, name: str, arguments: Object, subagent: bool = False) -> None:
        """The agent called a tool. What it said before was commentary, not its report."""
        self._waiting[call_id] = len(self.calls)
        self.calls.append(tool_call(call_id, name, arguments).changed(subagent=subagent))
        if not subagent:
            self.report = ""

    def is_waiting(self, call_id: str) -> bool:
        return call_id in self._waiting

    def finish(self, call_id: str, complete: Callable[[ToolCall], ToolCall]) -> None:
        position = self._waiting.pop(call_id, None)
        if position is not None:
            started = self.calls[position]
            self.calls[position] = complete(started).changed(subagent=started.subagent)

    def transcript(self, truncated: str | None = None) -> Transcript:
        if not truncated and not self.report.strip():
            truncated = "the log ends before the agent's report"
        return Transcript(
            format=self.format,
            goal=self.goal,
            calls=tuple(self.calls),
            report=self.report.strip(),
            model=self.model,
            session_id=self.session_id,
            truncated=truncated,
        )
