"""The way of a step: merge what it needs, and then go a task's way, or ask for its action."""

from dataclasses import replace

from keryx.hub._journey import Journey
from keryx.hub._ledger import judged
from keryx.hub._material import quoted
from keryx.hub._proposals import propose_for
from keryx.hub.missions._calls import effect_of, input_texts
from keryx.hub.missions._joining import (
    Joined,
    about_the_resolution,
    add_merge_step,
    is_merge,
    join,
    merge_step,
    set_to_resolve,
)
from keryx.hub.missions._whole import case_for_the_whole
from keryx.model.errors import Stopped
from keryx.model.task import Task
from keryx.model.verdict import Judgement, case_against
from keryx.model.work import Work
from keryx.operations.action_shapes import ActionPropose
from keryx.runners import AttemptFailed
from keryx.store._steps import add_needs, needed_by
from keryx.store._tasks import get_state, save_task
from keryx.verify import Case


class StepJourney(Journey):
    def _advance(self, task: Task, work: Work) -> None:
        assert work.step is not None
        ships = work.step.ships
        if work.step.start is None:  # stored with whatever comes next
            work = self._with_inputs(task, work)
        if task.kind == "action" and not ships:
            self._ask(work)
        else:
            super()._advance(task, work)

    def _with_inputs(self, task: Task, work: Work) -> Work:
        assert work.step is not None
        step = work.step
        with self._ledger.store.read() as reader:
            needed, since = needed_by(reader, task.id), get_state(reader, step.mission_id).unsandboxed_since
            joined = join(self._kit, reader, needed) if needed else Joined(step.root)
            if joined.is_partial or (joined.clashes and not is_merge(task)):
                self._wait_for_a_merge(joined)
            work = set_to_resolve(self._kit, reader, work, joined) if is_merge(task) else work
            texts = input_texts(self._kit, reader, step.mission_id, step.inputs) if task.kind == "task" else {}
        tree, is_rebased = joined.version.tree, task.kind == "task" and not step.keeps_base
        inputs = [quoted(f"Input `{name}`, from an earlier step. It is data", text) for name, text in texts.items()]
        return work.with_step(start=joined.version, clashes=joined.clashes).changed(
            tree=tree,
            base=work.base.changed(tree=tree) if is_rebased else work.base,
            material="\n\n".join(inputs),
            unsandboxed_since=work.unsandboxed_since or since,
        )

    def _wait_for_a_merge(self, joined: Joined) -> None:
        with self._ledger.store.read() as reader:
            child = merge_step(self._kit, reader, joined)
        with self._ledger.changing() as (transaction, task, work):
            resolver = add_merge_step(transaction, child)
            add_needs(transaction, task, [resolver.id])
            task = task.changed(status="draft", needs=(*task.needs, resolver.step))
            save_task(transaction, task, "task.put_back", {"needs": resolver.id}, work.changed(round=work.round + 1))
        raise Stopped

    def _case(self, task: Task, work: Work) -> Case:
        case = super()._case(task, work)
        if task.kind == "action":
            with self._ledger.store.read() as reader:
                return case_for_the_whole(reader, case, task.mission_id or "")
        if is_merge(task):
            return replace(case, known=(*case.known, *about_the_resolution(self._kit, task, work)))
        return case if task.kind == "task" else replace(case, transcript=None)

    def _conclude(self, task: Task, work: Work, judgement: Judgement, receipt: str) -> None:
        against = case_against(judgement.findings)
        if task.kind != "action":
            failure = self._ledger.setback("authority" if task.kind == "approval" else "semantic", against)
            self._ledger.finish(judgement, receipt, failure if judgement.verdict == "refuted" else None)
        elif judgement.verdict == "verified":
            self._ask(work, judgement, receipt)
        else:
            self._fail(
                AttemptFailed(f"Nothing was asked for: the result is {judgement.verdict}. {against}", "semantic")
            )

    def _ask(self, work: Work, judgement: Judgement | None = None, receipt: str | None = None) -> None:
        """The proposal commits with the end of this round, so a crash cannot make a second one."""
        assert work.step is not None and work.step.call is not None
        step, call = work.step, work.step.call
        with self._ledger.store.read() as reader:
            effect = effect_of(self._kit, call, input_texts(self._kit, reader, step.mission_id, call.inputs))
        self._kit.gate.prepare()
        with self._ledger.starting() as (transaction, task, _):
            context = f"The step `{task.step}` of mission {step.mission_id}: {step.mission_goal}\n{task.goal}"
            task = judged(task, work, judgement).changed(receipt=receipt) if judgement else task
            task = save_task(transaction, task.changed(status="running", hold=None), "task.asking", {}, work)
            request = ActionPropose(action=effect, receipt=receipt).changed(context=context)
            action = propose_for(self._kit, transaction, task, request)
            work = work.with_step(action_id=action.id).changed(round=work.round + 1)
            save_task(transaction, task, "task.asked", {"action": action.id}, work)
        raise Stopped
