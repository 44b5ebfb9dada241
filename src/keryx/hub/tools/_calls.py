"""Listing and calling the tools. A tool answers at once, or with a change or a task, which is then waited for."""

import base64
import hashlib
import time
from dataclasses import dataclass, field, replace
from functools import partial
from urllib.parse import quote

from keryx.hub._action_queries import ActionQueries
from keryx.hub._fairness import Fairness
from keryx.hub._kit import Kits
from keryx.hub._queries import Queries
from keryx.hub._repeats import digest_of
from keryx.hub.tools._changes import ChangeAnswer, put_forward, send
from keryx.hub.tools._errands import Message, Started, TurnAnswer, action_of
from keryx.hub.tools._registry import TOOLS, chosen, level_of, listed
from keryx.hub.tools._twins import Twins
from keryx.hub.tools._visit import Handlers, Visit
from keryx.model.action import Action
from keryx.model.browser import View
from keryx.model.errors import InvalidInput, KeryxError, Unavailable
from keryx.model.operator import CHANGES
from keryx.model.principal import Caller
from keryx.model.record import Record, printable
from keryx.model.task import Task
from keryx.operations import tools
from keryx.operations.tool import Picture, Tool
from keryx.operator import Change, Export

_WAIT_SECONDS = 40
_OF_A_CHANGE = " It only shows the change, unless dry_run is false; then the policy or a person decides."
_ACTING = frozenset(each.name for each in TOOLS if each.permission != "read")


@dataclass(frozen=True)
class ToolCalls:
    kits: Kits
    tasks: Queries
    actions: ActionQueries
    fairness: Fairness
    handlers: Handlers
    twins: Twins = field(default_factory=Twins)

    def list(self, caller: Caller, request: tools.ToolQuery) -> tools.ToolList:
        visit = Visit.of(self.kits.latest_usable(), caller.principal, self.handlers)
        return tools.ToolList(tools=tuple(_described(visit, each) for each in listed(visit, _toolsets(request))))

    async def call(self, caller: Caller, request: tools.ToolCall) -> tools.ToolAnswer:
        if caller.over_mcp and request.name in _ACTING:
            return await self.twins.once(digest_of(caller, "tool", request), partial(self._call, caller, request))
        return await self._call(caller, request)

    async def _call(self, caller: Caller, request: tools.ToolCall) -> tools.ToolAnswer:
        who, redactor = caller.principal, self.kits.redactor
        try:
            visit, tool = await self.fairness.in_thread(who, self._admit, caller, request)
            if tool.permission != "read":
                self.fairness.count_change(who)
            answer = await self.fairness.in_thread(who, _run, visit, tool, request)
            if isinstance(answer, Started):
                answer = await self.fairness.in_thread(who, answer.then, await self._settled(visit, answer.task))
            elif isinstance(answer, tuple):
                action, repeated = answer
                action = await self.actions.until_settled(action, _WAIT_SECONDS * (action.status != "waiting"))
                answer = ChangeAnswer.of(action, repeated=repeated)
        except KeryxError as error:
            raise type(error)(redactor.text(printable(str(error)))) from None
        record = answer.about if isinstance(answer, Export | Picture) else answer
        result = redactor.json(record.model_dump(mode="json"), ["parameters"])
        assert isinstance(result, dict)
        return tools.ToolAnswer(result=result, failed=_has_failed(answer), attachment=_attachment(answer))

    async def _settled(self, visit: Visit, task: Task) -> Task:
        """Wait for a turn of Hermes, and then for the action that adds it to its session unless that needs a person."""
        deadline = time.monotonic() + _WAIT_SECONDS
        task = await self.tasks.until_settled(task, _WAIT_SECONDS)
        if (action := action_of(visit, task)) and action.status != "waiting":
            await self.actions.until_settled(action, deadline - time.monotonic())
        return task

    def _admit(self, caller: Caller, request: tools.ToolCall) -> tuple[Visit, Tool]:
        visit = Visit.of(self.kits.reload(), caller.principal, self.handlers, request.project)
        visit = replace(visit, over_mcp=caller.over_mcp)
        return visit, chosen(
            visit,
            _toolsets(request),
            request.name,
            only_reads=request.arguments.get("action") == "search" and "dry_run" not in request.arguments,
        )


def _run(
    visit: Visit, tool: Tool, request: tools.ToolCall
) -> Record | Export | Picture | Started | tuple[Action, bool]:
    arguments = tool.checked(request.arguments)
    dry_run = tool.changes and arguments.pop("dry_run")
    visit.learn_secrets()
    try:
        answer: Record | Export | Picture | Started | Message | Change = tool.function(visit, **arguments)
        if isinstance(answer, Message):
            return send(visit, tool, answer)
        return put_forward(visit, tool, arguments, answer, dry_run=dry_run) if isinstance(answer, Change) else answer
    except OSError as error:
        raise Unavailable(f"{str(error.filename or tool.name)[:300]}: {error.strerror}") from None


def _toolsets(request: tools.ToolQuery) -> list[str]:
    names = [name.strip() for name in request.toolsets.split(",") if name.strip()]
    if unknown := set(names) - set(tools.TOOLSETS):
        raise InvalidInput(
            f"there is no such toolset {min(unknown)[:50]!r} here; there is: {', '.join(tools.TOOLSETS)}"
        )
    return names


def _described(visit: Visit, tool: Tool) -> tools.ListedTool:
    return tools.ListedTool(
        name=tool.name,
        toolset=tool.toolset,
        description=tool.description + _OF_A_CHANGE * tool.changes,
        input_schema=tool.input_schema,
        level=level_of(visit, tool),
        read_only=tool.permission == "read",
        changes=tool.name.removeprefix("hermes_") in CHANGES and tool.permission != "read",
    )


def _has_failed(answer: object) -> bool:
    if isinstance(answer, ChangeAnswer):
        return not (answer.dry_run or answer.done or answer.next)
    return isinstance(answer, TurnAnswer | View) and answer.error is not None


def _attachment(answer: object) -> tools.Attachment | None:
    if isinstance(answer, Picture):
        uri = tools.PICTURE_URI + hashlib.sha256(answer.png).hexdigest()
        return tools.Attachment(uri=uri, mime_type="image/png", blob=base64.b64encode(answer.png).decode())
    if not isinstance(answer, Export):
        return None
    uri = f"keryx://exports/{answer.about.sha256}/{quote(answer.about.name, safe='')}"
    return tools.Attachment(uri=uri, mime_type=answer.about.mime_type, blob=base64.b64encode(answer.content).decode())
