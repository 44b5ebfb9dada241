"""Revoking tokens and principals, and voiding what was proposed or approved with them."""

from keryx.access.oauth import end_grants
from keryx.access.queries import (
    get_principal,
    list_tokens,
    password_of,
    remove_password,
    remove_principal,
    remove_satellite,
    remove_token_and_its_sessions,
    remove_tokens,
)
from keryx.access.tokens import LOCAL_NAMES
from keryx.actions.queries import asker_of, list_actions, save_action, without_revoked_approvals
from keryx.actions.records import UNCLAIMED
from keryx.core.errors import NotFound
from keryx.core.events import EventData
from keryx.core.principals import Principal, Token
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.tasks.queries import get_task, submitter_of


def revoke_tokens(store: Store, name: str, project: str, by: str = LOCAL_NAMES["admin"]) -> int:
    """Revoke all of a principal's tokens, sessions and connectors. The principal ends too, unless it has a password."""
    with store.write() as transaction:
        holder = get_principal(transaction, project, name)
        name = holder.name if holder else name  # a connector has no principal until it has used its code
        grants = end_grants(transaction, project, name, by, "token_revoked")
        if name in LOCAL_NAMES.values() or not (removed := remove_tokens(transaction, project, name) or grants):
            raise NotFound(f"`{name}` has no token in the project `{project}`")
        transaction.record("token.revoked", project, by, {"name": name, "tokens": removed})
        if holder and not password_of(transaction, holder):
            end_principal(transaction, holder, by)
        void_revoked(transaction, project, by)
        return removed


def revoke_token(store: Store, token_id: str, project: str | None, by: str = LOCAL_NAMES["admin"]) -> Token:
    """Revoke one token by its id. A `project` of None searches them all."""
    with store.write() as transaction:
        token = next((each for each in listed_tokens(transaction, project) if each.id == token_id.lower()), None)
        if token is None:
            raise NotFound(f"there is no token with the id {token_id[:12]!r}; see `keryx token list`")
        end_token(transaction, token, by)
        holder = token.holder
        if not (list_tokens(transaction, holder.project, holder.name) or password_of(transaction, holder)):
            end_principal(transaction, holder, by)
        void_revoked(transaction, holder.project, by)
        return token


def listed_tokens(reader: Reader, project: str | None) -> list[Token]:
    """List all tokens but the hub's own."""
    return [each for each in list_tokens(reader, project) if each.holder.name not in LOCAL_NAMES.values()]


def end_token(transaction: Transaction, token: Token, by: str) -> None:
    """Remove a token, the sessions that it started, and the connectors that those let in."""
    holder = token.holder
    remove_token_and_its_sessions(transaction, token)
    end_grants(transaction, holder.project, holder.name, by, "token_revoked", token.id)
    data: EventData = {"name": holder.name, "tokens": 1, "token_id": token.id}
    transaction.record("token.revoked", holder.project, by, data)


def end_principal(transaction: Transaction, principal: Principal, by: str, reason: str = "token_revoked") -> None:
    """Remove a principal and all that refers to it by name, so that the name is free and brings nothing with it."""
    project, name = principal.project, principal.name
    remove_password(transaction, principal)
    remove_tokens(transaction, project, name)
    end_grants(transaction, project, name, by, reason)
    remove_satellite(transaction, project, name)
    remove_principal(transaction, principal)
    transaction.record("principal.ended", project, by, {"name": name, "id": principal.id})


def void_revoked(transaction: Transaction, project: str | None, by: str) -> None:
    """Cancel the open proposals, and void the approvals, whose principal, token or role is gone.

    It also runs outside the hub, so it makes no move that sets work going. The hub checks again before it acts.
    """
    sound: set[object] = set()  # thousands may wait, but they rest on few credentials
    for action in list_actions(transaction, project, UNCLAIMED):
        rests_on = (
            action.asker_id,
            action.token_ids,
            *((each.by_id, each.token_ids, each.void) for each in action.answers),
        )
        if rests_on in sound:
            continue
        if asker_of(transaction, action) is None:
            save_action(transaction, action.moved_to("cancelled", action.revoked_asker), by=by)
            continue
        after, task = (
            without_revoked_approvals(transaction, action),
            action.task_id and get_task(transaction, action.task_id),
        )
        if task and task.revoked_submitter not in action.reasons and submitter_of(transaction, task) is None:
            after = after.changed(reasons=(task.revoked_submitter, *action.reasons))
        if after != action:
            save_action(transaction, after, "action.revised", by)
        elif not task:
            sound.add(rests_on)
