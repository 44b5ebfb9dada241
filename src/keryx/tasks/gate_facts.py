"""Gathering what is known about a proposal's task and receipt, and putting the proposal to the gate."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath

from keryx.access.queries import untrusted_restore_date
from keryx.actions.gate import Gate
from keryx.actions.queries import actions_unknown_to, asker_of
from keryx.actions.records import ACTED, Action, Effect, PolicyQuestion, ReceiptFacts, Ruling, TaskFacts, denial
from keryx.actions.services import AskingAttempt, Judged
from keryx.core.principals import Principal, Reach
from keryx.core.redaction import Redactor
from keryx.db.journal import last_accepted_as, last_word_on
from keryx.db.transaction import Reader, Transaction
from keryx.runners.settings import AGENT_SYSTEM
from keryx.tasks.event_handlers import hold_task
from keryx.tasks.queries import find_task, get_state, get_task, has_task, revoked_contributors, submitter_of
from keryx.tasks.records import Task
from keryx.tasks.settings import TaskSettings
from keryx.verify.records import Receipt

_EARLIER_ACTIONS_NAMED = 3


@dataclass(frozen=True)
class TaskJudge:
    gate: Gate
    config: TaskSettings
    redactor: Redactor
    own_receipt: Callable[[str], Receipt | None]
    is_guest: Callable[[Reader, str, str], bool]
    """Whether a project's satellite is only a guest."""

    def proposal(self, reader: Reader, asker: Principal, effect: Effect, receipt_digest: str | None) -> Judged:
        question, notes, receipt = PolicyQuestion(principal=asker, effect=effect), [], None
        if asker.task_id:
            declaration = self.gate.declaration_of(effect)
            if declaration and declaration.config and (guest := self._guest_of(reader, asker.task_id)):
                cure = f"`keryx satellites authority {guest} member` allows that"
                return Judged(denial(f"Agents on the guest {guest} may not ask for the hub's actions; {cure}."))
            question = question.changed(task=_task_facts(reader, asker.task_id))
        if receipt_digest:
            receipt = self.own_receipt(receipt_digest)
            if receipt is None or receipt.task_id is None or receipt.project != asker.project:
                return Judged(denial(f"This hub signed no receipt {receipt_digest} for a task of this project."))
            facts, doubt = self._receipt_facts(reader, receipt, receipt.task_id)
            question = question.changed(receipt=facts)
            standing = (
                f"does not count as verified: {doubt}" if doubt else f"is verified by `{'`, `'.join(facts.checks)}`"
            )
            notes.append(f"The receipt, of task {receipt.task_id}, {standing}.")
            if facts.verified and not facts.proved:
                notes.append("It shows that nothing broke, and not that the work does anything.")
        if self.redactor.exact(effect.parameters) != effect.parameters:
            notes.append("Part of the parameters is masked as a credential, so you do not see all that would be used.")
        ruling = self.gate.rule_on(question)
        if ruling.decision != "deny" and (doubts := _doubts(reader, asker, effect, receipt)):
            ruling = self._left_to_a_person(question, ruling, doubts)
        if ruling.decision == "needs_approval" and asker.task_id and effect.target_system in ("hermes", AGENT_SYSTEM):
            notes.insert(0, _where(get_task(reader, asker.task_id)))
        return Judged(ruling.changed(reasons=(*ruling.reasons, *notes)), receipt)

    def again(self, reader: Reader, action: Action) -> Judged:
        """Rule on an action again.

        The policy, the config and a person's decision on the result may all have changed.
        """
        if (asker := asker_of(reader, action)) is None:
            return Judged(denial(action.revoked_asker))
        return self.proposal(reader, asker, action.action, action.receipt)

    def task_named(self, reader: Reader, prefix: str, reach: Reach) -> str:
        return find_task(reader, prefix, reach).id

    def last_attempt(self, reader: Reader, task_id: str) -> AskingAttempt:
        attempt = get_task(reader, task_id).last_attempt
        return AskingAttempt(attempt.started_at, attempt.reason, attempt.status == "running")

    def wait_for(self, transaction: Transaction, action: Action) -> None:
        hold_task(transaction, action)

    def _guest_of(self, reader: Reader, task_id: str) -> str | None:
        """Name the satellite that the task's own agent last ran on, if that is a guest."""
        task = get_task(reader, task_id)
        name = task.last_attempt.satellite if task.has_own_agent and task.attempts else None
        return name if name and self.is_guest(reader, task.project, name) else None

    def _left_to_a_person(self, question: PolicyQuestion, ruling: Ruling, doubts: list[str]) -> Ruling:
        """Turn a permit into a request for approval, unless the call can harm only a sandboxed copy."""
        declaration = self.gate.declaration_of(question.effect)
        assert declaration is not None
        if ruling.decision == "allow" and declaration.performed_by == "asker" and question.stays_in_a_copy:
            return ruling
        approvers = ruling.approvers or declaration.approvers
        return ruling.changed(decision="needs_approval", approvers=approvers, reasons=(*doubts, *ruling.reasons))

    def _receipt_facts(self, reader: Reader, receipt: Receipt, task_id: str) -> tuple[ReceiptFacts, str | None]:
        """Return what a policy may know of a receipt, and why it does not count as verified if it does not."""
        judgement, workspace = receipt.judgement, receipt.base.workspace or ""
        last_word = last_word_on(reader, receipt.project or "", judgement.result)
        facts = ReceiptFacts(workspace=workspace, accepted=last_word == "task.accepted")
        wanted = {name: each.digest for name, each in self.config.checks_for(workspace).items()}
        attempts = get_task(reader, task_id).attempts[: receipt.attempt]
        if judgement.verdict != "verified":
            return facts, f"its verdict is `{judgement.verdict}`"
        if last_word == "task.rejected":
            return facts, "a person rejected that result"
        if receipt.agent_isolation == "remote":
            return facts, "a peer did the work, outside Keryx's sandbox"
        if {judgement.isolation, receipt.agent_isolation, *(attempt.isolation for attempt in attempts)} != {
            "bubblewrap"
        }:
            return facts, "the agent or the checks ran without a sandbox"
        if not wanted:
            return facts, "the hub's config names no checks for that workspace, and a task's own are not trusted"
        if not receipt.criteria.named and any(check.origin == "hub" for check in judgement.checks):
            return facts, "the task brought commands or settings of its own, which could weaken the hub's checks"
        if receipt.criteria.named != wanted:
            return facts, "the hub's checks for that workspace have changed since"
        proved = judgement.proof is not None and judgement.proof.shown
        return facts.changed(verified=True, proved=proved, checks=tuple(wanted)), None


def _doubts(reader: Reader, asker: Principal, effect: Effect, receipt: Receipt | None) -> list[str]:
    """List the reasons why a permit of the policy is not enough now."""
    doubts, revoked = [], set[str]()
    if taken_at := untrusted_restore_date(reader):
        doubts.append(
            f"This home was restored from a backup of {taken_at}, and this may have been done since. "
            "Every action asks a person until its owner runs `keryx trust-restore`."
        )
    if asker.task_id:
        task = get_task(reader, asker.task_id)
        doubts += [task.revoked_submitter] * (submitter_of(reader, task) is None)
        doubts += [
            f"Before a restore set it back, this task already asked for {effect.name}: action {each.id}, {each.status}."
            for each in actions_unknown_to(reader, task.id)
            if each.status in ACTED and each.action.name == effect.name
        ][:_EARLIER_ACTIONS_NAMED]
        doubts += acted_after_the_backup(reader, task.mission_id) if task.mission_id else []
        revoked.update(revoked_contributors(reader, task, ["submit", "decide"]))
    if receipt:
        for task_id in {receipt.task_id, last_accepted_as(reader, asker.project, receipt.judgement.result)}:
            if task_id and has_task(reader, task_id):
                revoked.update(revoked_contributors(reader, get_task(reader, task_id), ["decide"]))
    return doubts + [
        f"`{name}` steered, reviewed or accepted the work behind this, and has been revoked since."
        for name in sorted(revoked)
    ]


def acted_after_the_backup(reader: Reader, mission_id: str) -> list[str]:
    """Describe what a mission did that its restored steps know nothing of, such as a compensation."""
    acted = [each for each in actions_unknown_to(reader, mission_id) if each.status in ACTED]
    return [
        f"Before a restore set it back, this mission ran {each.action.name}: action {each.id}, {each.status}."
        for each in acted[:_EARLIER_ACTIONS_NAMED]
    ]


def _where(task: Task) -> str:
    """Say where a call of the task's agent would run, for the person who decides on it."""
    attempt = task.last_attempt if task.attempts else None
    name = PurePath(task.workspace).name if task.workspace else None
    files = (
        f"your real folder `{name}`" if task.in_place else f"a copy of `{name}`" if name else "an empty scratch folder"
    )
    if attempt and attempt.isolation == "bubblewrap":
        return f"It runs in {files}, sandboxed." + " What it sends over the network is real." * (not task.in_place)
    machine = attempt.satellite if attempt and attempt.satellite else "the hub's machine"
    return f"It runs in {files}, with no sandbox: it can change anything that the user can on {machine}."


def _task_facts(reader: Reader, task_id: str) -> TaskFacts:
    task = get_task(reader, task_id)
    sandboxed = not task.in_place and all(attempt.isolation == "bubblewrap" for attempt in task.attempts)
    sandboxed = (
        sandboxed and get_state(reader, task_id).unsandboxed_since is None
    )  # which a step takes from its mission
    return TaskFacts(
        id=task.id,
        runner=task.runner,
        workspace=task.workspace or "",
        submitted_by=task.submitted_by,
        sandboxed=sandboxed,
    )
