"""Holding Hermes's risky calls until the hub has an answer."""

import json
import os
import re
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from keryx.shell.risks import CallRisk, Rules, terminal_commands

from .hub import Action, CallRefused, NoAnswerFromHub, PluginHubClient
from .reporter import Reporter
from .tools import edited_paths, kind_of, name_of

_SCRIPT_WAIT_SECONDS = 240
"""Hermes cuts off a script's call to a tool after 300 s, and the command must not run after that."""
_TASK_OUTAGE_SECONDS = 300
_INTERRUPTED = 130
_NO_WAY_ROUND = "Do not retry it or reach the same end in another way; say in your report that it was not done."
VARIABLE = "KERYX_HERMES_APPROVALS"
"""`approvals.mode` in config.yaml refers to it. Without the plugin it is unset, and Hermes then asks by itself."""


@dataclass(frozen=True)
class TurnTerms:
    """The rules for the calls of one turn."""

    rules: Rules
    hub: PluginHubClient | None
    """Without it, as for a reviewer, whatever would wait for a person is denied."""
    ask: str = "risky"
    """Which calls go to the gate: `risky`, `always` or `never`."""
    tools: list[str] | None = None
    """Globs for the only tools that may be used."""

    @classmethod
    def for_own_hermes(cls, hub: PluginHubClient) -> "TurnTerms":
        return cls(Rules(Path.home(), "host", holds_all_on_host=False), hub)

    @classmethod
    def of_task(cls, terms: dict[str, Any]) -> "TurnTerms":
        ports = None if terms["host_ports"] is None else frozenset(terms["host_ports"])
        rules = Rules(Path(terms["workspace"]), terms["place"], terms["writable"], False, ports)
        hub = (
            PluginHubClient(lambda: str(terms["url"]), terms["token"], _TASK_OUTAGE_SECONDS) if terms["token"] else None
        )
        return cls(rules, hub, terms["ask"], terms["tools"])

    def may_use(self, tool: str) -> bool:
        return self.tools is None or any(fnmatchcase(tool, glob) for glob in self.tools)


class OwnPrompts:
    """Switches Hermes's own approval prompts off, so that nobody is asked twice."""

    def __init__(self, usual_mode: str) -> None:
        self._usual_mode, self._lock = usual_mode, threading.Lock()
        self._approved: set[tuple[str, str]] = set()
        os.environ[VARIABLE] = usual_mode

    @property
    def are_suspended(self) -> bool:
        """Whether they are off. That holds for the whole process, so for other sessions' calls too."""
        return bool(self._approved) and self._usual_mode != "off"

    def suspend(self, task: str, call: str) -> None:
        """Turn them off while a call that the hub approved is running."""
        with self._lock:
            self._approved.add((task, call))
            os.environ[VARIABLE] = "off"

    def restore(self, task: str, call: str | None = None) -> None:
        """End the suspension for one call, or without `call` for every call of the task."""
        with self._lock:
            self._approved -= {each for each in self._approved if each[0] == task and call in (None, each[1])}
            os.environ[VARIABLE] = "off" if self._approved else self._usual_mode


class ToolCallGuard:
    def __init__(self, ctx: Any, prompts: OwnPrompts, reporter: Reporter | None = None) -> None:
        """`reporter` is given only in a task. Every call is denied until `terms` is set."""
        self.terms: TurnTerms | None = None
        self._ctx, self._prompts, self._reporter = ctx, prompts, reporter
        self._for_scripts: dict[str, list[Action]] = {}
        """For each running script, by Hermes's task, the answers on the commands that it spells out."""
        self._typed: dict[str, str] = {}
        """For each background process, the line that it has been sent so far."""
        self._turns_ended: Counter[str] = Counter()

    def take_terms(self, terms: dict[str, Any]) -> None:
        self.terms = TurnTerms.of_task(terms)

    def pre_tool_call(self, tool_name: str = "", args: Any = None, **call: Any) -> dict[str, str] | None:
        """Block the call unless it is cleared. This must not raise: Hermes would then run the tool."""
        task, call_id = str(call.get("task_id") or ""), str(call.get("tool_call_id") or "")
        refusal = fault = None
        try:
            if self._clear(tool_name, args or {}, task):
                self._prompts.suspend(task, call_id)
        except NoAnswerFromHub as error:
            refusal = fault = str(error)
        except CallRefused as error:
            refusal = str(error)
        except Exception as error:
            refusal = fault = f"Its gate failed: {error!r}."
        message = refusal and f"Denied by Keryx. {refusal} {_NO_WAY_ROUND}"
        if self._reporter and not self._reporter.judged(call_id, tool_name, args, message, fault):
            message = "Denied by Keryx, which can no longer hear from this Hermes."
        return {"action": "block", "message": message} if message else None

    def post_tool_call(self, tool_name: str = "", **call: Any) -> None:
        task = str(call.get("task_id") or "")
        self._prompts.restore(task, str(call.get("tool_call_id") or ""))
        if tool_name == "execute_code":
            self._prompts.restore(task, "")  # a script's own calls have no id, and newer Hermes does not report them
            for unused in self._for_scripts.pop(task, ()):
                self._hub().withdraw(unused)

    def on_session_end(self, task_id: Any = "", **_: Any) -> None:
        """Withdraw a turn's open proposals. Hermes calls it after each turn, also one that the user stopped."""
        self._turns_ended[str(task_id or "")] += 1
        self._prompts.restore(str(task_id or ""))

    def present(self, request: Any) -> Any:
        """Ask the hub about what the user's own Hermes flags by itself. This is newer Hermes's approval transport."""
        try:
            limit = {"expires_seconds": max(1, request.timeout_seconds - 2)} if request.timeout_seconds else {}
            risk = CallRisk(f"is flagged by Hermes: {request.description}")
            self._hub().claim(self._ask("terminal", {"command": request.command}, risk, "", **limit))
        except Exception:
            return request.respond("deny")
        return request.respond("once")

    def without_withheld_tools(self, request: dict[str, Any], **_: Any) -> dict[str, Any] | None:
        """Take the tools that the task may not use out of a request to the model. The hook refuses them anyway."""
        if (terms := self.terms) is None or terms.tools is None or not request.get("tools"):
            return None
        if kept := [tool for tool in request["tools"] if terms.may_use(name_of(tool))]:
            return {"request": {**request, "tools": kept}}
        about_tools = ("tools", "tool_choice", "parallel_tool_calls")
        return {"request": {name: value for name, value in request.items() if name not in about_tools}}

    def _clear(self, tool: str, arguments: dict[str, Any], task: str) -> bool:
        """Return whether the hub approved the call, or False if it needs no approval. Raise if it is refused."""
        if self.terms is None:
            raise CallRefused("This Hermes was not given the task by Keryx.")
        if not self.terms.may_use(tool):
            raise CallRefused(f"This task's toolsets do not include {tool}.")
        rules, shown = self._rules(), json.dumps(arguments, indent=2, ensure_ascii=False)
        match kind_of(tool, in_task=self._reporter is not None):
            case "command":
                return self._clear_command(str(arguments.get("command")), task, arguments.get("workdir"))
            case "input":
                return self._clear_input(arguments, task)
            case "script":
                return self._clear_script(str(arguments.get("code")), task)
            case "edit":
                paths = edited_paths(arguments)
                shown = json.dumps({"tool": tool, **arguments}, indent=2, ensure_ascii=False)
                return self._get_approval(
                    "edit", {"path": ", ".join(paths), "change": shown}, rules.of_edit(paths), task
                )
            case "harmless":
                return False
        return self._get_approval("tool", {"tool": tool, "input": shown}, rules.of_unknown_tool(), task)

    def _clear_input(self, arguments: dict[str, Any], task: str) -> bool:
        """Judge what is typed into a background shell by whole lines, however it is split up."""
        if arguments.get("action") not in ("write", "submit", "close"):
            return False
        process, ending = str(arguments.get("session_id")), "\n" * (arguments["action"] != "write")
        typed = self._typed.get(process, "") + str(arguments.get("data") or "") + ending
        unfinished = re.split(r"(?<!\\)[\r\n]", typed)[-1]
        lines = typed.removesuffix(unfinished).strip()
        is_approved = bool(lines) and self._get_approval(
            "terminal", {"command": lines}, self._rules().of_command(lines), task
        )
        self._typed[process] = unfinished
        return is_approved

    def _clear_command(self, command: str, task: str, workdir: object) -> bool:
        folder = cache(lambda: str(workdir or self._shell_folder(task)))
        if not self._must_ask(risk := self._rules().of_command(command, folder)):
            return False
        parameters = {"command": command, "workdir": folder()}
        if (answers := self._for_scripts.get(task)) is None:
            return self._get_approval("terminal", parameters, risk, task)

        def script_has_ended() -> bool:
            return self._for_scripts.get(task) is not answers

        early = next((each for each in answers if parameters.items() <= each["action"]["parameters"].items()), None)
        if early:
            answers.remove(early)
        limit = {"expires_seconds": _SCRIPT_WAIT_SECONDS}
        self._hub().claim(early or self._ask("terminal", parameters, risk, task, script_has_ended, **limit))
        return True

    def _clear_script(self, code: str, task: str) -> bool:
        """Judge a script, and ask about its commands before it starts, since a running script cannot wait long."""
        is_approved = self._get_approval("execute_code", {"code": code}, self._rules().of_script(code), task)
        self._for_scripts[task] = answers = []
        folder = cache(lambda: self._shell_folder(task))
        for command in terminal_commands(code):
            risk = self._rules().of_command(command, folder)
            if risk and not risk.is_routine and self._must_ask(risk):
                answers.append(self._ask("terminal", {"command": command, "workdir": folder()}, risk, task))
        return is_approved

    def _must_ask(self, risk: CallRisk | None) -> bool:
        assert self.terms is not None
        if self.terms.hub is None:
            return risk is not None and not risk.is_routine
        return self.terms.ask == "always" or (risk is not None and self.terms.ask != "never")

    def _get_approval(self, operation: str, parameters: dict[str, str], risk: CallRisk | None, task: str) -> bool:
        if not self._must_ask(risk):
            return False
        self._hub().claim(self._ask(operation, parameters, risk, task))
        return True

    def _ask(
        self,
        operation: str,
        parameters: dict[str, str],
        risk: CallRisk | None,
        task: str,
        given_up: Callable[[], bool] = bool,
        **more: Any,
    ) -> Action:
        assert self.terms is not None
        hub, turn = self._hub(), self._turns_ended[task]
        context = "" if risk else "Hermes asks, as it does for every call."
        if self._reporter is None:
            context = f"It runs on {os.uname().nodename}, with no sandbox."
        if risk:
            parameters = parameters | (CallRisk(risk.why) if self.terms.ask == "always" else risk).parameters()
        action = hub.propose(operation, parameters, context=context, actor={"agent_id": "hermes"}, **more)
        try:
            action = hub.settled(
                action, lambda: given_up() or self._turns_ended[task] != turn or self._is_stopped(task)
            )
            if given_up() or self._turns_ended[task] != turn:
                raise CallRefused("The script or the turn that asked has ended.")
            return action
        except BaseException:
            hub.withdraw(action)
            raise

    def _rules(self) -> Rules:
        """Return the rules. The user's own Hermes may also work in the folder that it was started in."""
        assert self.terms is not None
        rules = self.terms.rules
        if self._reporter is None:
            folder = Path(os.environ.get("TERMINAL_CWD", ".")).expanduser().absolute()
            # While Hermes's own prompts are off, nothing else would stop what only they flag.
            return replace(rules, also_in=folder, holds_all_on_host=self._prompts.are_suspended)
        return rules

    def _is_stopped(self, task: str) -> bool:
        """Whether the user has stopped their own Hermes. No hook says so, but a command then ends with 130."""
        if self._reporter is not None:
            return False
        answer = self._ctx.dispatch_tool("terminal", {"command": "sleep 0.1"}, task_id=task or None)
        return bool(json.loads(answer).get("exit_code") == _INTERRUPTED)

    def _shell_folder(self, task: str) -> str:
        """Return where the next command would run: Hermes's shell keeps its `cd` between calls."""
        answer = json.loads(self._ctx.dispatch_tool("terminal", {"command": "pwd"}, task_id=task or None))
        lines = str(answer.get("output") or "").splitlines()
        return next((line for line in lines if line.startswith("/")), "(unknown)")

    def _hub(self) -> PluginHubClient:
        if self.terms is None or self.terms.hub is None:
            raise CallRefused("It needs a person's approval, and nobody can be asked from here.")
        return self.terms.hub
