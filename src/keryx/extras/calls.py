"""The list of tools, calling one, waiting for the change or task that it starts, and making approved changes."""

import asyncio
import base64
import hashlib
import time
from collections.abc import Callable, Collection, Coroutine
from dataclasses import dataclass, field, replace
from functools import partial
from urllib.parse import quote

from keryx.access.limits import CallerLimits
from keryx.access.queries import get_principal
from keryx.actions.proposals import ActionReading
from keryx.actions.queries import get_terms
from keryx.actions.records import Action, Outcome
from keryx.core.errors import Conflict, InvalidInput, KeryxError, NotFound, Unavailable
from keryx.core.operations import Reloader
from keryx.core.principals import Caller, reaches
from keryx.core.records import Parameters, Record, printable
from keryx.extras.browser import tools as browser
from keryx.extras.declarations import CHANGES
from keryx.extras.desktop import tools as desktop
from keryx.extras.hermes_turns import messages, turns
from keryx.extras.hermes_turns.messages import PendingMessage, send, turn_of
from keryx.extras.hermes_turns.turns import Started, TurnAnswer, action_of
from keryx.extras.knowledge import tools as knowledge
from keryx.extras.operations import (
    PICTURE_URI,
    TOOLSETS,
    Attachment,
    ListedTool,
    ToolAnswer,
    ToolList,
    ToolQuery,
    ToolRequest,
)
from keryx.extras.operator import commands, config, cron, files, gateway, memory, sessions, skills, undo
from keryx.extras.operator.change import (
    ChangeAnswer,
    PlannedChange,
    StoredCall,
    effect_of,
    make,
    preview_or_propose,
    require_real_changes,
)
from keryx.extras.operator.files import Export
from keryx.extras.services import ExtrasServices
from keryx.extras.status import tools as status
from keryx.extras.tools.context import (
    Handlers,
    Picture,
    Tool,
    ToolContext,
    level_of,
    require_usable,
    tool_context,
    tools_in,
    why_unusable,
)
from keryx.sandbox.browser.records import PageState
from keryx.tasks.duplicate_calls import digest_of
from keryx.tasks.reading import TaskReading
from keryx.tasks.records import Task

TOOLS = (
    *tools_in(files, memory, skills, sessions, cron, config, gateway, commands, undo),
    *tools_in(messages, turns, status, knowledge, browser, desktop),
)
"""Two tools may share a name. The later one does more, and replaces the earlier for callers who may use it."""
_WAIT_SECONDS = 40
_DRY_RUN_HINT = " It only shows the change, unless dry_run is false; then the policy or a person decides."
_ACTING = frozenset(each.name for each in TOOLS if each.permission != "read")


def listed(context: ToolContext, toolsets: Collection[str]) -> list[Tool]:
    """List the caller's tools. A token with no level sees the read-only ones, so a call can tell it what it lacks."""
    usable = [
        each
        for each in _among(toolsets)
        if not why_unusable(context, each)
        and reaches(context.level or "read_only", level_of(context, each) or "read_only")
    ]
    return sorted({each.name: each for each in usable}.values(), key=lambda each: (each.toolset, each.name))


def chosen(context: ToolContext, toolsets: Collection[str], name: str, *, only_reads: bool) -> Tool:
    named = [each for each in _among(toolsets) if each.name == name]
    if not named:
        elsewhere = [f"; the toolset `{each.toolset}` has one" for each in TOOLS if each.name == name]
        raise NotFound(f"there is no tool {name[:100]!r}{''.join(elsewhere[:1])}")
    tool = named[-1]
    if only_reads:
        tool = next((each for each in TOOLS if each.name == name and not each.changes), tool)
    require_usable(context, tool)
    return tool


def _among(toolsets: Collection[str]) -> list[Tool]:
    return [each for each in TOOLS if not toolsets or each.toolset in toolsets]


class ConcurrentCalls:
    """Merges identical calls that overlap.

    Use it only on the event loop's thread. It is local to a hub, as a browser or a display is.
    """

    def __init__(self) -> None:
        self._running: dict[str, asyncio.Task[ToolAnswer]] = {}

    async def once(self, digest: str, run: Callable[[], Coroutine[None, None, ToolAnswer]]) -> ToolAnswer:
        """Run the call, or share the answer of the same call if that is still running."""
        if first := self._running.get(digest):
            answer = await asyncio.shield(first)
            return answer.changed(result=answer.result | {"repeated": True})
        self._running[digest] = running = asyncio.create_task(run())
        running.add_done_callback(lambda _: self._running.pop(digest))
        return await asyncio.shield(running)


@dataclass(frozen=True)
class ToolCalls:
    reloader: Reloader[ExtrasServices]
    tasks: TaskReading
    actions: ActionReading
    limits: CallerLimits
    handlers: Handlers
    concurrent: ConcurrentCalls = field(default_factory=ConcurrentCalls)

    def list(self, caller: Caller, request: ToolQuery) -> ToolList:
        context = tool_context(self.reloader.latest_usable(), caller.principal, self.handlers)
        return ToolList(tools=tuple(_described(context, each) for each in listed(context, _toolsets(request))))

    async def call(self, caller: Caller, request: ToolRequest) -> ToolAnswer:
        if caller.over_mcp and request.name in _ACTING:
            return await self.concurrent.once(digest_of(caller, "tool", request), partial(self._call, caller, request))
        return await self._call(caller, request)

    async def _call(self, caller: Caller, request: ToolRequest) -> ToolAnswer:
        who, redactor = caller.principal, self.reloader.current.redactor
        try:
            context, tool = await self.limits.in_thread(who, self._admit, caller, request)
            if tool.permission != "read":
                self.limits.count_change(who)
            answer = await self.limits.in_thread(who, _run, context, tool, request)
            if isinstance(answer, Started):
                answer = await self.limits.in_thread(who, answer.then, await self._settled(context, answer.task))
            elif isinstance(answer, tuple):
                action, repeated = answer
                action = await self.actions.until_settled(action, _WAIT_SECONDS * (action.status != "waiting"))
                answer = ChangeAnswer.of(action, repeated=repeated)
        except KeryxError as error:
            raise type(error)(redactor.text(printable(str(error)))) from None
        record = answer.about if isinstance(answer, Export | Picture) else answer
        result = redactor.json(record.model_dump(mode="json"), ["parameters"])
        assert isinstance(result, dict)
        return ToolAnswer(result=result, failed=_has_failed(answer), attachment=_attachment(answer))

    async def _settled(self, context: ToolContext, task: Task) -> Task:
        """Wait for a turn of Hermes, and then for the action that adds it to its session unless that needs a person."""
        deadline = time.monotonic() + _WAIT_SECONDS
        task = await self.tasks.until_settled(task, _WAIT_SECONDS)
        if (action := action_of(context, task)) and action.status != "waiting":
            await self.actions.until_settled(action, deadline - time.monotonic())
        return task

    def _admit(self, caller: Caller, request: ToolRequest) -> tuple[ToolContext, Tool]:
        context = tool_context(self.reloader.reload(), caller.principal, self.handlers, request.project)
        context = replace(context, over_mcp=caller.over_mcp)
        return context, chosen(
            context,
            _toolsets(request),
            request.name,
            only_reads=request.arguments.get("action") == "search" and "dry_run" not in request.arguments,
        )


def _run(
    context: ToolContext, tool: Tool, request: ToolRequest
) -> Record | Export | Picture | Started | tuple[Action, bool]:
    arguments = tool.checked(request.arguments)
    dry_run = tool.changes and arguments.pop("dry_run")
    context.learn_secrets()
    try:
        answer: Record | Export | Picture | Started | PendingMessage | PlannedChange = tool.function(
            context, **arguments
        )
        if isinstance(answer, PendingMessage):
            return send(context, tool, answer)
        return (
            preview_or_propose(context, tool, arguments, answer, dry_run=dry_run)
            if isinstance(answer, PlannedChange)
            else answer
        )
    except OSError as error:
        raise Unavailable(f"{str(error.filename or tool.name)[:300]}: {error.strerror}") from None


def _toolsets(request: ToolQuery) -> list[str]:
    names = [name.strip() for name in request.toolsets.split(",") if name.strip()]
    if unknown := set(names) - set(TOOLSETS):
        raise InvalidInput(f"there is no such toolset {min(unknown)[:50]!r} here; there is: {', '.join(TOOLSETS)}")
    return names


def _described(context: ToolContext, tool: Tool) -> ListedTool:
    return ListedTool(
        name=tool.name,
        toolset=tool.toolset,
        description=tool.description + _DRY_RUN_HINT * tool.changes,
        input_schema=tool.input_schema,
        level=level_of(context, tool),
        read_only=tool.permission == "read",
        changes=tool.name.removeprefix("hermes_") in CHANGES and tool.permission != "read",
    )


def _has_failed(answer: object) -> bool:
    if isinstance(answer, ChangeAnswer):
        return not (answer.dry_run or answer.done or answer.next)
    return isinstance(answer, TurnAnswer | PageState) and answer.error is not None


def _attachment(answer: object) -> Attachment | None:
    if isinstance(answer, Picture):
        uri = PICTURE_URI + hashlib.sha256(answer.png).hexdigest()
        return Attachment(uri=uri, mime_type="image/png", blob=base64.b64encode(answer.png).decode())
    if not isinstance(answer, Export):
        return None
    uri = f"keryx://exports/{answer.about.sha256}/{quote(answer.about.name, safe='')}"
    return Attachment(uri=uri, mime_type=answer.about.mime_type, blob=base64.b64encode(answer.content).decode())


def make_change(services: ExtrasServices, action: Action) -> Outcome:
    """Carry out an approved change. It is planned again with the proposer's current level, and must match exactly."""
    with services.store.read() as reader:
        call = StoredCall.model_validate(get_terms(reader, action.id).envelope)
        who = get_principal(reader, action.project, call.by)
    assert who is not None
    try:
        context = tool_context(services, who, {})
        context.learn_secrets()
        require_real_changes(context)
        tool = chosen(context, (), call.name, only_reads=False)
        change = turn_of(context, call.job_id) if call.job_id else _plan_again(context, tool, call.arguments)
        if effect_of(context, tool, change) != action.action:
            raise Conflict(
                "what it would change is no longer as the diff showed, or this is another machine; ask again"
            )
    except (KeryxError, OSError) as error:
        return Outcome(status="failed", output=f"Nothing was done: {error}")
    return make(change, context, change.level_above(tool.level or "owner"), action.id)


def _plan_again(context: ToolContext, tool: Tool, given: Parameters) -> PlannedChange:
    arguments = tool.checked(given)
    del arguments["dry_run"]
    change: PlannedChange = tool.function(context, **arguments)
    return change.without_idle_writes()
