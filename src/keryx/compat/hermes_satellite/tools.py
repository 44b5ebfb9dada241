"""Satellite's ten tools. Each answers with JSON text, and a refusal is an answer with `error` in it."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from keryx.compat.foreign_tool import Arguments, Call, ForeignTool, json_text_tool
from keryx.compat.hermes_satellite.claims import claims_in
from keryx.compat.hermes_satellite.operations import (
    SATELLITE_GET,
    SATELLITE_LIST,
    SATELLITE_SUBMIT,
    SATELLITE_TRANSCRIPT,
    RequestPage,
    SessionExport,
)
from keryx.compat.hermes_satellite.records import OPEN, Request, ends_that_fit
from keryx.core.errors import Conflict, InvalidInput, KeryxError, NotFound
from keryx.core.operations import Operation
from keryx.core.records import shorten
from keryx.tasks.operations import TASK_CANCEL

TOOLSET = "hermes-satellite"
_MAX_PROMPT = 20_000
_TIMED_OUT = re.compile(r"timed out: \D*([\d.,]+) s")
_IDS = ("task_id", "parent_task_id", "session_id", "status", "keryx_task_id")
Answer = dict[str, Any]


class _Submit(BaseModel):
    prompt: str
    caller: str = ""
    callback_url: str = ""
    profile: str = ""


class _Task(BaseModel):
    task_id: str


class _Respond(_Task):
    prompt: str = Field(validation_alias=AliasChoices("prompt", "message"))  # Satellite's own client sends `message`
    callback_url: str = ""


class _List(BaseModel):
    status: str = ""
    limit: int = 20


class _Sessions(BaseModel):
    limit: int = 10
    session_id: str = ""


class _Transcript(BaseModel):
    session_id: str
    include_body: bool = True


class _Decompose(BaseModel):
    session_id: str = ""
    transcript_jsonl: str = ""
    original_prompt: str = ""


class _Cost(_Task):
    history: bool = False


async def _submit(call: Call, given: _Submit) -> Answer:
    prompt, profile = _prompt(given.prompt), given.profile.strip()
    if len(prompt) > _MAX_PROMPT:  # Satellite does not hold a follow-up to this
        raise InvalidInput(f"prompt too long (max {_MAX_PROMPT} chars)")
    fields = {"caller": given.caller[:200], "callback_url": given.callback_url or None, "profile": profile or None}
    made = await call(SATELLITE_SUBMIT, {"prompt": prompt, **fields})
    message = "Task submitted. Poll hermes_status."
    answer = {"task_id": made["task_id"], "status": "pending", "message": message, "profile": profile or "default"}
    return answer | _if_repeated(made)


async def _respond(call: Call, given: _Respond) -> Answer:
    fields = {"parent_task_id": given.task_id, "caller": "followup", "callback_url": given.callback_url or None}
    try:
        made = await call(SATELLITE_SUBMIT, {"prompt": _prompt(given.prompt), **fields})
    except (NotFound, Conflict) as error:
        return {"error": f"Could not follow up. {error}"}
    return {name: made[name] for name in ("task_id", "parent_task_id", "status", "keryx_task_id")} | _if_repeated(made)


def _if_repeated(made: Answer) -> Answer:
    return {"repeated": True} if made["repeated"] else {}


async def _status(call: Call, given: _Task) -> Answer:
    request = await _get(call, given)
    answer = _picked(request, *_IDS, "created_at", "started_at", "completed_at", "verdict", "confidence")
    answer |= {"prompt": request.prompt[:200], "error": _error_of(request)}
    return answer | ({"message": _still_going(request)} if request.waits_for else {})


async def _result(call: Call, given: _Task) -> Answer:
    request = await _get(call, given)
    if request.status in OPEN:
        return _picked(request, "task_id", "status") | {"message": _still_going(request)}
    answer = _picked(request, *_IDS, "result", "created_at", "completed_at", "verdict", "confidence", "evidence_tier")
    findings = [
        _picked(each, "kind", "effect") | {name: shorten(getattr(each, name), 1_000) for name in ("message", "detail")}
        for each in request.findings
    ]
    return answer | {"error": _error_of(request), "cost": request.latest_cost, "findings": findings}


async def _cancel(call: Call, given: _Task) -> Answer:
    try:
        request = await _get(call, given)
        if request.status in OPEN:  # else the task may be at work on a later request
            await call(TASK_CANCEL, {"task_id": request.keryx_task_id})
            if (request := await _get(call, given)).status == "cancelled":
                return _picked(request, "task_id", "status")
        cause = f"it is already {request.status}"
    except (NotFound, Conflict) as error:
        cause = str(error)
    return {"error": f"Could not cancel task {given.task_id[:100]}: {cause}"}


async def _list(call: Call, given: _List) -> Answer:
    query = {"status": given.status, "limit": max(1, min(given.limit, 100))}
    tasks = [
        _picked(each, *_IDS, "caller", "created_at", "completed_at", "verdict") | {"prompt": each.prompt[:100]}
        for each in RequestPage.model_validate(await call(SATELLITE_LIST, query)).requests
    ]
    return {"tasks": tasks, "count": len(tasks)}


async def _sessions(call: Call, given: _Sessions) -> Answer:
    query = {"with_session": True, "session_id": given.session_id, "limit": max(1, min(given.limit, 50))}
    sessions = [
        _picked(each, "task_id", "session_id", "status", "created_at", "completed_at") | {"prompt": each.prompt[:150]}
        for each in RequestPage.model_validate(await call(SATELLITE_LIST, query)).requests
    ]
    return {"sessions": sessions, "count": len(sessions)}


async def _transcript(call: Call, given: _Transcript) -> Answer:
    try:
        export = await _export(call, given.session_id)
    except KeryxError as error:
        return {"error": str(error), "session_id": given.session_id[:100], "evidence_tier": "T1"}
    return export.model_dump(exclude=None if given.include_body else {"jsonl"})


async def _decompose(call: Call, given: _Decompose) -> Answer:
    if not (given.transcript_jsonl or given.session_id):
        raise InvalidInput("session_id or transcript_jsonl is required")
    export = None if given.transcript_jsonl else await _export(call, given.session_id)
    claims = await asyncio.to_thread(
        claims_in, export.jsonl if export else given.transcript_jsonl, given.original_prompt
    )
    kept = ends_that_fit(claims, first=sum(each["kind"] == "user_requirement" for each in claims))
    return {"claims": kept, "truncated": len(kept) < len(claims) or bool(export and export.truncated)}


async def _cost(call: Call, given: _Cost) -> Answer:
    answer: Answer = {"task_id": given.task_id[:100]}
    try:
        costs = [each.as_satellite_sends_it() for each in (await _get(call, given)).costs]
    except NotFound as error:  # to Satellite this is no error
        costs, answer["message"] = [], str(error)
    return answer | ({"costs": costs} if given.history else {"cost": costs[-1] if costs else None})


async def _get(call: Call, given: _Task) -> Request:
    if not re.fullmatch(r"[\w-]{1,64}", given.task_id):  # over stdio it becomes part of a path
        raise NotFound(f"Task not found: {given.task_id[:100]}")
    return Request.model_validate(await call(SATELLITE_GET, {"task_id": given.task_id}))


async def _export(call: Call, session_id: str) -> SessionExport:
    return SessionExport.model_validate(await call(SATELLITE_TRANSCRIPT, {"session_id": session_id}))


def _prompt(text: str) -> str:
    if not (prompt := text.strip()):
        raise InvalidInput("prompt is required")
    return prompt


def _picked(record: BaseModel, *names: str) -> Answer:
    return {name: getattr(record, name) for name in names}


def _error_of(request: Request) -> str | None:
    limit = _TIMED_OUT.match(request.error or "")
    return f"Task timed out after {limit[1].replace(',', '')}s" if limit else request.error


def _still_going(request: Request) -> str:
    return "Task is still running." + (f" It waits for {request.waits_for}" if request.waits_for else "")


def _tool(
    name: str,
    shape: type[Arguments],
    handle: Callable[[Call, Arguments], Awaitable[Answer]],
    like: Operation[Any],
    description: str,
    unlisted: str = "",
) -> ForeignTool:
    async def answer(call: Call, given: Arguments) -> Answer:
        try:
            return await handle(call, given)
        except KeryxError as error:
            return {"error": str(error)}

    return json_text_tool(name, TOOLSET, description, shape, like, answer, unlisted)


TOOLS = (
    _tool(
        "hermes_submit", _Submit, _submit, SATELLITE_SUBMIT,
        "Hand a prompt to Hermes and get a task_id at once. Bullets under `## Acceptance` that begin with `check:` "
        "are shell commands, which Keryx runs on the result. Without one, nothing can be verified.",
    ),
    _tool(
        "hermes_status", _Task, _status, SATELLITE_GET,
        "Whether a task is pending, running, completed, failed or cancelled.",
    ),
    _tool(
        "hermes_result", _Task, _result, SATELLITE_GET,
        "The outcome of a task that has ended. `completed` only means that it ran, and `result` is the agent's own "
        "word: trust `verdict` (verified, refuted or unproven), and read `findings`.",
    ),
    _tool(
        "hermes_respond", _Respond, _respond, SATELLITE_SUBMIT,
        "Continue a completed or failed task in the same session. The follow-up has a new task_id, and meets the "
        "first prompt's checks.",
    ),
    _tool("hermes_cancel", _Task, _cancel, TASK_CANCEL, "Stop a pending or running task, and its session, for good."),
    _tool("hermes_list", _List, _list, SATELLITE_LIST, "Tasks, newest first: up to 100."),
    _tool(
        "hermes_sessions", _Sessions, _sessions, SATELLITE_LIST,
        "Tasks that have a Hermes session, newest first: up to 50.", unlisted="session_id",
    ),
    _tool(
        "hermes_transcript", _Transcript, _transcript, SATELLITE_TRANSCRIPT,
        "A session's prompts, tool calls, their results and its answers.",
    ),
    _tool(
        "hermes_decompose", _Decompose, _decompose, SATELLITE_TRANSCRIPT,
        "Split a session, or a transcript's text, into claims to check: the acceptance bullets of original_prompt, "
        "the tool calls, and what the last answer asserts.",
    ),
    _tool(
        "hermes_task_cost", _Cost, _cost, SATELLITE_GET,
        "What the session had cost when this task ended. A null `estimatedUsd` is not zero.",
    ),
)  # fmt: skip
