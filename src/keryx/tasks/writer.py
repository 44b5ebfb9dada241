"""Every change that running work makes to its task. Each is one transaction with its event."""

import contextlib
import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from keryx.core.cost import Cost, total
from keryx.core.errors import FailureClass, KeryxError, Stopped
from keryx.core.events import EventData
from keryx.core.records import now, printable, shorten
from keryx.core.redaction import Redactor
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.tasks.budgets import charge, get_account
from keryx.tasks.holds import note_failure, note_success, obstacle
from keryx.tasks.listing import Tally, TallyKey, add_to_tally
from keryx.tasks.queries import get_state, get_task, save_task
from keryx.tasks.records import Attempt, Failure, Hold, Task
from keryx.tasks.retries import carried_on, is_long, may_have_had_effects, retry_later, with_reply
from keryx.tasks.settings import TaskSettings
from keryx.tasks.state import NextTurn, RunnerOffer, TaskState
from keryx.tasks.transitions import (
    await_review,
    begin_attempt,
    begin_verifying,
    cut_attempt_short,
    end_attempt,
    finish,
    give_up,
    put_on_hold,
)
from keryx.verify.conflicts import CONFLICT_KINDS
from keryx.verify.records import Judgement


@dataclass(frozen=True)
class TaskWriter:
    """Changes a task for one round. It raises Stopped once that round is over, so a cancel is never overwritten."""

    store: Store
    config: TaskSettings
    redactor: Redactor
    task_id: str
    round: int
    hub: str | None = None
    """Among several hubs, this one. The last to take a task up is the only one that may change it."""
    transaction: Transaction | None = None

    def within(self, transaction: Transaction) -> "TaskWriter":
        """Return a writer whose changes commit with that transaction."""
        return replace(self, transaction=transaction)

    def load(self) -> tuple[Task, TaskState]:
        with contextlib.nullcontext(self.transaction) if self.transaction else self.store.read() as reader:
            return self._current(reader)

    def seconds_waited(self) -> float:
        return self.load()[1].waited_by(time.time())

    def begin_attempt(
        self, state: TaskState, runner: RunnerOffer, token: str | None = None
    ) -> tuple[Task, TaskState] | None:
        """Begin an attempt, or put the task on hold and return None. `token` is the hash of its agent's token."""
        assert state.next_turn is not None
        placement, reason = state.placement, state.next_turn.reason
        with self.changing() as (transaction, task, stored):
            if hold := obstacle(transaction, self.config, task, state, spends=True, runner=runner):
                put_on_hold(transaction, task, stored, hold)
                return None
            if replies := task.unread_replies:
                task, state = task.changed(unread_replies=()), functools.reduce(with_reply, replies, state)
            attempt = Attempt(
                number=len(task.attempts) + 1,
                reason=reason,
                started_at=now(),
                satellite=placement.satellite if placement else None,
                session_id=state.session_id,
                isolation=runner.isolation,
            )
            state = state.changed(token_sha256=token, waited_seconds=0, waiting_since=None, unplaced_since=None)
            if runner.isolation == "none" and state.unsandboxed_since is None:
                state = state.changed(unsandboxed_since=time.time())
            task = begin_attempt(transaction, task, state, attempt)
            if placement:
                data: EventData = {"attempt": attempt.number, "place": placement.chosen, "why": placement.reason}
                transaction.record("attempt.placed", task.project, "hub", data, task.id)
            return task, state

    def note_session(self, session_id: str | None) -> None:
        if session_id is not None:
            with self.changing() as (transaction, task, state):
                task, state = (
                    task.with_last_attempt(task.last_attempt.changed(session_id=session_id)),
                    state.changed(session_id=session_id),
                )
                save_task(transaction, task, "attempt.session", {"session_id": session_id[:100]}, state)

    def add_cost(self, cost: Cost) -> None:
        with self.changing() as (transaction, task, _):
            charge_review(transaction, self.config, task, cost)

    def note_progress(self, text: str) -> None:
        with self.changing() as (transaction, task, _):
            if task.status == "verifying":
                save_task(transaction, task.changed(checking=printable(text)), "task.checking", {})

    def interrupt(self, hold: Hold) -> None:
        """End the running attempt because of a hold. It goes on when the hold is lifted."""
        with self.changing() as (transaction, task, state):
            task = task.with_attempt_cut_off("interrupted", hold.message)
            state = carried_on(transaction, task, state, "its budget")
            data: EventData = {"attempt": len(task.attempts), "reason": hold.reason}
            put_on_hold(transaction, save_task(transaction, task, "attempt.interrupted", data), state, hold)

    def cut_short(self, why: str, tree: str) -> tuple[Task, TaskState]:
        """End the running attempt and go on to a verdict. A later attempt begins a new conversation."""
        with self.changing() as (transaction, task, state):
            task = task.with_last_attempt(task.last_attempt.changed(result=tree))
            task = task.with_attempt_cut_off("interrupted", why)
            state = state.changed(tree=tree, next_turn=None, session_id=None)
            return cut_attempt_short(transaction, task, state), state

    def keep_partial_work(self, tree: str) -> None:
        """Store a failed attempt's files, so that a reply goes on from there."""
        with self.changing() as (transaction, task, state):
            save_task(
                transaction,
                task.with_last_attempt(task.last_attempt.changed(result=tree)),
                "attempt.salvaged",
                {"result": tree},
                state.changed(tree=tree),
            )

    def end_attempt(
        self, report: str, result: str, left_out: tuple[str, ...] = (), held_back: tuple[str, ...] = ()
    ) -> None:
        report = self.redactor.text(printable(report))
        with self.changing() as (transaction, task, state):
            task = task.with_last_attempt(task.last_attempt.changed(status="completed", ended_at=now(), result=result))
            review, state = (
                state.persons_review if result == state.tree else None,
                state.changed(retries=0, left_out=left_out, held_back=held_back, claims=(), against_the_report=()),
            )
            note_success(transaction, task)
            state = state.changed(
                tree=result, report=report, next_turn=None, attempts_left=state.attempts_left - 1, persons_review=review
            )
            end_attempt(transaction, task, state.with_message(task, report))

    def turn_to_replies(self) -> None:
        """Give the replies that the agent did not read a turn of their own, before any verdict."""
        with self.changing() as (transaction, task, state):
            state = state.changed(next_turn=NextTurn(reason="reply"), attempts_left=state.spec.max_attempts)
            task = task.without_judgement().changed(report=None)
            save_task(transaction, task, "reply.taken_up", {}, state.changed(persons_review=None))

    def ask(self, question: str, judgement: Judgement) -> None:
        """Wait for a person's answer. The result is unfinished work, so nothing is said against it."""
        with self.changing() as (transaction, task, state):
            if not task.unread_replies:
                hold = Hold(reason="question", message=f"The agent asks: {question}")
                task = task.without_judgement().changed(result=judgement.result, files_changed=judgement.files_changed)
                put_on_hold(transaction, task, state, hold)

    def begin_verifying(self, state: TaskState, *, spends: bool = False) -> Task:
        task, stored = self.load()
        if task.status == "verifying" and state == stored:
            return task
        with self.starting(spends=spends) as (transaction, task, stored):
            return begin_verifying(transaction, task, state.changed(messages=stored.messages))

    def send_back(self, judgement: Judgement, receipt: str, turn: NextTurn) -> None:
        with self.changing() as (transaction, task, state):
            task = _attempt_judged(judged(task, state, judgement), judgement, receipt)
            state = _graded(state, judgement).changed(next_turn=turn, persons_review=None)
            save_task(transaction, task, "attempt.sent_back", _outcome(task, judgement, receipt), state)

    def await_review(self, judgement: Judgement) -> None:
        with self.changing() as (transaction, task, state):
            if task.unread_replies:
                return
            graded = _graded(state, judgement).changed(is_rechecking=state.is_rechecking)
            await_review(transaction, judged(task, state, judgement), graded)

    def finish(self, judgement: Judgement, receipt: str, failure: Failure | None = None) -> None:
        with self.changing() as (transaction, task, state):
            if task.unread_replies:
                return
            task = judged(task, state, judgement)
            if task.has_own_agent:
                task = _attempt_judged(task, judgement, receipt)
            task = task.changed(verdict=judgement.verdict, receipt=receipt, failure=failure)
            finish(transaction, task, _graded(state, judgement), _outcome(task, judgement, receipt))

    def failure_of(self, kind: FailureClass, cause: str) -> Failure:
        return Failure.of(kind, shorten(self.redactor.text(printable(cause)), 2_000))

    def fail(self, error: KeryxError) -> None:
        """End the attempt with this error, and retry the task or give it up."""
        kind, cause, resets = error.failure, str(error), error.resets
        with contextlib.suppress(Stopped), self.changing() as (transaction, task, state):
            runner = state.runner_in(self.config)
            if is_long(resets):
                cause = f"The model's usage limit is reached. It resets at {resets:%H:%M UTC on %Y-%m-%d}."
            elif task.has_running_attempt and (refused := task.last_attempt.unreachable):
                cause = f"{shorten(cause, 1_200)}\n{refused[-1]}"
            is_unclear = may_have_had_effects(self.config, task, state) and kind in ("transient", "capability")
            # A limit stops an agent between its calls, and its conversation tells it what it has done.
            is_unclear &= not (resets and runner and runner.is_observed and state.session_id)
            failure = self.failure_of("ambiguous" if is_unclear else kind, cause)
            if task.has_running_attempt:
                if kind not in ("semantic", "capability"):  # those say more of the task than of its runner
                    note_failure(transaction, self.config, task, state, failure)
                task = task.with_attempt_cut_off("failed", failure.cause)
                task = save_task(
                    transaction, task, "attempt.failed", {"attempt": len(task.attempts), "class": failure.kind}
                )
                if failure.kind == "transient" and retry_later(transaction, self.config, task, state, resets):
                    return
            give_up(transaction, task, failure)

    @contextlib.contextmanager
    def changing(self) -> Iterator[tuple[Transaction, Task, TaskState]]:
        with contextlib.nullcontext(self.transaction) if self.transaction else self.store.write() as transaction:
            yield transaction, *self._current(transaction)

    @contextlib.contextmanager
    def starting(self, *, spends: bool = False) -> Iterator[tuple[Transaction, Task, TaskState]]:
        """Like `changing`, but if something holds the task, put it on hold and raise Stopped."""
        with self.changing() as (transaction, task, state):
            if (hold := obstacle(transaction, self.config, task, state, spends=spends)) is None:
                yield transaction, task, state
                return
            put_on_hold(transaction, task, state, hold)
        raise Stopped

    def _current(self, reader: Reader) -> tuple[Task, TaskState]:
        task, state = get_task(reader, self.task_id), get_state(reader, self.task_id)
        if not task.is_under_way or state.round != self.round or self.hub not in (None, state.hub):
            raise Stopped
        return task, state


def charge_review(transaction: Transaction, config: TaskSettings, task: Task, cost: Cost) -> None:
    """Charge a reviewer's spend, which counts towards the attempt that it reviews if there is one."""
    charge(transaction, config, task, cost)
    if task.has_own_agent:
        task = task.with_last_attempt(task.last_attempt.changed(cost=total([task.last_attempt.cost, cost])))
    else:
        task = task.changed(cost=get_account(transaction, task.project, task.id).cost or Cost())
        add_to_tally(transaction, task.project, TallyKey.at(now(), "(reviews)", None), Tally.of_cost(cost))
    data: EventData = {"attempt": len(task.attempts), "tokens": cost.tokens, "usd": cost.usd}
    save_task(transaction, task, "review.spent", data)


def keep_cancelled_work(transaction: Transaction, task_id: str, tree: str) -> None:
    """Store the files of a cancelled attempt, for `keryx diff` and `keryx apply --force`."""
    task, state = get_task(transaction, task_id), get_state(transaction, task_id)
    if task.attempts and task.last_attempt.status == "cancelled" and tree != state.tree:
        task = task.with_last_attempt(task.last_attempt.changed(result=tree))
        save_task(transaction, task, "attempt.salvaged", {"result": tree}, state.changed(tree=tree))


def judged(task: Task, state: TaskState, judgement: Judgement) -> Task:
    isolated = {judgement.isolation, *(attempt.isolation for attempt in task.attempts)} == {"bubblewrap"}
    isolated = isolated and state.unsandboxed_since is None
    return task.changed(
        result=judgement.result,
        proof=judgement.proof,
        findings=judgement.findings,
        to_approve=judgement.to_approve,
        evidence=judgement.evidence,
        checks=judgement.checks,
        requirements=judgement.requirements,
        unchecked_sentences=judgement.unchecked_sentences,
        reviews=judgement.reviews,
        artifacts=judgement.artifacts,
        files_changed=judgement.files_changed,
        isolation="bubblewrap" if isolated else "none",
    )


def _attempt_judged(task: Task, judgement: Judgement, receipt: str) -> Task:
    return task.with_last_attempt(
        task.last_attempt.changed(verdict=judgement.verdict, receipt=receipt, false_claim=judgement.has_false_claim)
    )


def _graded(state: TaskState, judgement: Judgement) -> TaskState:
    is_unresolved = any(each.kind in CONFLICT_KINDS for each in judgement.findings)
    state = state.changed(conflict=state.conflict if is_unresolved else None, is_rechecking=False)
    return state.changed(claims=judgement.claims, check_files=judgement.check_files)


def _outcome(task: Task, judgement: Judgement, receipt: str) -> EventData:
    return {"attempt": len(task.attempts), "verdict": judgement.verdict, "result": judgement.result, "receipt": receipt}
