"""Holding Hermes's dangerous calls until the hub has an answer."""

import json
import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from . import danger
from .hub import Action, Hub, Refused

_SCRIPT_WAIT_SECONDS = 240
"""Hermes cuts off a script's call to a tool after 300 s, and the command must not run after that."""
_NO_WAY_ROUND = "Do not retry it or reach the same end in another way; say in your report that it was not done."


class Guard:
    def __init__(self, on_edit_cleared: Callable[[str, dict[str, Any]], None] | None = None) -> None:
        """Edits are gated only in a task, where Keryx is the client that Hermes would ask."""
        self.hub: Hub | None = None
        self.reads_rules = True
        self._on_edit_cleared = on_edit_cleared
        self._tools: list[str] | None = None
        self._edits_only_in: str | None = None
        self._own_prompt = danger.OwnPrompt()
        self._for_scripts: dict[str, list[Action]] = {}
        """For each running script, by Hermes's task, the answers on the commands that it spells out."""
        self._typed: dict[str, str] = {}
        """For each background process, the line that it has been sent so far."""

    def take_terms(self, terms: dict[str, Any]) -> None:
        self.hub = Hub(lambda: str(terms["url"]), terms["token"]) if terms["token"] else None
        self._tools, self._edits_only_in = terms["tools"], terms["edits_only_in"]

    def pre_tool_call(self, tool_name: str = "", args: Any = None, **call: Any) -> dict[str, str] | None:
        """If this raised, Hermes would run the tool."""
        try:
            if not self._may_use(tool_name):
                raise Refused(f"This task's toolsets do not include {tool_name}.")
            if self.reads_rules and self._is_approved(tool_name, args or {}, task := str(call.get("task_id") or "")):
                self._own_prompt.suspend(_identity(tool_name, call), task)
        except Refused as refusal:
            return {"action": "block", "message": f"Denied by Keryx. {refusal} {_NO_WAY_ROUND}"}
        except SyntaxError as error:
            return {"action": "block", "message": f"SyntaxError: {error}"}
        except Exception as error:
            return {"action": "block", "message": f"Denied by Keryx, whose gate failed: {error!r}"}
        return None

    def post_tool_call(self, tool_name: str = "", **call: Any) -> None:
        self._own_prompt.restore(_identity(tool_name, call))
        if tool_name == "execute_code":
            for unused in self._for_scripts.pop(str(call.get("task_id") or ""), ()):
                self._reachable().withdraw(unused)

    def present(self, request: Any) -> Any:
        """The approval transport of newer Hermes, which calls it for what it flags."""
        try:
            limit = {"expires_seconds": max(1, request.timeout_seconds - 2)} if request.timeout_seconds else {}
            self._claim(self._ask("terminal", {"command": request.command}, request.description, **limit))
        except Exception:
            return request.respond("deny")
        return request.respond("once")

    def without_withheld_tools(self, request: dict[str, Any], **_: Any) -> dict[str, Any] | None:
        """The hook refuses them anyway. This spares the model the attempt."""
        if self._tools is None or not request.get("tools"):
            return None
        names = [str(each.get("function", each).get("name")) for each in request["tools"]]
        usable = [self._may_use(name) or self._may_use(name.removeprefix("mcp_").lstrip("_")) for name in names]
        if kept := [tool for tool, may in zip(request["tools"], usable, strict=True) if may]:
            return {"request": {**request, "tools": kept}}
        about_tools = ("tools", "tool_choice", "parallel_tool_calls")
        return {"request": {name: value for name, value in request.items() if name not in about_tools}}

    def _may_use(self, tool: str) -> bool:
        return self._tools is None or any(fnmatchcase(tool, glob) for glob in self._tools)

    def _is_approved(self, tool: str, arguments: dict[str, Any], task: str) -> bool:
        """False if the call needs no approval. Raises if it needs one and does not get it."""
        if self._on_edit_cleared and tool.startswith("mcp__"):
            parameters = {"tool": tool, "input": json.dumps(arguments, indent=2, ensure_ascii=False)}
            self._claim(self._ask("tool", parameters, "a tool that Keryx cannot judge"))
            return False
        if tool == "terminal":
            return self._clear_command(
                str(arguments.get("command")), task, arguments.get("workdir") or danger.working_folder(task)
            )
        if tool == "process" and arguments.get("action") in ("write", "submit", "close"):
            self._clear_input(arguments, task)
        if tool == "execute_code":
            return self._clear_script(str(arguments.get("code")), task)
        if self._on_edit_cleared and (paths := danger.guarded_paths(tool, arguments, self._edits_only_in)):
            change = json.dumps({"tool": tool, **arguments}, indent=2, ensure_ascii=False)
            self._claim(
                self._ask(
                    "edit", {"path": ", ".join(paths), "change": change}, "a key file, or one outside the workspace"
                )
            )
            self._on_edit_cleared(tool, arguments)
        return False

    def _clear_input(self, arguments: dict[str, Any], task: str) -> None:
        """What is typed into a background shell is judged by the whole line, however it is split up."""
        process = str(arguments.get("session_id"))
        typed = (
            self._typed.get(process, "") + str(arguments.get("data") or "") + "\n" * (arguments["action"] != "write")
        )
        unfinished = re.split(r"(?<!\\)[\r\n]", typed)[-1]
        if lines := typed.removesuffix(unfinished).strip():
            self._clear_command(lines, task, None)
        self._typed[process] = unfinished

    def _clear_command(self, command: str, task: str, workdir: object) -> bool:
        answers = self._for_scripts.get(task)
        if refusal := danger.never_allowed(command):
            raise Refused(f"Hermes never runs this: {refusal}.")
        if (why := danger.in_command(command)) is None:
            return False
        parameters = {"command": command, **({"workdir": str(workdir)} if workdir else {})}

        def script_has_ended() -> bool:
            return answers is not None and self._for_scripts.get(task) is not answers

        if answer := next((each for each in answers or () if each["action"]["parameters"] == parameters), None):
            self._for_scripts[task].remove(answer)
        limit = {} if answers is None else {"expires_seconds": _SCRIPT_WAIT_SECONDS}
        self._claim(answer or self._ask("terminal", parameters, why, script_has_ended, **limit))
        return True

    def _clear_script(self, code: str, task: str) -> bool:
        """Its commands are put to a person before it starts, since a running script cannot wait for long."""
        answer = self._ask("execute_code", {"code": code}, why) if (why := danger.in_script(code)) else None
        if answer:
            self._claim(answer)
        self._for_scripts[task] = answers = []
        for command in danger.commands_in(code):
            if not danger.never_allowed(command) and (why := danger.in_command(command)):
                answers.append(
                    self._ask(
                        "terminal", {"command": command, "workdir": danger.working_folder(task)}, f"{why}, in a script"
                    )
                )
        return answer is not None

    def _ask(
        self, operation: str, parameters: dict[str, str], why: str, given_up: Callable[[], bool] = bool, **more: Any
    ) -> Action:
        hub = self._reachable()
        context = f"Flagged in Hermes: {why}."[:1_000]
        if self._on_edit_cleared is None:
            context += f" It runs on {os.uname().nodename}."
        action = hub.propose(operation, parameters, context=context, actor={"agent_id": "hermes"}, **more)
        try:
            action = hub.settled(action, lambda: given_up() or danger.is_interrupted())
            if given_up():
                raise Refused("The script that asked has ended.")
            return action
        except BaseException:
            hub.withdraw(action)
            raise

    def _claim(self, action: Action) -> None:
        self._reachable().claim(action)

    def _reachable(self) -> Hub:
        if self.hub is None:
            raise Refused("It is dangerous, and nobody can be asked from here.")
        return self.hub


def _identity(tool: str, call: dict[str, Any]) -> tuple[object, ...]:
    return tool, call.get("task_id") or "", call.get("tool_call_id") or ""
