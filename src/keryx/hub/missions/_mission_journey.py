"""A mission's own work: planning before its steps, and the verdict after them."""

import contextlib
from collections.abc import Sequence

from keryx.hub._admission import record_shadow, requeue
from keryx.hub._case import case_of, receipt_for
from keryx.hub._journey import Journey
from keryx.hub._ledger import judged
from keryx.hub.missions._joining import add_merge_step, join, merge_step
from keryx.hub.missions._planner import replanning, take_plan, why_no_replan
from keryx.hub.missions._undo import ending_for
from keryx.hub.missions._whole import case_for_the_whole
from keryx.model.errors import KeryxError, Stopped
from keryx.model.failure import Setback
from keryx.model.task import Task
from keryx.model.verdict import Finding, Judgement, case_against
from keryx.model.work import Work
from keryx.store import Transaction
from keryx.store._steps import count_steps, last_steps, steps_standing
from keryx.store._tasks import save_task
from keryx.verify import Case

_STEPS_NAMED = 20


class MissionJourney(Journey):
    def _advance(self, task: Task, work: Work) -> None:
        assert work.mission is not None
        if work.next_turn:
            self._attempt(task, work)
        elif work.mission.stage == "plan":
            take_plan(self._kit, self._ledger, task, work)
        elif work.mission.stage == "baseline":
            self._kit.verifier.record_base(case_of(self._kit, task, work, self._stop, self._ledger))
            with self._ledger.changing() as (transaction, task, work):
                _on_to_the_steps(transaction, task, work)
        else:
            self._judge(self._ledger.begin_verifying(work), work)

    def _judge(self, task: Task, work: Work) -> None:
        with self._ledger.store.read() as reader:
            if stopped := steps_standing(reader, task.id, "stopped", _STEPS_NAMED):
                return self._end_for(stopped, task, work)
            if count_steps(reader, task.id).keys() != {"done"}:
                raise KeryxError("internal error: the mission was to be judged before its steps were done")
            joined = join(self._kit, reader, last_steps(reader, task.id))
            resolver = merge_step(self._kit, reader, joined) if joined.clashes else None
        if resolver is None:
            review = work.persons_review if joined.version.tree == work.tree else None
            return self._verify(work.changed(tree=joined.version.tree, persons_review=review))
        with self._ledger.changing() as (transaction, task, work):
            add_merge_step(transaction, resolver)
            return _on_to_the_steps(transaction, task, work)

    def _case(self, task: Task, work: Work) -> Case:
        with self._ledger.store.read() as reader:
            return case_for_the_whole(reader, super()._case(task, work), task.id)

    def _conclude(self, task: Task, work: Work, judgement: Judgement, receipt: str) -> None:
        if judgement.verdict != "refuted":
            return self._ledger.finish(judgement, receipt)
        return self._end_badly(self._ledger.setback("semantic", case_against(judgement.findings)), judgement, receipt)

    def _end_for(self, stopped: Sequence[Task], task: Task, work: Work) -> None:
        """A refuted step refutes the mission. One that could not be run, or that a person stopped, fails it."""
        failures = [_failure_of(step) for step in stopped]
        causes = [
            f"The step `{step.step}` ({step.id}) {failure.cause}"
            for step, failure in zip(stopped, failures, strict=True)
        ]
        is_final = any(failure.kind == "cancelled" for failure in failures)
        setback = self._ledger.setback("cancelled" if is_final else failures[0].kind, "\n".join(causes))
        refuted = [
            Finding(kind="step_refuted", message=cause, effect="refutes")
            for cause, failure in zip(causes, failures, strict=True)
            if failure.kind == "semantic"
        ]
        evidence = next((step.evidence for step in stopped if step.verdict == "refuted"), None)
        if not refuted or evidence is None:
            return self._end_badly(setback)
        judgement = Judgement(
            verdict="refuted",
            findings=tuple(refuted),
            evidence=evidence,
            checks=(),
            base=work.base.tree,
            result=work.base.tree,
            files_changed=0,
            environment="",
            isolation="bubblewrap" if self._kit.sandbox.available else "none",
        )
        return self._end_badly(setback, judgement, receipt_for(self._kit, task, work, judgement))

    def _fail(self, error: KeryxError) -> None:
        with contextlib.suppress(Stopped):
            own = self._ledger.load()[1].mission
            if own is None or own.stage != "plan":
                self._end_badly(self._ledger.setback(error.failure, str(error)))
            elif own.has_replanned:
                self._drop_the_replan(self._ledger.setback(error.failure, str(error)))
            else:
                super()._fail(error)

    def _drop_the_replan(self, failure: Setback) -> None:
        """The mission then ends as it would have."""
        with self._ledger.changing() as (transaction, task, work):
            task = task.with_attempt_cut_off("failed")
            task = task.with_last_attempt(error=failure.cause) if task.attempts else task
            work = work.with_mission(stage="verdict").changed(next_turn=None)
            requeue(transaction, self._ledger.queue, task, work, "attempt.failed", {"attempt": len(task.attempts)})

    def _end_badly(self, failure: Setback, judgement: Judgement | None = None, receipt: str | None = None) -> None:
        with self._ledger.store.read() as reader:
            ending = ending_for(self._kit, reader, self._ledger.task_id, failure).changed(receipt=receipt)
        with self._ledger.changing() as (transaction, task, work):
            task = (judged(task, work, judgement) if judgement else task.without_judgement()).changed(hold=None)
            if work.spec.replan and not why_no_replan(transaction, task.changed(failure=failure), work):
                if not work.shadow:
                    work = replanning(transaction, task, work)
                    requeue(transaction, self._ledger.queue, task.without_judgement(), work, "mission.replanning", {})
                    return
                record_shadow(transaction, task, "replan", {})
            work = work.with_mission(stage="undo", ending=ending).changed(round=work.round + 1)
            save_task(transaction, task.changed(status="running"), "mission.ending", {"class": failure.kind}, work)


def _on_to_the_steps(transaction: Transaction, task: Task, work: Work) -> None:
    work = work.with_mission(stage="steps").changed(round=work.round + 1)
    save_task(transaction, task.changed(status="running"), "mission.continued", {}, work)


def _failure_of(step: Task) -> Setback:
    """With a cause that reads on from the step's name."""
    if step.status == "cancelled":
        return Setback.of("cancelled", "was cancelled.")
    if step.failure:
        return step.failure.changed(cause=f"{'is refuted' if step.verdict else 'failed'}: {step.failure.cause}")
    assert step.acceptance is not None
    return Setback.of("authority", f"was rejected by {step.acceptance.by}. {step.acceptance.note}".strip())
