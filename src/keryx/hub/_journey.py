"""The way of a task: attempt, snapshot, verify, and round again until it passes or the attempts are used up."""

import logging
import threading

from keryx.access import attempt_token
from keryx.hub._budgets import Meter
from keryx.hub._case import assignment_of, case_of, instructions_for, receipt_for, sees_outside_state
from keryx.hub._intake import fix_base
from keryx.hub._kit import Kit
from keryx.hub._ledger import Ledger, keep_cancelled_work
from keryx.hub._lent_session import borrow_session, give_back_turn
from keryx.hub._observer import AttemptObserver
from keryx.hub._questions import question_in
from keryx.hub._recovery import claim_workplace
from keryx.hub.fleet import Dispatch
from keryx.model.errors import DatabaseLost, KeryxError, Stopped
from keryx.model.task import Task
from keryx.model.verdict import Judgement
from keryx.model.work import NextTurn, Work
from keryx.runners import GateAccess, Workplace
from keryx.snapshots import shared_secrets
from keryx.store._bridge import requests_of_task
from keryx.store._tasks import get_task
from keryx.verify import Case, correction

logger = logging.getLogger(__name__)


class Journey:
    """Goes on from whatever the ledger holds, so it is safe to start again after a crash."""

    def __init__(self, kit: Kit, ledger: Ledger, stop: threading.Event, hub_url: str, *, has_room: bool) -> None:
        """Without room on this hub, it goes only as far as choosing a place."""
        self._kit, self._ledger, self._stop, self._hub_url = kit, ledger, stop, hub_url
        self._dispatch = Dispatch(kit, ledger, has_room)
        self._workplace: Workplace | None = None

    def run(self) -> None:
        try:
            while True:
                task, work = self._ledger.load()
                self._advance(task, work)
        except Stopped:
            pass  # the task has ended, waits for a person or a place, is away, or was cancelled
        except DatabaseLost:
            raise  # it says nothing of the task
        except KeryxError as error:
            self._fail(error)
        except OSError as error:
            self._fail(KeryxError(str(error)))
        except Exception as error:
            logger.exception("task %s", self._ledger.task_id)
            self._fail(KeryxError(f"internal error: {error!r}"))
        finally:
            if self._workplace:
                self._workplace.close(keep_state_in=self._kit.task_folder(self._ledger.task_id))
                self._kit.runners.keep_warm(assignment_of(work))

    def _advance(self, task: Task, work: Work) -> None:
        if work.next_turn:
            self._attempt(task, work)
        elif task.unread_replies:
            self._ledger.turn_to_replies()
        else:
            self._verify(work)

    def _attempt(self, task: Task, work: Work) -> None:
        kit, spec = self._kit, work.spec
        if spec.in_place and not task.attempts:  # the writer before it in the queue has changed the folder
            base, criteria = fix_base(kit, spec)
            work = work.changed(base=base, criteria=criteria, tree=base.tree)
        if not task.attempts and task.kind == "task" and sees_outside_state(kit, work):
            kit.verifier.record_base(case_of(kit, task, work, self._stop, self._ledger))
        kit.redactor.learn(shared_secrets(work.base))
        token, token_sha256 = attempt_token(task.id)
        task, work = self._dispatch.begin(work, token_sha256, is_at_work_here=self._workplace is not None)
        workplace = self._workplace or self._open_workplace(task, work)
        meter = Meter(kit.store, kit.config, task.id, self._stop)
        gate = GateAccess(self._hub_url, token, self._ledger.seconds_waited)
        turn = workplace.turn(instructions_for(kit, task, work), meter, AttemptObserver(self._ledger, meter.look), gate)
        try:
            with meter.watching():
                report = workplace.session.take_turn(turn)
        except (KeryxError, Stopped) as error:
            workplace.session.close()
            if self._is_cancelled():
                tree = workplace.copy.capture()
                with kit.store.write() as transaction:
                    keep_cancelled_work(transaction, task.id, tree)
            elif isinstance(error, KeryxError) or meter.hold:
                kit.share_conversation(task.id, workplace)
                self._ledger.keep_partial_work(workplace.copy.capture())
                if isinstance(error, Stopped) and meter.hold:
                    self._ledger.interrupt(meter.hold)
            raise
        kit.share_conversation(task.id, workplace)
        copy = workplace.copy
        self._ledger.end_attempt(report, copy.capture(), copy.left_out(), copy.held_back)

    def _is_cancelled(self) -> bool:
        with self._kit.store.read() as reader:
            return get_task(reader, self._ledger.task_id).status == "cancelled"

    def _open_workplace(self, task: Task, work: Work) -> Workplace:
        kit = self._kit
        resume = (work.session_id, kit.conversation_of(task.id)) if work.session_id else borrow_session(kit, task, work)
        self._workplace = workplace = kit.runners.open(assignment_of(work), work.tree, self._stop, resume)
        claim_workplace(workplace, task.id)
        self._ledger.note_session(workplace.session.id)
        return workplace

    def _verify(self, work: Work) -> None:
        task = self._ledger.begin_verifying(work)
        give_back_turn(self._kit, self._ledger, task, work)
        judgement = self._kit.verifier.judge(self._case(task, work))
        if question := self._question(task, work, judgement):
            return self._ledger.ask(question, judgement)
        receipt = receipt_for(self._kit, task, work, judgement)
        if work.attempts_left and task.kind == "task" and _worth_another_attempt(task, judgement):
            self._ledger.send_back(
                judgement, receipt, NextTurn(reason="correction", follow_up=correction(judgement.findings))
            )
        elif judgement.verdict != "refuted" and any(finding.kind == "review_pending" for finding in judgement.findings):
            self._ledger.await_review(judgement)
        else:
            self._conclude(task, work, judgement, receipt)
        return None

    def _question(self, task: Task, work: Work, judgement: Judgement) -> str | None:
        """What the agent asks, unless its work is verified, is a read-only answer, or comes with a false claim."""
        is_wanting = judgement.verdict == "refuted" or _worth_another_attempt(task, judgement)
        is_open = is_wanting or (judgement.verdict == "unproven" and not work.spec.read_only)
        if not is_open or judgement.has_false_claim or task.kind != "task" or work.errand:
            return None
        with self._kit.store.read() as reader:
            if requests_of_task(reader, task.id):  # such a client reads a question in the result, and replies
                return None
        return question_in(work.report, may_be_done=bool(judgement.files_changed) or not judgement.checks)

    def _case(self, task: Task, work: Work) -> Case:
        return case_of(self._kit, task, work, self._stop, self._ledger, self._workplace)

    def _conclude(self, task: Task, work: Work, judgement: Judgement, receipt: str) -> None:
        self._ledger.finish(judgement, receipt)

    def _fail(self, error: KeryxError) -> None:
        self._ledger.fail(error)


def _worth_another_attempt(task: Task, judgement: Judgement) -> bool:
    """An agent that stands by an unproven result has given its answer; a refuted one always goes back."""
    stands_by_it = judgement.verdict == "unproven" and [each.result for each in task.attempts[-2:-1]] == [
        judgement.result
    ]
    return not stands_by_it and any(each.correctable and each.effect != "notes" for each in judgement.findings)
