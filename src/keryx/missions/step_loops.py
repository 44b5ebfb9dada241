"""The loops of a mission's steps. Each first merges the results that it needs."""

from dataclasses import replace

from keryx.actions.operations import ActionPropose, with_own_terms
from keryx.actions.proposals import propose_for
from keryx.core.errors import FailureClass, Stopped
from keryx.db.transaction import Reader
from keryx.missions.action_calls import effect_of, input_texts
from keryx.missions.merging import (
    Joined,
    about_the_resolution,
    add_merge_step,
    is_merge,
    join,
    merge_step,
    set_to_resolve,
)
from keryx.missions.mission_loop import request_for_the_whole
from keryx.missions.services import MissionServices
from keryx.runners.failures import AttemptFailed
from keryx.tasks.loop import TaskLoop
from keryx.tasks.queries import get_state, save_task
from keryx.tasks.records import Kind, Task
from keryx.tasks.runner_input import quoted
from keryx.tasks.state import TaskState
from keryx.tasks.step_queries import add_needs, needed_by
from keryx.tasks.transitions import begin_action_step, put_step_back
from keryx.tasks.writer import judged
from keryx.verify.records import Judgement, case_against
from keryx.verify.request import VerifyRequest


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
