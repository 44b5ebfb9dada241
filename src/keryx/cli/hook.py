"""The command that the guard's hooks run. Whatever goes wrong in it, the agent may stop and the person is told."""

import json
import os
import sys
import threading
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING

from keryx.app.guard.records import PROMPT_SECONDS, STOP_SECONDS, Agent, Answer, HookEvent
from keryx.app.guard.turns import Guard
from keryx.core.display import inert
from keryx.core.errors import KeryxError
from keryx.core.home import Home

if TYPE_CHECKING:
    from keryx.app.guard.judging import Judge

_SECONDS_TO_END = 5


def hook(agent: Agent, /) -> int:
    """Answer an agent's hook, given on standard input. `keryx connect AGENT --guard` has the agent run this."""
    if "KERYX_TASK_ID" in os.environ:  # the hub judges a task's agent
        return 0
    try:
        event = HookEvent.model_validate(_printable(json.load(sys.stdin.buffer)))
    except ValueError as error:
        print(inert(f"keryx: expected a hook's JSON on standard input: {str(error)[:300]}"), file=sys.stderr)
        return 1
    try:
        answer = _answer_in_time(Guard(Home.from_environment(), agent, event, _judge), event)
    except Exception as error:
        answer = Answer(f"Keryx could not guard this turn: {_cause(error)}")
    if event.hook_event_name == "SessionEnd" and answer.notice:
        print(inert(f"\n{answer.notice}"), file=sys.stderr)  # `claude -p` shows no other output of a hook
        return 1
    if output := _output(agent, answer):
        print(json.dumps(output))
    return 0


def _printable(event: object) -> object:
    """Replace the lone surrogates that JavaScript writes where it cuts a text inside a character."""
    return json.loads(json.dumps(event, ensure_ascii=False).encode(errors="replace"))


def _answer_in_time(guard: Guard, event: HookEvent) -> Answer:
    """Work in a thread that can be left behind. If the agent ended the hook itself, nobody would be told why."""
    seconds, answer = STOP_SECONDS if event.hook_event_name == "Stop" else PROMPT_SECONDS, Future[Answer]()

    def work() -> None:
        try:
            answer.set_result(guard.answer())
        except Exception as error:
            answer.set_exception(error)

    (worker := threading.Thread(target=work, daemon=True)).start()
    worker.join(seconds)
    if not answer.done():
        abandoned = guard.abandon(f"it took more than {seconds:g} s.", is_too_slow=True)
        worker.join(_SECONDS_TO_END)
        return abandoned
    return guard.abandon(_cause(error)) if (error := answer.exception()) else answer.result()


def _cause(error: BaseException) -> str:
    return str(error) if isinstance(error, KeryxError | OSError) else f"internal error: {error!r}"


def _output(agent: Agent, answer: Answer) -> dict[str, str | bool]:
    if answer.correction:
        return {"decision": "block", "reason": inert(answer.correction)}
    output: dict[str, str | bool] = {"systemMessage": inert(answer.notice)} if answer.notice else {}
    if agent == "codex" and answer.is_failing:  # `codex exec` shows no message, only that a hook stopped the turn
        output |= {"continue": False, "stopReason": "Keryx has not verified this work."}
    return output


def _judge() -> "Judge":
    from keryx.app.guard.judging import Judge
    from keryx.cli.verify import local_resources, local_reviewers

    resources = local_resources()
    return Judge(resources, partial(local_reviewers, resources))
