"""Revoking tokens and principals, and voiding what was proposed or approved with them."""

from keryx.access._tokens import LOCAL_NAMES
from keryx.model.action import UNCLAIMED
from keryx.model.errors import NotFound
from keryx.model.event import EventData
from keryx.model.principal import Principal, Token
from keryx.store import Reader, Store, Transaction


def revoke_tokens(store: Store, name: str, project: str, by: str = LOCAL_NAMES["admin"]) -> int:
    """All of a principal's tokens, sessions and connectors. It ends with them, unless it has a password."""
    with store.write() as transaction:
        holder = transaction.principal(project, name)
        name = holder.name if holder else name  # a connector has no principal until it has used its code
        grants = transaction.end_grants(project, name, by, "token_revoked")
        if name in LOCAL_NAMES.values() or not (removed := transaction.remove_tokens(project, name) or grants):
            raise NotFound(f"`{name}` has no token in the project `{project}`")
        transaction.record("token.revoked", project, by, {"name": name, "tokens": removed})
        if holder and not transaction.password_of(holder):
            end_principal(transaction, holder, by)
        void_revoked(transaction, project, by)
        return removed


def revoke_token(store: Store, token_id: str, project: str | None, by: str = LOCAL_NAMES["admin"]) -> Token:
    """One token, by its id. A `project` of None searches them all."""
    with store.write() as transaction:
        token = next((each for each in listed_tokens(transaction, project) if each.id == token_id.lower()), None)
        if token is None:
            raise NotFound(f"there is no token with the id {token_id[:12]!r}; see `keryx token list`")
        end_token(transaction, token, by)
        holder = token.holder
        if not (transaction.tokens(holder.project, holder.name) or transaction.password_of(holder)):
            end_principal(transaction, holder, by)
        void_revoked(transaction, holder.project, by)
        return token


def listed_tokens(reader: Reader, project: str | None) -> list[Token]:
    """All but the hub's own."""
    return [each for each in reader.tokens(project) if each.holder.name not in LOCAL_NAMES.values()]


def end_token(transaction: Transaction, token: Token, by: str) -> None:
    """With the sessions that it started, and the connectors that those let in."""
    holder = token.holder
    transaction.remove_token_and_its_sessions(token)
    transaction.end_grants(holder.project, holder.name, by, "token_revoked", token.id)
    data: EventData = {"name": holder.name, "tokens": 1, "token_id": token.id}
    transaction.record("token.revoked", holder.project, by, data)


def end_principal(transaction: Transaction, principal: Principal, by: str, reason: str = "token_revoked") -> None:
    """Removes all that refers to it by name, so that the name is free and brings nothing with it."""
    project, name = principal.project, principal.name
    transaction.remove_password(principal)
    transaction.remove_tokens(project, name)
    transaction.end_grants(project, name, by, reason)
    transaction.remove_satellite(project, name)
    transaction.remove_principal(principal)
    transaction.record("principal.ended", project, by, {"name": name, "id": principal.id})


def void_revoked(transaction: Transaction, project: str | None, by: str) -> None:
    """Cancels the open proposals, and voids the yeses, whose principal, token or role is gone.

    It also runs outside the hub, so it makes no move that sets work going. The hub checks again before it acts.
    """
    sound: set[object] = set()  # thousands may wait, but they rest on few credentials
    for action in transaction.actions(project, UNCLAIMED):
        rests_on = (
            action.asker_id,
            action.token_ids,
            *((each.by_id, each.token_ids, each.void) for each in action.answers),
        )
        if rests_on in sound:
            continue
        if transaction.asker_of(action) is None:
            transaction.save_action(action.moved_to("cancelled", action.revoked_asker), by=by)
            continue
        after, task = transaction.without_revoked_yeses(action), action.task_id and transaction.task(action.task_id)
        if task and task.revoked_submitter not in action.reasons and transaction.submitter_of(task) is None:
            after = after.changed(reasons=(task.revoked_submitter, *action.reasons))
        if after != action:
            transaction.save_action(after, "action.revised", by)
        elif not task:
            sound.add(rests_on)
