"""Carrying out an action at most once (claim, act, record the outcome), and each action's reminder and expiry."""

import contextlib
import logging
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from keryx.actions.actuators import Delivery, perform
from keryx.actions.queries import (
    action_moved_by,
    get_action,
    get_terms,
    record_action,
    save_action,
    save_terms,
    without_revoked_approvals,
)
from keryx.actions.records import ACTION_MOVES, UNCLAIMED, Action, Outcome
from keryx.actions.services import ActionServices, Judged
from keryx.core.errors import KeryxError
from keryx.core.events import Event
from keryx.core.files import remove_tree
from keryx.core.home import SCRATCH_PREFIX
from keryx.core.operations import Reloader
from keryx.core.records import now, printable, shorten
from keryx.db.store import Store
from keryx.db.transaction import Transaction
from keryx.db.workflows import Workflows, through_outages

logger = logging.getLogger(__name__)
_KEPT_OUTPUT = 16_000
_NEVER_AGAIN = "It is not tried again: find out whether it took effect, and record that with `keryx settle`."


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
                reasons = tuple(each for each in action.reasons if each != _NEVER_AGAIN)
                _end(transaction, action.changed(reasons=reasons), outcome)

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
    reasons = (*action.reasons, _NEVER_AGAIN) if outcome.status == "unknown" else ()
    return save_action(transaction, action.moved_to(outcome.status, *reasons).changed(result=outcome))
