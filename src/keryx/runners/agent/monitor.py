"""Monitoring one turn: asking the gate about the agent's calls, and recording what it did and spent."""

import contextlib
import json
import os
import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from keryx.core.cost import Basis, Cost, Usage
from keryx.core.errors import Stopped
from keryx.runners.failures import AttemptFailed
from keryx.runners.protocol import AgentTurn
from keryx.shell.risks import CallRisk, Rules
from keryx.transcripts.parsing import Status, as_object, edit_targets, embedded
from keryx.transcripts.records import SUBAGENT_STOPPED, ToolCall

Kind = Literal["command", "edit", "fetch", "tool", "harmless"]
_NO_WAY_ROUND = "Do not retry it or reach the same end in another way; say in your report that it was not done."
_ACTION_TOOL = re.compile(r"(?:mcp__)?keryx[_./:]{1,2}action_[\w-]+")
_PENDING = ("waiting", "approved", "running", "unknown")


@dataclass(frozen=True)
class PendingCall:
    kind: Kind
    call: ToolCall
    workdir: str = ""

    @classmethod
    def of(cls, call: ToolCall, kind: Kind = "tool", workdir: str = "") -> "PendingCall":
        """Classify a call. `kind` is for one that neither runs a command nor names a file to write."""
        if call.command is not None:
            return cls("command", call, workdir)
        return cls("edit" if edit_targets(call.name, call.arguments) else kind, call)

    @property
    def paths(self) -> tuple[str, ...]:
        return edit_targets(self.call.name, self.call.arguments)

    def risk(self, rules: Rules) -> CallRisk | None:
        """Return why the gate must be asked, or None if it need not be."""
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
        """The call in the form in which the claims audit reads a denied step."""
        return self.call.command or (f"edit {', '.join(self.paths)}" if self.paths else self.call.name)

    def effect(self) -> tuple[str, dict[str, str]]:
        """Return the operation and the parameters of its action."""
        if self.kind == "command":
            return "command", {
                "command": self.call.command or "",
                **({"workdir": self.workdir} if self.workdir else {}),
            }
        arguments = json.dumps(self.call.arguments, indent=2, ensure_ascii=False)
        if self.kind == "edit":
            return "edit", {"path": ", ".join(self.paths), "change": arguments}
        return "tool", {"tool": self.call.name, "input": arguments}


def is_action_tool(name: str) -> bool:
    """Whether this is one of the hub's action tools, a call to which already goes to the gate."""
    return _ACTION_TOOL.fullmatch(name) is not None


class ToolCallMonitor:
    def __init__(self, agent: str, turn: AgentTurn, rules: Rules, *, always_ask: bool, never_ask: bool) -> None:
        self._agent, self._turn, self._rules = agent, turn, rules
        self._always_ask, self._never_ask = always_ask and turn.gate is not None, never_ask and turn.gate is not None
        self.unheard: dict[str, str] = {}
        """The replies that were passed on and not yet read, by the message that carries each."""
        self._running: dict[str, ToolCall] = {}
        self._unanswered: set[str] = set()
        self._refused: set[str] = set()
        self._cleared: Counter[tuple[str, str]] = Counter()
        self._cleared_unseen: set[str] = set()
        """Calls that a person allowed although the agent did not say what they run or write."""

    async def refusal(self, request: PendingCall) -> str | None:
        """Ask the gate if needed. Return None if the call may run, or else what to tell the agent."""
        call, risk = request.call, request.risk(self._rules)
        if self._never_ask or request.kind == "harmless" or not (risk or self._always_ask):
            return None
        self._unanswered.add(call.id)
        if (why := await self._ask(request, risk)) is None:
            self._unanswered.discard(call.id)
            self._refused.discard(call.id)
            self._cleared.update(self._effects(request))
            self._cleared_unseen |= {call.id} if request.kind == "tool" else set()
            return None
        return self.refuse(call, why)

    def refuse(self, call: ToolCall, why: str) -> str:
        message = f"Denied by Keryx. {why} {_NO_WAY_ROUND}"
        self._running.pop(call.id, None)
        self._refused.add(call.id)
        self._log(call.changed(status="blocked", output=message, edited=()))
        return message

    async def _ask(self, request: PendingCall, risk: CallRisk | None) -> str | None:
        from keryx.runners.agent.gate_client import GateRefused, GateUnreachable, clear

        if self._turn.gate is None:
            return f"It {risk.why}, and nobody can be asked from here." if risk and not risk.is_routine else None
        operation, parameters = request.effect()
        if risk:
            parameters |= (CallRisk(risk.why) if self._always_ask else risk).parameters()
        context = f"{self._agent} asks: it {risk.why}." if risk else f"{self._agent} asks, as it does for every call."
        try:
            await clear(self._turn.gate, self._agent, operation, parameters, context)
        except GateUnreachable as error:
            raise AttemptFailed(f"the gate does not work, so {self._agent} was stopped: {error}") from None
        except GateRefused as refused:
            return str(refused)
        return None

    def started(self, call: ToolCall) -> None:
        if call.id not in self._refused:
            self._running[call.id] = call

    def running(self, call_id: str) -> ToolCall | None:
        return self._running.get(call_id)

    def ended(self, call: ToolCall) -> None:
        """Log a finished call, and fail the attempt if it bypassed the gate. An agent is not trusted to ask."""
        self._running.pop(call.id, None)
        if is_action_tool(call.name):
            call = _as_action(call)
        has_run = call.status in ("ok", "unknown") or call.exit_code is not None
        was_refused = call.id in self._refused
        if has_run or not was_refused:
            self._log(call)
        is_unapproved = was_refused or call.id in self._unanswered
        self._refused.discard(call.id)
        self._unanswered.discard(call.id)
        request = PendingCall.of(call, "harmless")
        if has_run and is_unapproved:
            raise AttemptFailed(f"{self._agent} went on with a call that was not allowed: {request.summary[:300]}")
        if has_run and not self._never_ask and not self._take_clearance(request):
            risk = request.risk(self._rules)
            if risk and not risk.is_routine:
                raise AttemptFailed(f"{self._agent} did not ask before a call that {risk.why}: {request.summary[:300]}")

    def _take_clearance(self, request: PendingCall) -> bool:
        """Use up the approval for this call, and return whether there was one."""
        effects = Counter(self._effects(request))
        is_cleared = effects <= self._cleared or request.call.id in self._cleared_unseen
        self._cleared -= effects
        self._cleared_unseen.discard(request.call.id)
        return is_cleared

    def _effects(self, request: PendingCall) -> set[tuple[str, str]]:
        if request.kind == "command":
            return {("command", request.summary.strip())}
        return {("edit", os.path.normpath(self._rules.workspace / path)) for path in request.paths}

    def new_replies(self) -> list[str]:
        """Return a message for each new reply. Call `heard` once the model has it."""
        messages = {f"Follow-up:\n\n{reply}": reply for reply in self._turn.observer.new_replies()}
        self.unheard |= messages
        return list(messages)

    def heard(self, text: str) -> None:
        """Mark as read the replies in `text`, a user's message that the agent has given its model."""
        for message in [each for each in self.unheard if each.strip() in text]:
            self._turn.observer.reply_read(self.unheard.pop(message))

    def subagent_failed(self) -> None:
        self._turn.observer.cut_short(SUBAGENT_STOPPED)

    def _log(self, call: ToolCall) -> None:
        self._turn.observer.tool_called(call)
        if call.is_a_failed_subagent:
            self.subagent_failed()
        if call.status == "blocked":
            self._turn.observer.denied(PendingCall.of(call).summary)

    def spent(self, usage: Usage | None, usd: float | None, *, is_subscription: bool = False) -> None:
        """Record usage and cost. `usd` is None if it is not known."""
        basis: Basis = "subscription" if is_subscription else "unknown" if usd is None else "estimated"
        usd = usd if basis == "estimated" else None
        if usage:
            self._turn.observer.used(usage)
        tokens = usage.input_tokens + usage.output_tokens if usage else None
        self._turn.observer.spent(Cost(usd=usd, basis=basis, tokens=tokens, known_usd=usd or 0))

    def log_unfinished(self) -> None:
        """Log the calls with no outcome, such as a server that was left running, or a call that was never answered."""
        calls, self._running = self._running.values(), {}
        with contextlib.suppress(Stopped):
            for call in calls:
                self._log(call.changed(status="blocked", edited=()) if call.id in self._unanswered else call)


def _as_action(call: ToolCall) -> ToolCall:
    """Set a call's status from its action's. The tool returns no error whatever was decided."""
    outcome = as_object(embedded(call.output)[0]).get("status")
    status: Status = "ok" if outcome == "succeeded" else "unknown" if outcome in _PENDING else "error"
    return call.changed(status=status, command=None, edited=(), exit_code=None)
