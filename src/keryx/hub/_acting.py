"""Acting at most once: commit a claim, act, record the outcome. And the clock that runs on each action."""

import contextlib
import logging
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from keryx.gate import Delivery, Judged, perform
from keryx.hub._engine import through_outages
from keryx.hub._kit import SCRATCH_PREFIX, Kit, Kits
from keryx.hub._queue import Queue
from keryx.model.action import ACTION_MOVES, UNCLAIMED, Action, Outcome
from keryx.model.errors import KeryxError
from keryx.model.files import remove_tree
from keryx.model.record import now, printable, shorten
from keryx.store import Store, Transaction
from keryx.store._actions import (
    get_action,
    get_terms,
    record_action,
    save_action,
    save_terms,
    without_revoked_approvals,
)

logger = logging.getLogger(__name__)
_KEPT_OUTPUT = 16_000
_NEVER_AGAIN = "It is not tried again: find out whether it took effect, and record that with `keryx settle`."


@dataclass(frozen=True)
class Acting:
    """Both methods are workflow steps, which run at least once: a second run must find nothing to do."""

    store: Store
    kits: Kits
    queue: Queue

    def act(self, action_id: str) -> None:
        try:
            kit, problem = self.kits.reload(), None
        except KeryxError as error:
            kit, problem = self.kits.current, str(error)
        kit.gate.prepare()
        with self.store.write() as transaction:
            action = expire_if_due(transaction, get_action(transaction, action_id))
            if action.status == "running":
                lost = Outcome(status="unknown", output="The hub stopped while this was running.")
                _end(transaction, action, _beyond_doubt(kit, action, lost))
            if action.status != "approved":
                return
            if problem:
                save_action(transaction, action.moved_to("denied", problem))
                return
            action, judged = claim(kit, transaction, action, "running")
        if action.status == "running":
            through_outages(partial(self._record, action.id, _carry_out(kit, action, judged)))

    def _record(self, action_id: str, outcome: Outcome) -> None:
        """Another hub may have taken this one for dead meanwhile, and called the outcome unknown."""
        with self.store.write() as transaction:
            action = get_action(transaction, action_id)
            if outcome.status in ACTION_MOVES.get(action.status, ()):
                _end(
                    transaction,
                    action.changed(reasons=tuple(each for each in action.reasons if each != _NEVER_AGAIN)),
                    outcome,
                )

    def keep_time(self, action_id: str) -> None:
        with self.store.write() as transaction:
            action, terms = (
                expire_if_due(transaction, get_action(transaction, action_id)),
                get_terms(transaction, action_id),
            )
            if action.status == "waiting" and terms.remind_at and terms.remind_at <= now():
                save_terms(transaction, action.id, terms.changed(remind_at=None))
                record_action(transaction, action, "action.reminder")
            set_timer(self.queue, transaction, action)


def claim(
    kit: Kit, transaction: Transaction, action: Action, status: Literal["running", "released"]
) -> tuple[Action, Judged]:
    """The policy has the last word, at the last moment."""
    judged, action = kit.judge.again(transaction, action), without_revoked_approvals(transaction, action)
    if judged.ruling.decision == "deny":
        action = action.moved_to("denied", *judged.ruling.reasons)
    elif max(judged.ruling.approvers, action.approvals_needed) > len(action.approvers):
        action = action.moved_to("denied", "It lacks a yes now: the policy changed, or a token was revoked. Ask again.")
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


def set_timer(queue: Queue, transaction: Transaction, action: Action) -> None:
    if _is_on_the_clock(action) and action.expires_at:
        reminder = get_terms(transaction, action.id).remind_at if action.status == "waiting" else None
        queue.later(transaction, "keep_time", action.id, ((reminder or action.expires_at) - now()).total_seconds())


def _is_on_the_clock(action: Action) -> bool:
    return action.status in UNCLAIMED or (action.status == "running" and action.performed_by == "asker")


def _carry_out(kit: Kit, action: Action, judged: Judged) -> Outcome:
    declaration = kit.gate.declaration_of(action.action)
    assert declaration is not None
    scratch = None
    try:
        if declaration.config is None:
            from keryx.hub.tools import make_change  # loaded only where those toolsets are used

            outcome = make_change(kit, action)
        else:
            scratch = Path(tempfile.mkdtemp(dir=kit.home.folder("scratch"), prefix=SCRATCH_PREFIX))
            base = judged.receipt.judgement.base if judged.receipt else None
            outcome = perform(Delivery(action, declaration.config, base, scratch, kit.sandbox, kit.snapshots))
    except Exception as error:
        logger.error("action %s: %s", action.id, kit.redactor.text(repr(error)))
        outcome = Outcome(status="unknown", output=f"internal error: {error!r}")
    finally:
        with contextlib.suppress(OSError):  # it may have left a folder of root's, and the outcome must be recorded
            if scratch:
                remove_tree(scratch)
    output = shorten(kit.redactor.text(printable(outcome.output)), _KEPT_OUTPUT)
    return _beyond_doubt(kit, action, outcome.changed(output=output))


def _beyond_doubt(kit: Kit, action: Action, outcome: Outcome) -> Outcome:
    """Nobody need find out whether a call that only reads took effect."""
    declaration = kit.gate.declaration_of(action.action)
    is_moot = outcome.status == "unknown" and declaration is not None and declaration.is_read_only
    return outcome.changed(status="failed") if is_moot else outcome


def _end(transaction: Transaction, action: Action, outcome: Outcome) -> Action:
    reasons = (*action.reasons, _NEVER_AGAIN) if outcome.status == "unknown" else ()
    return save_action(transaction, action.moved_to(outcome.status, *reasons).changed(result=outcome))
