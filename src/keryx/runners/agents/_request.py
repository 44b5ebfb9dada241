"""What an agent wants to do, in one shape for every agent."""

import json
from dataclasses import dataclass
from typing import Literal

from keryx.model.transcript import ToolCall
from keryx.risks import Risk, Rules
from keryx.transcripts import edit_targets

Kind = Literal["command", "edit", "fetch", "tool", "harmless"]


@dataclass(frozen=True)
class Request:
    kind: Kind
    call: ToolCall
    workdir: str = ""

    @classmethod
    def of(cls, call: ToolCall, kind: Kind = "tool", workdir: str = "") -> "Request":
        """`kind` holds for a call that neither runs a command nor names a file to write."""
        if call.command is not None:
            return cls("command", call, workdir)
        return cls("edit" if edit_targets(call.name, call.arguments) else kind, call)

    @property
    def paths(self) -> tuple[str, ...]:
        return edit_targets(self.call.name, self.call.arguments)

    def risk(self, rules: Rules) -> Risk | None:
        """Why the gate must be asked, if it must."""
        match self.kind:
            case "command":
                return rules.of_command(self.call.command or "", lambda: self.workdir)
            case "edit":
                return rules.of_edit(self.paths)
            case "fetch":
                return rules.of_fetch()
            case "tool":
                return rules.of_unknown_tool()
        return None

    @property
    def summary(self) -> str:
        """As the claims audit reads a denied step."""
        return self.call.command or (f"edit {', '.join(self.paths)}" if self.paths else self.call.name)

    def effect(self) -> tuple[str, dict[str, str]]:
        """The operation and parameters of its action."""
        if self.kind == "command":
            return "command", {
                "command": self.call.command or "",
                **({"workdir": self.workdir} if self.workdir else {}),
            }
        arguments = json.dumps(self.call.arguments, indent=2, ensure_ascii=False)
        if self.kind == "edit":
            return "edit", {"path": ", ".join(self.paths), "change": arguments}
        return "tool", {"tool": self.call.name, "input": arguments}
