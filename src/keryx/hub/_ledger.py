"""Every change that running work makes to its task. Each is one transaction with its event."""

import contextlib
import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from keryx.hub._admission import note_failure, note_success, obstacle, put_on_hold
from keryx.hub._budgets import charge
from keryx.hub._queue import Queue
from keryx.hub._setbacks import carried_on, give_up, is_long, may_have_had_effects, retry_later, with_reply
from keryx.model.action import UNRELEASED, Action
from keryx.model.config import Config
from keryx.model.cost import Cost, total
from keryx.model.errors import FailureClass, KeryxError, Stopped
from keryx.model.event import EventData
from keryx.model.failure import Hold, Setback
from keryx.model.record import now, printable, shorten
from keryx.model.redaction import Redactor
from keryx.model.satellite import RunnerOffer
from keryx.model.tally import Tally, TallyKey
from keryx.model.task import Attempt, Task
from keryx.model.verdict import Judgement
from keryx.model.work import NextTurn, Work
from keryx.store import Reader, Store, Transaction
from keryx.store._accounts import get_account
from keryx.store._actions import list_actions
from keryx.store._tallies import add_to_tally
from keryx.store._tasks import get_state, get_task, save_task

_MAX_ACTIONS_WEIGHED = 500


@dataclass(frozen=True)
class Ledger:
    """Raises Stopped once the task is no longer this round's to change, so a cancel is never overwritten."""

    store: Store
    queue: Queue
    config: Config
    redactor: Redactor
    task_id: str
    round: int
    hub: str | None = None
    """Among several hubs, this one. The last to take a task up is the only one that may change it."""
    transaction: Transaction | None = None

    def within(self, transaction: Transaction) -> "Ledger":
        """Its changes then commit with that transaction."""
        return replace(self, transaction=transaction)

    def load(self) -> tuple[Task, Work]:
        with contextlib.nullcontext(self.transaction) if self.transaction else self.store.read() as reader:
            return self._current(reader)

    def actions(self) -> list[Action]:
        """Those that the task's agent has asked for, oldest first, without its own calls that were allowed."""
        with self.store.read() as reader:
            return list_actions(reader, None, UNRELEASED, self.task_id, limit=_MAX_ACTIONS_WEIGHED)[::-1]

    def seconds_waited(self) -> float:
        return self.load()[1].waited_by(time.time())

    def begin_attempt(self, work: Work, runner: RunnerOffer, token: str | None = None) -> tuple[Task, Work] | None:
        """None if it is put on hold in place of that. `token` is the hash of its agent's."""
        assert work.next_turn is not None
        placement, reason = work.placement, work.next_turn.reason
        with self.changing() as (transaction, task, stored):
            if hold := obstacle(transaction, self.config, task, work, runner):
                put_on_hold(transaction, self.queue, task, stored, hold)
                return None
            if replies := task.unread_replies:
                task, work = task.changed(unread_replies=()), functools.reduce(with_reply, replies, work)
            attempt = Attempt(
                number=len(task.attempts) + 1,
                reason=reason,
                started_at=now(),
                satellite=placement.satellite if placement else None,
                session_id=work.session_id,
                isolation=runner.isolation,
            )
            work = work.changed(token_sha256=token, waited_seconds=0, waiting_since=None, unplaced_since=None)
            if runner.isolation == "none" and work.unsandboxed_since is None:
                work = work.changed(unsandboxed_since=time.time())
            task = task.changed(status="running", hold=None, attempts=(*task.attempts, attempt), base=work.base.tree)
            data: EventData = {"attempt": attempt.number, "reason": attempt.reason, "runner": task.runner}
            task = save_task(transaction, task, "attempt.started", data, work)
            if placement:
                data = {"attempt": attempt.number, "place": placement.chosen, "why": placement.reason}
                transaction.record("attempt.placed", task.project, "hub", data, task.id)
            return task, work

    def note_session(self, session_id: str | None) -> None:
        if session_id is not None:
            with self.changing() as (transaction, task, work):
                task, work = (task.with_last_attempt(session_id=session_id), work.changed(session_id=session_id))
                save_task(transaction, task, "attempt.session", {"session_id": session_id[:100]}, work)

    def change_attempt(self, kind: str, data: EventData, spent: Cost | None = None, **fields: Any) -> None:
        with self.changing() as (transaction, task, _):
            if spent:
                charge(transaction, self.config, task, spent)
            save_task(transaction, task.with_last_attempt(**fields), kind, {"attempt": len(task.attempts), **data})

    def add_cost(self, cost: Cost) -> None:
        """For a reviewer's spend, which counts towards the attempt that it reviews, if there is one."""
        with self.changing() as (transaction, task, _):
            charge(transaction, self.config, task, cost)
            if task.kind == "task":
                task = task.with_last_attempt(cost=total([task.attempts[-1].cost, cost]))
            else:
                task = task.changed(cost=get_account(transaction, task.project, task.id).cost)
                add_to_tally(transaction, task.project, TallyKey.at(now(), "(reviews)", None), Tally.of_cost(cost))
            data: EventData = {"attempt": len(task.attempts), "tokens": cost.tokens, "usd": cost.usd}
            save_task(transaction, task, "review.spent", data)

    def interrupt(self, hold: Hold) -> None:
        """The running attempt was stopped, and goes on when the hold is lifted."""
        with self.changing() as (transaction, task, work):
            task = task.with_attempt_cut_off("interrupted", hold.message)
            work = carried_on(transaction, task, work, "its budget")
            data: EventData = {"attempt": len(task.attempts), "reason": hold.reason}
            put_on_hold(transaction, self.queue, save_task(transaction, task, "attempt.interrupted", data), work, hold)

    def keep_partial_work(self, tree: str) -> None:
        """So that a reply to a failed task goes on from there."""
        with self.changing() as (transaction, task, work):
            save_task(
                transaction,
                task.with_last_attempt(result=tree),
                "attempt.salvaged",
                {"result": tree},
                work.changed(tree=tree),
            )

    def end_attempt(
        self, report: str, result: str, left_out: tuple[str, ...] = (), held_back: tuple[str, ...] = ()
    ) -> None:
        report = self.redactor.text(printable(report))
        with self.changing() as (transaction, task, work):
            task = task.with_last_attempt(status="completed", ended_at=now(), result=result)
            review, work = (
                work.persons_review if result == work.tree else None,
                work.changed(retries=0, left_out=left_out, held_back=held_back, claims=()),
            )
            note_success(transaction, task)
            work = work.changed(
                tree=result, report=report, next_turn=None, attempts_left=work.attempts_left - 1, persons_review=review
            )
            data: EventData = {"attempt": len(task.attempts), "result": result, "report_characters": len(report)}
            save_task(
                transaction,
                task.changed(status="verifying", report=report, result=result, waiting_for=()),
                "attempt.completed",
                data,
                work,
            )

    def turn_to_replies(self) -> None:
        """Replies that the agent did not read in its turn get a turn of their own, before any verdict."""
        with self.changing() as (transaction, task, work):
            work = work.changed(next_turn=NextTurn(reason="reply"), attempts_left=work.spec.max_attempts)
            task = task.without_judgement().changed(report=None)
            save_task(transaction, task, "reply.taken_up", {}, work.changed(persons_review=None))

    def ask(self, question: str, judgement: Judgement) -> None:
        """Wait for a person's answer. The result is unfinished work, so nothing is said against it."""
        with self.changing() as (transaction, task, work):
            if not task.unread_replies:
                hold = Hold(reason="question", message=f"The agent asks: {question}")
                task = task.without_judgement().changed(result=judgement.result, files_changed=judgement.files_changed)
                put_on_hold(transaction, self.queue, task, work, hold)

    def begin_verifying(self, work: Work) -> Task:
        task, stored = self.load()
        if task.status == "verifying" and work == stored:
            return task
        with self.starting() as (transaction, task, _):
            return save_task(transaction, task.changed(status="verifying", hold=None), "task.verifying", {}, work)

    def send_back(self, judgement: Judgement, receipt: str, turn: NextTurn) -> None:
        with self.changing() as (transaction, task, work):
            task = _attempt_judged(judged(task, work, judgement), judgement, receipt)
            work = _graded(work, judgement).changed(next_turn=turn, persons_review=None)
            save_task(transaction, task, "attempt.sent_back", _outcome(task, judgement, receipt), work)

    def await_review(self, judgement: Judgement) -> None:
        with self.changing() as (transaction, task, work):
            if task.unread_replies:
                return
            task = judged(task, work, judgement).changed(status="waiting")
            save_task(transaction, task, "task.waiting", {"result": judgement.result}, _graded(work, judgement))

    def finish(self, judgement: Judgement, receipt: str, failure: Setback | None = None) -> None:
        with self.changing() as (transaction, task, work):
            if task.unread_replies:
                return
            task = judged(task, work, judgement)
            if task.kind == "task":
                task = _attempt_judged(task, judgement, receipt)
            task = task.changed(status="finished", verdict=judgement.verdict, receipt=receipt, failure=failure)
            save_task(transaction, task, "task.finished", _outcome(task, judgement, receipt), _graded(work, judgement))

    def setback(self, kind: FailureClass, cause: str) -> Setback:
        return Setback.of(kind, shorten(self.redactor.text(printable(cause)), 2_000))

    def fail(self, error: KeryxError) -> None:
        """End the attempt with this error, and retry the task or give it up."""
        kind, cause, resets = error.failure, str(error), error.resets
        with contextlib.suppress(Stopped), self.changing() as (transaction, task, work):
            runner = work.runner_in(self.config)
            if is_long(resets):
                cause = f"The model's usage limit is reached. It resets at {resets:%H:%M UTC on %Y-%m-%d}."
            elif task.has_running_attempt and (refused := task.attempts[-1].unreachable):
                cause = f"{shorten(cause, 1_200)}\n{refused[-1]}"
            is_unclear = may_have_had_effects(self.config, task, work) and kind in ("transient", "capability")
            # A limit stops an agent between its calls, and its conversation tells it what it has done.
            is_unclear &= not (resets and runner and runner.is_observed and work.session_id)
            setback = self.setback("ambiguous" if is_unclear else kind, cause)
            if task.has_running_attempt:
                if kind not in ("semantic", "capability"):  # those say more of the task than of its runner
                    note_failure(transaction, self.config, task, work, setback)
                task = task.with_attempt_cut_off("failed", setback.cause)
                task = save_task(
                    transaction, task, "attempt.failed", {"attempt": len(task.attempts), "class": setback.kind}
                )
                if setback.kind == "transient" and retry_later(
                    transaction, self.queue, self.config, task, work, resets
                ):
                    return
            give_up(transaction, task, setback)

    @contextlib.contextmanager
    def changing(self) -> Iterator[tuple[Transaction, Task, Work]]:
        with contextlib.nullcontext(self.transaction) if self.transaction else self.store.write() as transaction:
            yield transaction, *self._current(transaction)

    @contextlib.contextmanager
    def starting(self) -> Iterator[tuple[Transaction, Task, Work]]:
        """For a change that begins something. If the task may not, it is put on hold in place of that."""
        with self.changing() as (transaction, task, work):
            if (hold := obstacle(transaction, self.config, task, work)) is None:
                yield transaction, task, work
                return
            put_on_hold(transaction, self.queue, task, work, hold)
        raise Stopped

    def _current(self, reader: Reader) -> tuple[Task, Work]:
        task, work = get_task(reader, self.task_id), get_state(reader, self.task_id)
        if not task.is_under_way or work.round != self.round or self.hub not in (None, work.hub):
            raise Stopped
        return task, work


def keep_cancelled_work(transaction: Transaction, task_id: str, tree: str) -> None:
    """The files of an attempt that was cancelled, for `keryx diff` and `keryx apply --force`."""
    task, work = get_task(transaction, task_id), get_state(transaction, task_id)
    if task.attempts and task.attempts[-1].status == "cancelled" and tree != work.tree:
        task = task.with_last_attempt(result=tree)
        save_task(transaction, task, "attempt.salvaged", {"result": tree}, work.changed(tree=tree))


def judged(task: Task, work: Work, judgement: Judgement) -> Task:
    isolated = {judgement.isolation, *(attempt.isolation for attempt in task.attempts)} == {"bubblewrap"}
    isolated = isolated and work.unsandboxed_since is None
    return task.changed(
        result=judgement.result,
        proof=judgement.proof,
        findings=judgement.findings,
        evidence=judgement.evidence,
        checks=judgement.checks,
        reviews=judgement.reviews,
        artifacts=judgement.artifacts,
        files_changed=judgement.files_changed,
        isolation="bubblewrap" if isolated else "none",
    )


def _attempt_judged(task: Task, judgement: Judgement, receipt: str) -> Task:
    return task.with_last_attempt(verdict=judgement.verdict, receipt=receipt, false_claim=judgement.has_false_claim)


def _graded(work: Work, judgement: Judgement) -> Work:
    return work.changed(claims=judgement.claims, check_files=judgement.check_files)


def _outcome(task: Task, judgement: Judgement, receipt: str) -> EventData:
    return {"attempt": len(task.attempts), "verdict": judgement.verdict, "result": judgement.result, "receipt": receipt}
