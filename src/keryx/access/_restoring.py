"""Credentials after a restore. A restore gives nobody more than both the backup and the replaced home give them."""

from keryx.access._revocation import end_principal, end_token, listed_tokens
from keryx.access._tokens import LOCAL_NAMES
from keryx.model.bridge import BRIDGE_PRINCIPAL
from keryx.model.operator import reaches
from keryx.model.principal import DEFAULT_PROJECT, GRANTS, Principal
from keryx.model.satellite import AUTHORITY
from keryx.store import Reader, Store, Transaction
from keryx.store._fleet import list_satellites, save_satellite
from keryx.store._journal import events_after
from keryx.store._oauth import grant_holders
from keryx.store._principals import list_principals, list_tokens, set_principal, unrevoked_principal
from keryx.store._restores import distrusted_holders, keep_grants_also_in, trust_credentials, untrusted_restore_date
from keryx.store._users import list_users, password_of, save_password

_BY = "hub"
_OF_THE_HUB = {*LOCAL_NAMES.values(), BRIDGE_PRINCIPAL}


def repeat_revocations(restored: Transaction, replaced: Reader) -> None:
    """Those that the journal of any other home records. They go by ids, so they cannot hit a namesake."""
    entries = events_after(replaced, 0, None, kinds=["principal.ended", "token.revoked"])
    ids = {entry.data.get("id") or entry.data.get("token_id") for entry in entries}
    for token in listed_tokens(restored, None):
        if token.id in ids:
            end_token(restored, token, _BY)
    _end_those_without_a_credential(restored, {each.id for each in list_principals(restored)} & ids)


def narrow_credentials(restored: Transaction, newer: Reader) -> list[str]:
    """To what a later state of the same home still allows. Returns who must be given a new credential."""
    now, held = {each.id: each for each in list_principals(newer)}, {each.id for each in list_tokens(newer, None)}
    for token in listed_tokens(restored, None):
        if token.id not in held:
            end_token(restored, token, _BY)
    keep_grants_also_in(restored, newer)
    _end_those_without_a_credential(restored, {each.id for each in list_principals(restored)} - now.keys())
    for then in list_principals(restored):
        if then.name not in _OF_THE_HUB:
            _narrow(restored, newer, then, now[then.id])
    tokens, principals = (
        {each.id for each in list_tokens(restored, None)},
        {each.id for each in list_principals(restored)},
    )
    later = [each.holder for each in list_tokens(newer, None) if each.id not in tokens and not each.has_expired]
    later += [each for each in (*list_users(newer, None), *grant_holders(newer)) if each.id not in principals]
    return sorted({f"{each.project}/{each.name}" for each in later if each.name not in _OF_THE_HUB})


def _end_those_without_a_credential(restored: Transaction, ended: set[str]) -> None:
    """And those in `ended`, whatever they hold."""
    holders = {each.holder.id for each in list_tokens(restored, None)}
    holders |= {each.id for each in (*list_users(restored, None), *grant_holders(restored))}
    for each in list_principals(restored):
        if each.name not in _OF_THE_HUB and each.id not in holders - ended and unrevoked_principal(restored, each.id):
            end_principal(restored, each, _BY)


def _narrow(restored: Transaction, newer: Reader, then: Principal, now: Principal) -> None:
    project, name = then.project, then.name
    role = now.role if GRANTS[now.role] < GRANTS[then.role] else then.role
    level = then.level if then.level and reaches(now.level, then.level) else then.level and now.level
    set_principal(restored, then.changed(role=role, level=level))
    if role != then.role:
        restored.record("user.role_changed", project, _BY, {"name": name, "role": role})
    if level != then.level:
        restored.record("token.level_set", project, _BY, {"name": name, "level": level})
    if (old := password_of(restored, then)) and (new := password_of(newer, now)) and new != old:
        save_password(restored, then, new)
        restored.record("user.password_changed", project, _BY, {"name": name})
    for seen, later in zip(
        list_satellites(restored, project, name), list_satellites(newer, project, name), strict=False
    ):
        authority = min(seen.satellite.authority, later.satellite.authority, key=list(AUTHORITY).index)
        save_satellite(restored, seen.satellite.changed(authority=authority), seen.seen_at)


def trust_restore(store: Store) -> list[str] | None:
    """Returns whose credentials work again, or None if no restore awaited this."""
    with store.write() as transaction:
        if (taken_at := untrusted_restore_date(transaction)) is None:
            return None
        holders = [f"{project}/{name}" for project, name in distrusted_holders(transaction)]
        trust_credentials(transaction)
        transaction.record("home.trusted", DEFAULT_PROJECT, LOCAL_NAMES["admin"], {"taken_at": taken_at})
        return holders
