"""Commands that print or save what a task did."""

import contextlib
import json
import sys
import time
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from keryx.cli.output import AsJson, Follow, client, note, print_json, print_text
from keryx.cli.watch import call_with_retries
from keryx.core.display import inert
from keryx.core.errors import Forbidden, InvalidInput, NotFound
from keryx.core.home import Home
from keryx.tasks.operations import TASK_EVIDENCE, TASK_GET, VIEW_NOTICE, EvidencePage, Part
from keryx.tasks.views.operations import EVENTS_READ, JOURNAL, TASK_LOG, LoggedCall

Attempt = Annotated[int | None, Parameter(help="The default is the latest; for a log or a transcript, all.")]
_POLL_SECONDS, _TAIL_BYTES, _MAX_LINES = 25, 1 << 20, 200


def evidence(task_id: str, part: Part = "diff", /, *, attempt: Attempt = None, as_json: AsJson = False) -> None:
    """Print one part of a task's evidence: the diff, tool log, claims, checks' output, receipt or plan."""
    wants_a_patch = part == "diff" and not as_json and not sys.stdout.isatty()
    if wants_a_patch:
        found = client().call(TASK_GET, task_id=task_id)
        with contextlib.suppress(Forbidden):  # a caller who may not apply it gets the masked view
            return client().download_patch(found.id, attempt, sys.stdout.buffer)
    whole = _all_pages(task_id, part, attempt)
    if wants_a_patch and whole.text.startswith(VIEW_NOTICE):
        note(whole.text.partition("\n")[0].removeprefix("# "))
    return print_json(whole) if as_json else print_text(whole.text)


def diff(task_id: str, /, *, attempt: Attempt = None, result: str | None = None, as_json: AsJson = False) -> None:
    """Print a task's change. If you may apply it, a pipe or a file gets the exact patch for `git apply`.

    Args:
        result: The snapshot to show, such as the one that an action ships. A reply may have led to another since.
    """
    if result is not None and (task := client().call(TASK_GET, task_id=task_id)).result != result:
        attempt = next((each.number for each in task.attempts if each.result == result and task.has_own_agent), None)
        if attempt is None:
            raise NotFound(f"task {task.id} has another result now, and no attempt of it ended with {result[:40]}")
    evidence(task_id, "diff", attempt=attempt, as_json=as_json)


def transcript(task_id: str, /, *, attempt: Attempt = None, as_json: AsJson = False) -> None:
    """Print a task's goal, its tool calls with their output, and the agent's report. --json gives ATIF."""
    if as_json:
        return print(_all_pages(task_id, "atif", attempt).text)
    task = client().call(TASK_GET, task_id=task_id)
    parts = [f"# goal\n\n{task.goal}", _all_pages(task.id, "log", attempt).text]
    parts += [f"# report\n\n{task.report}"] if task.report and attempt in (None, len(task.attempts)) else []
    return print(inert("\n\n".join(part.strip() for part in parts if part.strip())))


def _all_pages(task_id: str, part: Part, attempt: int | None) -> EvidencePage:
    asked = {"task_id": task_id, "part": part, "attempt": attempt, "limit": 1_000_000}
    pages = [client().call(TASK_EVIDENCE, **asked)]
    while pages[-1].next_offset is not None:
        pages.append(client().call(TASK_EVIDENCE, **asked, offset=pages[-1].next_offset))
    return pages[-1].changed(text="".join(page.text for page in pages))


def logs(
    task_id: Annotated[str | None, Parameter(help="Without it, the log of this home's hub.")] = None,
    /,
    *,
    lines: Annotated[int, Parameter(alias="-n")] = 40,
    follow: Follow = False,
    as_json: AsJson = False,
) -> None:
    """Print a task's latest tool calls, or the end of the hub's own log. --json gives an object on each line.

    Args:
        lines: How many calls or lines to start with.
    """
    if not 1 <= lines <= _MAX_LINES:
        raise InvalidInput(f"--lines must be from 1 to {_MAX_LINES}")
    with contextlib.suppress(KeyboardInterrupt):
        if task_id is None:
            _hub_log(lines, follow, as_json)
        else:
            _tool_log(task_id, lines, follow, as_json)


def _tool_log(task_id: str, count: int, follow: bool, as_json: bool) -> None:
    hub, start = client(), None
    task_id = hub.call(TASK_GET, task_id=task_id).id
    cursor = hub.call(JOURNAL, task_id=task_id, limit=1).cursor
    while True:
        task = call_with_retries(hub, TASK_GET, task_id=task_id)  # before the calls, so that none is missed
        page = call_with_retries(hub, TASK_LOG, task_id=task_id, start=start, limit=_MAX_LINES if start else count)
        for call in page.calls:
            _print_call(call, as_json)
        start = page.calls[-1].position + 1 if page.calls else page.total
        if not follow or (start >= page.total and not task.is_under_way):
            return note(f"Task {task.id} is {task.outcome}" + ("." if page.total else ", and has made no tool call."))
        if start >= page.total:
            asked = {"task_id": task_id, "after": cursor, "wait_seconds": _POLL_SECONDS}
            cursor = call_with_retries(hub, EVENTS_READ, **asked).cursor


def _print_call(call: LoggedCall, as_json: bool) -> None:
    plain = "\n".join(filter(None, (f"$ {call.subject}", call.output.rstrip(), f"[{call.outcome}]\n")))
    print(json.dumps(call.model_dump(mode="json")) if as_json else inert(plain), flush=True)


def _hub_log(count: int, follow: bool, as_json: bool) -> None:
    path = Home.from_environment().hub_log
    if client().url or not path.exists():
        raise NotFound("only a hub that a command started on this machine has a log here; give a task's id")
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        lines = file.readlines()[-count:]
        while True:
            for line in (each.decode(errors="replace").rstrip("\n") for each in lines):
                print(json.dumps({"line": line}) if as_json else inert(line), flush=True)
            if not follow:
                return
            time.sleep(0.3)
            lines = file.readlines()


def artifact(task_id: str, name: str, /, *, output: Path | None = None) -> None:
    """Save one of a task's named artifacts.

    Args:
        output: The file to create, which must not exist. The default is the artifact's name, in the current folder.
    """
    found = client().call(TASK_GET, task_id=task_id)
    if name not in (names := [each.name for each in found.artifacts]):
        raise InvalidInput(f"task {found.id} has no artifact `{name}`; it has: {', '.join(names) or 'none'}")
    with (output or Path(name)).open("xb") as file:
        client().download(found.id, name, file)
    note(f"Saved {file.name}")
