"""Moving an action on: a person's answer, the claim, acting at most once, the outcome, and its reminder and expiry.

The hub claims and acts in a workflow. An asker that acts itself claims and reports through operations.
"""

import contextlib
import logging
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Literal

from keryx.actions.actuators import Delivery, perform
from keryx.actions.declarations import Checker
from keryx.actions.operations import (
    ACTION_CANCEL,
    ACTION_CLAIM,
    ACTION_DECIDE,
    ACTION_DISMISS,
    ACTION_REPORT,
    ACTION_SETTLE,
    ActionClaim,
    ActionDecide,
    ActionOutcome,
    ActionRef,
)
from keryx.actions.queries import (
    action_moved_by,
    awaits_dismissal,
    dismiss_action,
    find_action,
    get_action,
    get_terms,
    record_action,
    save_action,
    save_terms,
    without_revoked_approvals,
)
from keryx.actions.records import ACTION_MOVES, NEVER_AGAIN, OPEN, UNCLAIMED, Action, Answer, Choice, Outcome, Terms
from keryx.actions.services import ActionServices, Judged
from keryx.core.errors import Conflict, Forbidden, InvalidInput, KeryxError
from keryx.core.events import Event
from keryx.core.files import remove_tree
from keryx.core.home import SCRATCH_PREFIX
from keryx.core.operations import Reloader, handles
from keryx.core.principals import GRANTS, Caller, Principal
from keryx.core.records import Parameters, now, printable, shorten
from keryx.core.redaction import MASK
from keryx.db.store import Store
from keryx.db.transaction import Transaction
from keryx.db.workflows import Workflows, through_outages

_TIME_TO_CLAIM = timedelta(seconds=60)
_TIME_TO_REPORT = timedelta(minutes=5)
logger = logging.getLogger(__name__)
_KEPT_OUTPUT = 16_000


@dataclass(frozen=True)
class Decisions:
    store: Store
    reloader: Reloader[ActionServices]

    @handles(ACTION_DECIDE)
    def decide(self, caller: Caller, request: ActionDecide) -> Action:
        person, is_yes = caller.principal, request.decision in ("accept", "edit")
        if (request.parameters is not None or request.unset) and request.decision != "edit":
            raise InvalidInput(f"`{'unset' if request.unset else 'parameters'}` goes with the decision `edit`")
        if request.decision == "respond" and not request.note.strip():
            raise InvalidInput("`respond` needs the response, as `note`")
        # A no is taken even while the config is broken.
        services = self.reloader.reload() if is_yes else self.reloader.current
        action_id = self._find_fresh(person, request)
        services.gate.prepare()
        with self.store.write() as transaction:
            action = without_revoked_approvals(transaction, get_action(transaction, action_id))
            terms = get_terms(transaction, action_id)
            check_answer(action, terms, person, request.decision, request.digest)
            if request.decision == "edit":
                action = edited(action, terms, request.parameters or {}, request.unset)
            if is_yes:
                ruling = services.judge.again(transaction, action).ruling
                if ruling.broken or (ruling.decision == "deny" and request.decision == "edit"):
                    refusal = Conflict if ruling.broken else InvalidInput
                    raise refusal(f"{' '.join(ruling.reasons)} The action waits as it was.")
                if ruling.decision == "deny":
                    return save_action(transaction, action.moved_to("denied", *ruling.reasons), by=person.name)
                # What asked for two people goes on asking for two, whatever one of them edits.
                needed = max(ruling.approvers, action.approvals_needed)
                action = action.changed(approvals_needed=needed, reasons=ruling.reasons)
            answer = Answer(
                by=person.name,
                by_id=person.id,
                token_ids=person.token_ids,
                decision=request.decision,
                at=now(),
                note=request.note,
                digest=action.digest,
            )
            action = answered(action, answer)
            if action.status == "approved" and action.expires_at:
                action = action.changed(expires_at=max(action.expires_at, now() + _TIME_TO_CLAIM))
            if request.decision == "edit":
                record_action(transaction, action, "action.edited", person.name)
            return save_action(
                transaction, action, "action.seconded" if action.status == "waiting" else None, person.name
            )

    @handles(ACTION_CANCEL)
    def cancel(self, caller: Caller, request: ActionRef) -> Action:
        who = caller.principal
        with self.store.write() as transaction:
            action = find_action(transaction, request.action_id, who)
            if not _is_asker(who, action) and "decide" not in GRANTS[who.role]:
                raise Forbidden("only its asker or an approver may cancel an action")
            if action.status == "cancelled":
                return action
            if action.status not in UNCLAIMED:
                raise Conflict(f"action {action.id} is {action.status}, and can no longer be cancelled")
            return save_action(transaction, action.moved_to("cancelled", f"Cancelled by {who.name}."), by=who.name)

    @handles(ACTION_CLAIM)
    def claim(self, caller: Caller, request: ActionClaim) -> Action:
        services, action_id = self.reloader.reload(), self._find_fresh(caller.principal, request)
        services.gate.prepare()
        with self.store.write() as transaction:
            action = _own(caller.principal, get_action(transaction, action_id))
            if action.status != "approved":
                raise Conflict(f"action {action.id} is {action.status}, so there is no approval to claim")
            if request.will_report:
                action = action.changed(expires_at=now() + _TIME_TO_REPORT)
            action, _ = claim(services, transaction, action, "running" if request.will_report else "released")
        if action.status == "denied":
            raise Conflict(f"action {action.id} is denied: {' '.join(action.reasons)}")
        return action

    @handles(ACTION_REPORT)
    def report(self, caller: Caller, request: ActionOutcome) -> Action:
        with self.store.write() as transaction:
            action = _own(caller.principal, find_action(transaction, request.action_id, caller.principal))
            if action.status != "running":
                raise Conflict(f"action {action.id} is {action.status}, and takes no report")
            result = Outcome(status=request.outcome, output=request.note)
            return save_action(transaction, action.moved_to(result.status).changed(result=result))

    @handles(ACTION_SETTLE)
    def settle(self, caller: Caller, request: ActionOutcome) -> Action:
        name = caller.principal.name
        with self.store.write() as transaction:
            action = find_action(transaction, request.action_id, caller.principal)
            if action.status != "unknown" or action.result is None:
                raise Conflict(f"action {action.id} is {action.status}; only an unknown outcome can be settled")
            output = "\n".join(filter(None, [action.result.output, request.note]))
            result = action.result.changed(status=request.outcome, output=output, settled_by=name)
            action = action.moved_to(result.status).changed(result=result, reasons=action.lasting_reasons)
            return save_action(transaction, action, by=name)

    @handles(ACTION_DISMISS)
    def dismiss(self, caller: Caller, request: ActionRef) -> Action:
        with self.store.write() as transaction:
            action = find_action(transaction, request.action_id, caller.principal)
            if action.status in OPEN:
                raise Conflict(f"action {action.id} is {action.status}; only one that has ended can be dismissed")
            if awaits_dismissal(transaction, action.id):
                dismiss_action(transaction, action, caller.principal.name)
            return action

    def _find_fresh(self, who: Principal, request: ActionRef) -> str:
        """Return the action's id, after expiring it if that is due.

        The expiry commits even if the call is then refused.
        """
        with self.store.write() as transaction:
            return expire_if_due(transaction, find_action(transaction, request.action_id, who)).id


def _is_asker(who: Principal, action: Action) -> bool:
    return who.id == action.asker_id


def _own(who: Principal, action: Action) -> Action:
    if action.performed_by != "asker" or not _is_asker(who, action):
        raise Forbidden(f"action {action.id} is not one for `{who.name}` to carry out")
    return action


def check_answer(action: Action, terms: Terms, person: Principal, choice: Choice, seen: str | None) -> None:
    """Raise unless this person may give this answer. `seen` is the digest of the arguments that they were shown."""
    if action.is_from(person):
        raise Forbidden(f"`{person.name}` asked for this action, so someone else must decide on it")
    if action.status != "waiting":
        raise Conflict(f"action {action.id} is {action.status}, and waits for no decision")
    if choice not in terms.choices:
        raise InvalidInput(f"this action takes only {' or '.join(terms.choices)}")
    if choice in ("accept", "edit"):
        if seen not in (None, action.digest):
            raise Conflict(f"action {action.id} has other arguments now; look at it again")
        if seen is None and action.proposed is not None:
            raise Conflict(f"action {action.id} was edited; look at it again, and send its `digest` with your approval")
    if choice == "accept" and any(map(person.goes_by, action.approvers)):
        raise Conflict(
            f"`{person.name}` has approved already; a second person must, with an approver's token of their own"
        )


def edited(action: Action, terms: Terms, changes: Parameters, unset: Collection[str] = ()) -> Action:
    """Return the action with a person's changes to its parameters. The gate must then rule on it again."""
    before = action.action.parameters
    changes = {
        name: value for name, value in changes.items() if name not in before or repr(before[name]) != repr(value)
    }
    if both := changes.keys() & set(unset):
        raise InvalidInput(f"`{min(both)[:100]}` is both given a value and unset")
    removed = before.keys() & set(unset)
    if not changes and not removed:
        raise InvalidInput("an edit needs `parameters` with a new value; to approve it as it is, accept")
    if fixed := (changes.keys() | removed) - set(action.editable):
        allowed = ", ".join(action.editable) or "none"
        raise InvalidInput(f"`{min(fixed)[:100]}` may not be edited; these may: {allowed}")
    if masked := [name for name, value in changes.items() if MASK in repr(value)]:
        raise InvalidInput(f"`{masked[0][:100]}` would be run with {MASK} in place of a secret; give its whole value")
    if removed and terms.editable:  # no declared schema says what its asker can do without
        raise InvalidInput(f"`{min(removed)[:100]}` may be changed, but not removed")
    if wrong := Checker({"properties": terms.editable}).mismatch(changes):
        raise InvalidInput(wrong)
    kept = {name: value for name, value in before.items() if name not in removed}
    effect = action.action.changed(parameters=kept | changes)
    proposed = before if action.proposed is None else action.proposed
    return action.changed(action=effect, digest=effect.digest(action.receipt), proposed=proposed)


def answered(action: Action, answer: Answer) -> Action:
    action = action.changed(answers=(*action.answers, answer))
    note = f": {answer.note}" if answer.note else "."
    if answer.decision == "reject":
        return action.moved_to("rejected", f"Rejected by {answer.by}{note}")
    if answer.decision == "respond":
        return action.moved_to("rejected", f"Not approved. {answer.by} responded{note}")
    if len(action.approvers) < action.approvals_needed:
        return action
    return action.moved_to("approved", f"Approved by {' and '.join(sorted(action.approvers))}{note}")


@dataclass(frozen=True)
class Acting:
    """The workflow steps of actions. Each may run twice, so a second run must find nothing to do."""

    store: Store
    reloader: Reloader[ActionServices]
    workflows: Workflows

    def act(self, action_id: str) -> None:
        try:
            services, problem = self.reloader.reload(), None
        except KeryxError as error:
            services, problem = self.reloader.current, str(error)
        services.gate.prepare()
        with self.store.write() as transaction:
            action = expire_if_due(transaction, get_action(transaction, action_id))
            if action.status == "running":
                lost = Outcome(status="unknown", output="The hub stopped while this was running.")
                _end(transaction, action, _failed_if_read_only(services, action, lost))
            if action.status != "approved":
                return
            if problem:
                save_action(transaction, action.moved_to("denied", problem))
                return
            action, judged = claim(services, transaction, action, "running")
        if action.status == "running":
            through_outages(partial(self._record, action.id, _perform_action(services, action, judged)))

    def _record(self, action_id: str, outcome: Outcome) -> None:
        """Store the outcome. Another hub may have taken this one for dead meanwhile, and called it unknown."""
        with self.store.write() as transaction:
            action = get_action(transaction, action_id)
            if outcome.status in ACTION_MOVES.get(action.status, ()):
                _end(transaction, action.changed(reasons=action.lasting_reasons), outcome)

    def keep_time(self, action_id: str) -> None:
        with self.store.write() as transaction:
            action = expire_if_due(transaction, get_action(transaction, action_id))
            terms = get_terms(transaction, action_id)
            if action.status == "waiting" and terms.remind_at and terms.remind_at <= now():
                save_terms(transaction, action.id, terms.changed(remind_at=None))
                record_action(transaction, action, "action.reminder")
            set_timer(self.workflows, transaction, action)


def follow_action_event(workflows: Workflows, transaction: Transaction, event: Event) -> None:
    """Queue the actuator of an action that has been approved, or the timer of one that is on the clock."""
    if (action := action_moved_by(transaction, event)) is None:
        return
    if action.status == "approved" and action.performed_by == "hub":
        workflows.enqueue(transaction, "act", action.id)
    elif action.status != "approved" or not action.answers:  # else the timer that it had while waiting runs on
        set_timer(workflows, transaction, action)


def claim(
    services: ActionServices, transaction: Transaction, action: Action, status: Literal["running", "released"]
) -> tuple[Action, Judged]:
    """Rule on an approved action once more, and then claim it or deny it."""
    judged, action = services.judge.again(transaction, action), without_revoked_approvals(transaction, action)
    if judged.ruling.decision == "deny":
        action = action.moved_to("denied", *judged.ruling.reasons)
    elif max(judged.ruling.approvers, action.approvals_needed) > len(action.approvers):
        action = action.moved_to(
            "denied", "It no longer has enough approvals: the policy changed, or a token was revoked. Ask again."
        )
    else:
        action = action.moved_to(status)
    return save_action(transaction, action), judged


def expire_if_due(transaction: Transaction, action: Action) -> Action:
    if not _is_on_the_clock(action) or action.expires_at is None or now() < action.expires_at:
        return action
    if action.status == "running":
        return _end(transaction, action, Outcome(status="unknown", output="Its asker claimed it, and never reported."))
    reason = "Nobody decided in time." if action.status == "waiting" else "The approval was not used in time."
    return save_action(transaction, action.moved_to("expired", reason))


def set_timer(workflows: Workflows, transaction: Transaction, action: Action) -> None:
    if _is_on_the_clock(action) and action.expires_at:
        reminder = get_terms(transaction, action.id).remind_at if action.status == "waiting" else None
        workflows.enqueue(
            transaction, "keep_time", action.id, ((reminder or action.expires_at) - now()).total_seconds()
        )


def _is_on_the_clock(action: Action) -> bool:
    return action.status in UNCLAIMED or (action.status == "running" and action.performed_by == "asker")


def _perform_action(services: ActionServices, action: Action, judged: Judged) -> Outcome:
    declaration = services.gate.declaration_of(action.action)
    assert declaration is not None
    scratch = None
    try:
        if built_in := services.actuators.get(action.action.target_system):
            outcome = built_in(action)
        else:
            assert declaration.config is not None
            scratch = Path(tempfile.mkdtemp(dir=services.home.folder("scratch"), prefix=SCRATCH_PREFIX))
            base = judged.receipt.judgement.base if judged.receipt else None
            outcome = perform(Delivery(action, declaration.config, base, scratch, services))
    except Exception as error:
        logger.error("action %s: %s", action.id, services.redactor.text(repr(error)))
        outcome = Outcome(status="unknown", output=f"internal error: {error!r}")
    finally:
        with contextlib.suppress(OSError):  # it may have left a folder of root's, and the outcome must be recorded
            if scratch:
                remove_tree(scratch)
    output = shorten(services.redactor.text(printable(outcome.output)), _KEPT_OUTPUT)
    return _failed_if_read_only(services, action, outcome.changed(output=output))


def _failed_if_read_only(services: ActionServices, action: Action, outcome: Outcome) -> Outcome:
    """Report an unknown outcome as failed if the call was read-only, since it changed nothing."""
    declaration = services.gate.declaration_of(action.action)
    is_moot = outcome.status == "unknown" and declaration is not None and declaration.is_read_only
    return outcome.changed(status="failed") if is_moot else outcome


def _end(transaction: Transaction, action: Action, outcome: Outcome) -> Action:
    reasons = (*action.reasons, NEVER_AGAIN) if outcome.status == "unknown" else ()
    return save_action(transaction, action.moved_to(outcome.status, *reasons).changed(result=outcome))
