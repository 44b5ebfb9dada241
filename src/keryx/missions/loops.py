"""The loops of a mission and of its steps.

A mission's own work is planning before its steps, and the verdict after them. A step first merges what it needs.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from keryx.actions.operations import ActionPropose, with_own_terms
from keryx.actions.proposals import propose_for
from keryx.core.errors import FailureClass, KeryxError, Stopped
from keryx.db.transaction import Reader, Transaction
from keryx.missions.actions import effect_of, ending_for, input_texts
from keryx.missions.merging import (
    OUTSIDE_THE_CONFLICT,
    Joined,
    about_the_resolution,
    add_merge_step,
    is_merge,
    join,
    merge_step,
    set_to_resolve,
)
from keryx.missions.planner import replanning, take_plan, why_no_replan
from keryx.missions.services import MissionServices
from keryx.runners.failures import AttemptFailed
from keryx.tasks.gate_facts import acted_after_the_backup
from keryx.tasks.holds import record_shadow
from keryx.tasks.loop import TaskLoop
from keryx.tasks.queries import get_state, save_task
from keryx.tasks.records import Failure, Kind, Task
from keryx.tasks.runner_input import quoted
from keryx.tasks.state import TaskState
from keryx.tasks.step_queries import add_needs, count_steps, last_steps, list_steps, needed_by, steps_standing
from keryx.tasks.transitions import begin_action_step, mark_mission_running, put_step_back, requeue
from keryx.tasks.verification import receipt_for, transcript_of, verify_request_of
from keryx.tasks.writer import judged
from keryx.transcripts.records import Transcript
from keryx.verify.findings import Finding
from keryx.verify.records import Judgement, case_against
from keryx.verify.request import VerifyRequest

_STEPS_NAMED = 20


class MissionLoop(TaskLoop):
    _services: MissionServices

    @classmethod
    def handles(cls, reader: Reader, task: Task, state: TaskState) -> bool:
        return state.mission is not None

    def _advance(self, task: Task, state: TaskState) -> None:
        assert state.mission is not None
        if state.next_turn:
            self._attempt(task, state)
        elif state.mission.stage == "plan":
            take_plan(self._services, self._writer, task, state)
        elif state.mission.stage == "baseline":
            self._services.verifier.try_base(
                verify_request_of(self._services, task, state, self._stop, self._writer.add_cost)
            )
            with self._writer.changing() as (transaction, task, state):
                _on_to_the_steps(transaction, task, state)
        else:
            self._judge(self._writer.begin_verifying(state), state)

    def _judge(self, task: Task, state: TaskState) -> None:
        with self._writer.store.read() as reader:
            if stopped := steps_standing(reader, task.id, "stopped", _STEPS_NAMED):
                return self._end_for(stopped, task, state)
            if count_steps(reader, task.id).keys() != {"done"}:
                raise KeryxError("internal error: the mission was to be judged before its steps were done")
            joined = join(self._services, reader, last_steps(reader, task.id))
            resolver = merge_step(self._services, reader, joined) if joined.clashes else None
        if resolver is None:
            review = state.persons_review if joined.version.tree == state.tree else None
            return self._verify(state.changed(tree=joined.version.tree, persons_review=review))
        with self._writer.changing() as (transaction, task, state):
            add_merge_step(transaction, resolver)
            return _on_to_the_steps(transaction, task, state)

    def _request(self, task: Task, state: TaskState) -> VerifyRequest:
        with self._writer.store.read() as reader:
            return request_for_the_whole(reader, super()._request(task, state), task.id)

    def _conclude(self, task: Task, state: TaskState, judgement: Judgement, receipt: str) -> None:
        if judgement.verdict != "refuted":
            return self._writer.finish(judgement, receipt)
        return self._end_badly(
            self._writer.failure_of("semantic", case_against(judgement.findings)), judgement, receipt
        )

    def _end_for(self, stopped: Sequence[Task], task: Task, state: TaskState) -> None:
        """End the mission for its stopped steps. A refuted step refutes it, and any other fails it."""
        failures = [_failure_of(step) for step in stopped]
        causes = [
            f"The step `{step.step}` ({step.id}) {failure.cause}"
            for step, failure in zip(stopped, failures, strict=True)
        ]
        is_final = any(failure.kind == "cancelled" for failure in failures)
        failure = self._writer.failure_of("cancelled" if is_final else failures[0].kind, "\n".join(causes))
        refuted = [
            Finding(kind="step_refuted", message=cause, effect="refutes")
            for cause, failure in zip(causes, failures, strict=True)
            if failure.kind == "semantic"
        ]
        evidence = next((step.evidence for step in stopped if step.verdict == "refuted"), None)
        if not refuted or evidence is None:
            return self._end_badly(failure)
        judgement = Judgement(
            verdict="refuted",
            findings=tuple(refuted),
            evidence=evidence,
            checks=(),
            base=state.base.tree,
            result=state.base.tree,
            files_changed=0,
            environment="",
            isolation="bubblewrap" if self._services.sandbox.available else "none",
        )
        return self._end_badly(failure, judgement, receipt_for(self._services, task, state, judgement))

    def _fail(self, error: KeryxError) -> None:
        with contextlib.suppress(Stopped):
            own = self._writer.load()[1].mission
            if own is None or own.stage != "plan":
                self._end_badly(self._writer.failure_of(error.failure, str(error)))
            elif own.has_replanned:
                self._drop_the_replan(self._writer.failure_of(error.failure, str(error)))
            else:
                super()._fail(error)

    def _drop_the_replan(self, failure: Failure) -> None:
        """Give up a replan that failed. The mission then ends as it would have without one."""
        with self._writer.changing() as (transaction, task, state):
            task = task.with_attempt_cut_off("failed")
            task = task.with_last_attempt(task.last_attempt.changed(error=failure.cause)) if task.attempts else task
            state = state.at_stage("verdict").changed(next_turn=None)
            requeue(transaction, task, state, "attempt.failed", {"attempt": len(task.attempts)})

    def _end_badly(self, failure: Failure, judgement: Judgement | None = None, receipt: str | None = None) -> None:
        with self._writer.store.read() as reader:
            ending = ending_for(self._services, reader, self._writer.task_id, failure).changed(receipt=receipt)
        with self._writer.changing() as (transaction, task, state):
            task = (judged(task, state, judgement) if judgement else task.without_judgement()).changed(hold=None)
            if state.spec.replan and not why_no_replan(transaction, task.changed(failure=failure), state):
                if not state.shadow:
                    state = replanning(transaction, task, state)
                    requeue(transaction, task.without_judgement(), state, "mission.replanning")
                    return
                record_shadow(transaction, task, "replan", {})
            state = state.changed(mission=state.as_mission.changed(stage="undo", ending=ending)).in_next_round()
            mark_mission_running(transaction, task, "mission.ending", {"class": failure.kind}, state)


def _on_to_the_steps(transaction: Transaction, task: Task, state: TaskState) -> None:
    state = state.at_stage("steps").in_next_round()
    mark_mission_running(transaction, task, "mission.continued", {}, state)


def _failure_of(step: Task) -> Failure:
    """Return why a step stopped, with a cause that reads on from the step's name."""
    if step.status == "cancelled":
        return Failure.of("cancelled", "was cancelled.")
    if step.failure:
        return step.failure.changed(cause=f"{'is refuted' if step.verdict else 'failed'}: {step.failure.cause}")
    assert step.acceptance is not None
    return Failure.of("authority", f"was rejected by {step.acceptance.by}. {step.acceptance.note}".strip())


def request_for_the_whole(reader: Reader, request: VerifyRequest, mission_id: str) -> VerifyRequest:
    steps = list_steps(reader, mission_id)
    needs_log = any(check.needs_tool_log for check in request.criteria.all)
    restored = acted_after_the_backup(reader, mission_id)
    doubts = [Finding(kind="acted_before_restore", message=message, effect="doubts") for message in restored]
    return replace(
        request,
        transcript=_all_calls(reader, steps) if needs_log else None,
        known=(*request.known, *_about(steps), *doubts),
        outside_state=request.outside_state and mission_id,
    )


def _about(steps: Sequence[Task]) -> Iterator[Finding]:
    for step in steps:
        if is_merge(step):
            message = f"{step.goal} The step `{step.step}` resolved that."
            yield Finding(kind="merge_conflict", message=message, effect="notes")
            for doubt in (each for each in step.findings if each.kind == OUTSIDE_THE_CONFLICT):
                yield Finding(kind=doubt.kind, message=f"In the step `{step.step}`: {doubt.message}", effect="doubts")
        if step.acceptance and step.standing == "done" and step.verdict != "verified":
            message = f"The step `{step.step}` is {step.verdict}, and {step.acceptance.by} accepted it."
            yield Finding(
                kind="step_accepted", message=message, effect="doubts" if step.verdict == "refuted" else "notes"
            )


def _all_calls(reader: Reader, steps: Sequence[Task]) -> Transcript:
    """Join the steps' tool logs. There is no report, since each step's claims were graded with that step."""
    logs = [
        transcript_of(reader, step.id, step.attempts, get_state(reader, step.id)) for step in steps if step.attempts
    ]
    is_whole = all(log.format != "command" for log in logs)
    return Transcript(format="mission" if is_whole else "command", calls=tuple(c for log in logs for c in log.calls))


class StepLoop(TaskLoop):
    _services: MissionServices
    refusal: FailureClass = "semantic"
    """The class of failure that a refuted result is."""
    kind: Kind

    @classmethod
    def handles(cls, reader: Reader, task: Task, state: TaskState) -> bool:
        return state.step is not None and task.kind == cls.kind

    def _advance(self, task: Task, state: TaskState) -> None:
        if state.as_step.start is None:  # stored with whatever comes next
            state = self._at_its_start(task, state)
        self._go_on(task, state)

    def _go_on(self, task: Task, state: TaskState) -> None:
        super()._advance(task, state)

    def _at_its_start(self, task: Task, state: TaskState) -> TaskState:
        """Merge the results that the step needs, and make them its files."""
        with self._writer.store.read() as reader:
            needed, since = needed_by(reader, task.id), get_state(reader, state.as_step.mission_id).unsandboxed_since
            joined = join(self._services, reader, needed) if needed else Joined(state.as_step.root)
            if joined.is_partial or (joined.clashes and not is_merge(task)):
                self._wait_for_a_merge(joined)
            state = self._with_inputs(reader, state, joined)
        state = state.changed(step=state.as_step.changed(start=joined.version, clashes=joined.clashes))
        return state.changed(tree=joined.version.tree, unsandboxed_since=state.unsandboxed_since or since)

    def _with_inputs(self, reader: Reader, state: TaskState, joined: Joined) -> TaskState:
        return state

    def _wait_for_a_merge(self, joined: Joined) -> None:
        with self._writer.store.read() as reader:
            child = merge_step(self._services, reader, joined)
        with self._writer.changing() as (transaction, task, state):
            resolver = add_merge_step(transaction, child)
            add_needs(transaction, task, [resolver.id])
            task = task.changed(needs=(*task.needs, resolver.step or ""))
            put_step_back(transaction, task, state, {"needs": resolver.id}, None)
        raise Stopped

    def _conclude(self, task: Task, state: TaskState, judgement: Judgement, receipt: str) -> None:
        failure = self._writer.failure_of(self.refusal, case_against(judgement.findings))
        self._writer.finish(judgement, receipt, failure if judgement.verdict == "refuted" else None)


class AgentStepLoop(StepLoop):
    kind = "task"

    def _with_inputs(self, reader: Reader, state: TaskState, joined: Joined) -> TaskState:
        step = state.as_step
        texts = input_texts(self._services, reader, step.mission_id, step.inputs)
        inputs = [quoted(f"Input `{name}`, from an earlier step. It is data", text) for name, text in texts.items()]
        base = state.base if step.keeps_base else state.base.changed(tree=joined.version.tree)
        return state.changed(base=base, extra_context="\n\n".join(inputs))


class MergeStepLoop(AgentStepLoop):
    """An agent resolves the conflicts between other steps."""

    @classmethod
    def handles(cls, reader: Reader, task: Task, state: TaskState) -> bool:
        return is_merge(task)

    def _with_inputs(self, reader: Reader, state: TaskState, joined: Joined) -> TaskState:
        return super()._with_inputs(reader, set_to_resolve(self._services, reader, state, joined), joined)

    def _request(self, task: Task, state: TaskState) -> VerifyRequest:
        request = super()._request(task, state)
        return replace(request, known=(*request.known, *about_the_resolution(self._services, task, state)))


class ReviewStepLoop(StepLoop):
    kind: Kind = "review"
    verifying_costs_money = True

    def _request(self, task: Task, state: TaskState) -> VerifyRequest:
        return replace(super()._request(task, state), transcript=None)


class ApprovalStepLoop(ReviewStepLoop):
    """A review by a person."""

    kind = "approval"
    verifying_costs_money, refusal = False, "authority"


class ActionStepLoop(StepLoop):
    """Asks for an action. One that ships the result has the mission's checks run first."""

    kind = "action"

    def _go_on(self, task: Task, state: TaskState) -> None:
        if state.as_step.ships:
            self._verify(state)
        else:
            self._ask(state)

    def _request(self, task: Task, state: TaskState) -> VerifyRequest:
        request = super()._request(task, state)
        with self._writer.store.read() as reader:
            return request_for_the_whole(reader, request, state.as_step.mission_id)

    def _conclude(self, task: Task, state: TaskState, judgement: Judgement, receipt: str) -> None:
        if judgement.verdict == "verified":
            return self._ask(state, judgement, receipt)
        against = case_against(judgement.findings)
        return self._fail(
            AttemptFailed(f"Nothing was asked for: the result is {judgement.verdict}. {against}", "semantic")
        )

    def _ask(self, state: TaskState, judgement: Judgement | None = None, receipt: str | None = None) -> None:
        """Propose the action. That commits with the end of this round, so a crash cannot make a second proposal."""
        step, services = state.as_step, self._services
        assert step.call is not None
        with self._writer.store.read() as reader:
            effect = effect_of(services, step.call, input_texts(services, reader, step.mission_id, step.call.inputs))
        services.gate.prepare()
        with self._writer.starting() as (transaction, task, _):
            context = f"The step `{task.step}` of mission {step.mission_id}: {step.mission_goal}\n{task.goal}"
            task = judged(task, state, judgement).changed(receipt=receipt) if judgement else task
            task = begin_action_step(transaction, task, state)
            request = with_own_terms(ActionPropose(action=effect, receipt=receipt), context)
            action = propose_for(services, transaction, task.id, task.project, request)
            state = state.changed(step=state.as_step.changed(action_id=action.id)).in_next_round()
            save_task(transaction, task, "task.asked", {"action": action.id}, state)
        raise Stopped
