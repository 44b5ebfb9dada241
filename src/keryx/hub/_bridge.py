"""The handlers behind the `hermes-satellite` toolset. The work itself is an ordinary task, or a reply to one."""

import time
import uuid
from dataclasses import dataclass

from keryx.gate import check_callback
from keryx.hub._bridge_export import export_session
from keryx.hub._commands import Commands
from keryx.hub._kit import Kits
from keryx.hub._repeats import Call
from keryx.hub._withholding import seen_by
from keryx.model.bridge import OPEN, Request, RequestSummary
from keryx.model.documents import validate
from keryx.model.principal import Caller
from keryx.model.task import Task
from keryx.operations import bridge, shapes
from keryx.store import Store, Transaction
from keryx.store._bridge import add_request, callback_url_of, get_request, list_requests, requests_of_task
from keryx.store._tasks import get_state, get_task

_PROMPT_LISTED = 200


@dataclass(frozen=True)
class BridgeRequests:
    store: Store
    kits: Kits
    commands: Commands

    def submit(self, caller: Caller, asked: bridge.Submission) -> Request:
        call = Call.of(self.store, caller, "satellite", asked)
        config, parent, callback_url = self.kits.reload().config, None, asked.callback_url
        if asked.parent_task_id:
            with self.store.read() as reader:
                parent = get_request(reader, asked.parent_task_id, caller.principal.reach)
                callback_url = callback_url or callback_url_of(reader, parent.task_id)
        if callback_url:
            check_callback(callback_url, config.callback_urls)
        made: list[Request] = []

        def record(transaction: Transaction, task: Task) -> None:
            request = Request(
                task_id=uuid.uuid4().hex[:12] if parent else task.id,
                keryx_task_id=task.id,
                parent_task_id=asked.parent_task_id,
                session_id=get_state(transaction, task.id).session_id,
                prompt=asked.prompt,
                caller=asked.caller,
                created_at=time.time(),
                first_attempt=len(task.attempts) + 1,
            )
            add_request(transaction, request, task.project, callback_url)
            made.append(request)

        if parent:
            reply = shapes.TaskReply(task_id=parent.keryx_task_id, message=asked.prompt)
            task = self.commands.reply(caller, reply, record, call)
        else:
            spec = {"goal": asked.prompt, "profile": asked.profile, **config.satellite.model_dump(mode="json")}
            task = self.commands.run(caller, validate(shapes.TaskRun, spec), record, call)
        if not task.repeated:
            return made[0]
        with self.store.read() as reader:
            first = requests_of_task(reader, task.id)[-1 if parent else 0]
        return self.get(caller, shapes.TaskRef(task_id=first.task_id)).changed(repeated=True)

    def get(self, caller: Caller, asked: shapes.TaskRef) -> Request:
        with self.store.read() as reader:
            request = get_request(reader, asked.task_id, caller.principal.reach)
            task = seen_by(
                caller.principal, reader, get_task(reader, request.keryx_task_id).changed(findings=request.findings)
            )
        return request.changed(findings=task.findings, waits_for=_waits_for(task) if request.status in OPEN else None)

    def newest(self, caller: Caller, asked: bridge.RequestQuery) -> bridge.RequestPage:
        with self.store.read() as reader:
            found = list_requests(reader, caller.principal.reach, **asked.model_dump())
        redacted = self.kits.current.redactor.text  # before the cut, which could fall inside a secret
        page = [RequestSummary(**{name: getattr(each, name) for name in RequestSummary.model_fields}) for each in found]
        return bridge.RequestPage(
            requests=tuple(each.changed(prompt=redacted(each.prompt)[:_PROMPT_LISTED]) for each in page)
        )

    def transcript(self, caller: Caller, asked: bridge.SessionRef) -> bridge.SessionExport:
        return export_session(self.kits.current, self.store, asked.session_id, caller.principal.reach)


def _waits_for(task: Task) -> str | None:
    if task.waiting_for:
        return f"a person to decide on an action: keryx action {task.waiting_for[0]}"
    if task.hold:
        return task.hold.message
    return f"a person's review: keryx review {task.id} pass|fail" if task.awaits_review else None
