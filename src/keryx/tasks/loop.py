"""The core loop: attempt, snapshot, verify, and again until the result passes or the attempts are used up."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from keryx.core.errors import DatabaseLost, KeryxError, Stopped
from keryx.db.transaction import Reader
from keryx.runners.pool import AgentInstance
from keryx.runners.protocol import GateAccess
from keryx.snapshots.lent_copies import shared_secrets
from keryx.tasks.agent_tokens import attempt_token
from keryx.tasks.base_trial import BackgroundTrial
from keryx.tasks.budgets import BudgetWatcher
from keryx.tasks.crash_recovery import record_owning_task, release_copy
from keryx.tasks.exams import exam_or_wait
from keryx.tasks.intake import capture_base_and_criteria
from keryx.tasks.observer import AttemptObserver
from keryx.tasks.queries import get_task
from keryx.tasks.questions import question_in
from keryx.tasks.records import Task
from keryx.tasks.runner_input import assignment_of, conversation_of, instructions_for, share_conversation, task_folder
from keryx.tasks.services import TaskServices
from keryx.tasks.state import NextTurn, TaskState
from keryx.tasks.verification import receipt_for, sees_outside_state, verify_request_of
from keryx.tasks.writer import TaskWriter, keep_cancelled_work
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.claims.typed_list import without_list
from keryx.verify.correction import correction
from keryx.verify.findings import Finding
from keryx.verify.records import Judgement
from keryx.verify.request import VerifyRequest

logger = logging.getLogger(__name__)


class TaskLoop:
    """Runs one round of a task. It goes on from whatever is stored, so it is safe to start again after a crash."""

    verifying_costs_money = False
    """True if a reviewer is paid for the verdict, so that a budget can hold it."""

    def __init__(
        self, services: TaskServices, writer: TaskWriter, stop: threading.Event, hub_url: str, *, has_room: bool
    ) -> None:
        """`has_room` says that the round counts under this hub's cap. Without it, the loop only chooses a machine."""
        self._services, self._writer, self._stop = services, writer, stop
        self._hub_url, self._has_room = hub_url, has_room
        self._agent: AgentInstance | None = None
        self._trial: BackgroundTrial | None = None

    @classmethod
    def handles(cls, reader: Reader, task: Task, state: TaskState) -> bool:
        return True

    def run(self, leftovers: list[Path]) -> None:
        """Run the round. `leftovers` gets the folder to remove once the task's next round is free to begin."""
        try:
            while True:
                task, state = self._writer.load()
                self._advance(task, state)
        except Stopped:
            pass  # the round is over: the task has ended, is on hold, or was sent to a satellite
        except DatabaseLost:
            raise  # it says nothing of the task
        except KeryxError as error:
            self._fail(error)
        except OSError as error:
            self._fail(KeryxError(str(error)))
        except Exception as error:
            logger.exception("task %s", self._writer.task_id)
            self._fail(KeryxError(f"internal error: {error!r}"))
        finally:
            if self._trial:
                self._trial.cancel()
            if self._agent:
                leftovers.append(release_copy(self._agent.end(task_folder(self._services.home, self._writer.task_id))))
                self._services.runners.keep_warm(assignment_of(state))

    def _advance(self, task: Task, state: TaskState) -> None:
        if state.next_turn:
            self._attempt(task, state)
        elif task.unread_replies:
            self._writer.turn_to_replies()
        else:
            self._verify(state)

    def _attempt(self, task: Task, state: TaskState) -> None:
        services, spec = self._services, state.spec
        if spec.in_place and not task.attempts:  # the writer before it in the queue has changed the folder
            base, criteria = capture_base_and_criteria(services, spec, state.toolchain)
            criteria = criteria.changed(examiner=state.criteria.examiner)
            state = state.changed(base=base, criteria=criteria, tree=base.tree)
        trial = self._request_for_the_base(task, state)
        # An agent that shares ports or other state with the checks could make the base fail, which would be proof.
        is_apart = trial and not trial.outside_state and _is_isolated(services, state)
        blockers: Sequence[Finding] = ()
        if trial and trial.outside_state:
            blockers = services.verifier.try_base(trial).blockers
        services.redactor.learn(shared_secrets(state.base))
        token, token_sha256 = attempt_token(task.id)
        task, state = services.placer.begin(
            self._writer, state, token_sha256, has_room=self._has_room, stays_here=self._agent is not None
        )
        if trial and not trial.outside_state:
            self._trial = BackgroundTrial(services.verifier, trial)
            if not is_apart:
                self._trial.wait()
            blockers = self._trial.blockers
        if blockers:
            return self._stop_early(blockers, state.tree)
        return self._take_turn(task, state, token)

    def _request_for_the_base(self, task: Task, state: TaskState) -> VerifyRequest | None:
        """Return the request with which to try the checks on the base, before a first attempt that has any to run."""
        criteria, is_outside = state.criteria, sees_outside_state(self._services, state)
        runs_commands = any(isinstance(check, ProcessCheck) for check in criteria.all) and not criteria.asks_a_question
        if task.attempts or not task.has_own_agent or not (runs_commands or is_outside):
            return None
        return verify_request_of(self._services, task, state, self._stop, self._writer.add_cost)

    def _stop_early(self, blockers: Sequence[Finding], tree: str) -> None:
        """End the task as `unproven`, because its checks cannot run here."""
        task, state = self._writer.cut_short("the checks cannot run on the base", tree)
        message = (
            "The agent was stopped early. Mend the above and run the task again. "
            f"If that is the agent's job, go on with `keryx retry {task.id}`."
        )
        findings = [*blockers, Finding(kind="stopped_early", message=message, effect="notes")]
        judgement = self._services.verifier.without_checks(self._request(task, state), findings)
        self._conclude(task, state, judgement, receipt_for(self._services, task, state, judgement))

    def _take_turn(self, task: Task, state: TaskState, token: str) -> None:
        services, trial = self._services, self._trial if len(task.attempts) == 1 else None
        agent = self._agent or self._open_agent(task, state)
        watcher = BudgetWatcher(services.store, services.config, task.id, trial.agents_stop if trial else self._stop)
        gate = GateAccess(self._hub_url, token, self._writer.seconds_waited)
        turn = agent.turn(
            instructions_for(services, task, state), watcher, AttemptObserver(self._writer, watcher.look), gate
        )
        try:
            with watcher.watching():
                report = agent.session.take_turn(turn)
        except (KeryxError, Stopped) as error:
            agent.session.close()
            if self._is_cancelled():
                tree = agent.copy.capture()
                with services.store.write() as transaction:
                    keep_cancelled_work(transaction, task.id, tree)
            elif trial and trial.blockers and not self._stop.is_set():
                return self._stop_early(trial.blockers, agent.copy.capture())
            elif isinstance(error, KeryxError) or watcher.hold:
                share_conversation(services.store, services.home, task.id, agent)
                self._writer.keep_partial_work(agent.copy.capture())
                if isinstance(error, Stopped) and watcher.hold:
                    self._writer.interrupt(watcher.hold)
            raise
        share_conversation(services.store, services.home, task.id, agent)
        copy = agent.copy
        self._writer.end_attempt(report, copy.capture(), copy.left_out(), copy.held_back)
        return None

    def _is_cancelled(self) -> bool:
        with self._services.store.read() as reader:
            return get_task(reader, self._writer.task_id).status == "cancelled"

    def _conversation(self, task: Task, state: TaskState) -> tuple[str, Path] | None:
        """Return the id and the folder of the conversation that the agent continues."""
        store, home = self._services.store, self._services.home
        return (state.session_id, conversation_of(store, home, task.id)) if state.session_id else None

    def _open_agent(self, task: Task, state: TaskState) -> AgentInstance:
        services, resume = self._services, self._conversation(task, state)
        self._agent = agent = services.runners.open(assignment_of(state), state.tree, self._stop, resume)
        record_owning_task(agent, task.id)
        self._writer.note_session(agent.session.id)
        return agent

    def _begin_verifying(self, state: TaskState) -> Task:
        return self._writer.begin_verifying(state, spends=self.verifying_costs_money)

    def _verify(self, state: TaskState) -> None:
        task = self._begin_verifying(state := self._with_exam(state))
        if self._trial:
            self._trial.wait()  # the verdict uses its run
        judgement = self._services.verifier.judge(self._request(task, state))
        if question := self._question(task, state, judgement):
            return self._writer.ask(question, judgement)
        receipt = receipt_for(self._services, task, state, judgement)
        if self._may_send_back(task, state) and _worth_another_attempt(task, judgement):
            self._writer.send_back(
                judgement, receipt, NextTurn(reason="correction", follow_up=correction(judgement.findings))
            )
        elif judgement.verdict != "refuted" and any(finding.kind == "review_pending" for finding in judgement.findings):
            self._writer.await_review(judgement)
        else:
            self._conclude(task, state, judgement, receipt)
        return None

    def _with_exam(self, state: TaskState) -> TaskState:
        """Add the examiner's exam to the criteria, or end the round to wait for it."""
        if state.criteria.examiner is None or state.criteria.exam:
            return state
        if self._trial:
            self._trial.wait()  # so that its run is kept for the next round
        with self._writer.changing() as (transaction, task, _):
            exam = exam_or_wait(transaction, task, state)
        if exam is None:
            raise Stopped
        return state.changed(criteria=state.criteria.changed(exam=exam))

    def _may_send_back(self, task: Task, state: TaskState) -> bool:
        return state.attempts_left > 0 and task.has_own_agent

    def _question(self, task: Task, state: TaskState, judgement: Judgement) -> str | None:
        """Return the agent's question, unless its work is verified, is a read-only answer, or has a false claim."""
        needs_rework = judgement.verdict == "refuted" or _worth_another_attempt(task, judgement)
        may_ask = needs_rework or (judgement.verdict == "unproven" and not state.spec.read_only)
        if not may_ask or judgement.has_false_claim or not task.has_own_agent:
            return None
        was_given_no_check = all(each.origin == "found" for each in judgement.checks)
        may_be_done = bool(judgement.files_changed) or was_given_no_check
        readings = (state.report, without_list(state.report))  # it may stand before the list of claims, or in it
        return next(filter(None, (question_in(each, may_be_done=may_be_done) for each in readings)), None)

    def _request(self, task: Task, state: TaskState) -> VerifyRequest:
        request = verify_request_of(self._services, task, state, self._stop, self._writer.add_cost, self._agent)
        return replace(request, report_progress=self._writer.note_progress)

    def _conclude(self, task: Task, state: TaskState, judgement: Judgement, receipt: str) -> None:
        self._writer.finish(judgement, receipt)

    def _fail(self, error: KeryxError) -> None:
        self._writer.fail(error)


def _is_isolated(services: TaskServices, state: TaskState) -> bool:
    return state.spec.runner in services.config.runners and services.runners.is_isolated(state.spec.runner)


def _worth_another_attempt(task: Task, judgement: Judgement) -> bool:
    """Whether the findings should go back to the agent. They do not if it resubmits the same unproven result."""
    stands_by_it = judgement.verdict == "unproven" and [each.result for each in task.attempts[-2:-1]] == [
        judgement.result
    ]
    return not stands_by_it and any(each.correctable and each.effect != "notes" for each in judgement.findings)
