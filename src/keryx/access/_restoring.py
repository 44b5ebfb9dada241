"""Credentials after a restore. A restore gives nobody more than both the backup and the replaced home give them."""

from keryx.access._revocation import end_principal, end_token, listed_tokens
from keryx.access._tokens import LOCAL_NAMES
from keryx.model.bridge import BRIDGE_PRINCIPAL
from keryx.model.operator import reaches
from keryx.model.principal import DEFAULT_PROJECT, GRANTS, Principal
from keryx.model.satellite import AUTHORITY
from keryx.store import Reader, Store, Transaction

_BY = "hub"
_OF_THE_HUB = {*LOCAL_NAMES.values(), BRIDGE_PRINCIPAL}


def repeat_revocations(restored: Transaction, replaced: Reader) -> None:
    """Those that the journal of any other home records. They go by ids, so they cannot hit a namesake."""
    entries = replaced.events_after(0, None, kinds=["principal.ended", "token.revoked"])
    ids = {entry.data.get("id") or entry.data.get("token_id") for entry in entries}
    for token in listed_tokens(restored, None):
        if token.id in ids:
            end_token(restored, token, _BY)
    _end_those_without_a_credential(restored, {each.id for each in restored.principals()} & ids)


def narrow_credentials(restored: Transaction, newer: Reader) -> list[str]:
    """To what a later state of the same home still allows. Returns who must be given a new credential."""
    now, held = {each.id: each for each in newer.principals()}, {each.id for each in newer.tokens(None)}
    for token in listed_tokens(restored, None):
        if token.id not in held:
            end_token(restored, token, _BY)
    restored.keep_grants_also_in(newer)
    _end_those_without_a_credential(restored, {each.id for each in restored.principals()} - now.keys())
    for then in restored.principals():
        if then.name not in _OF_THE_HUB:
            _narrow(restored, newer, then, now[then.id])
    tokens, principals = {each.id for each in restored.tokens(None)}, {each.id for each in restored.principals()}
    later = [each.holder for each in newer.tokens(None) if each.id not in tokens and not each.has_expired]
    later += [each for each in (*newer.users(None), *newer.grant_holders()) if each.id not in principals]
    return sorted({f"{each.project}/{each.name}" for each in later if each.name not in _OF_THE_HUB})


def _end_those_without_a_credential(restored: Transaction, ended: set[str]) -> None:
    """And those in `ended`, whatever they hold."""
    holders = {each.holder.id for each in restored.tokens(None)}
    holders |= {each.id for each in (*restored.users(None), *restored.grant_holders())}
    for each in restored.principals():
        if each.name not in _OF_THE_HUB and each.id not in holders - ended and restored.unrevoked(each.id):
            end_principal(restored, each, _BY)


def _narrow(restored: Transaction, newer: Reader, then: Principal, now: Principal) -> None:
    project, name = then.project, then.name
    role = now.role if GRANTS[now.role] < GRANTS[then.role] else then.role
    level = then.level if then.level and reaches(now.level, then.level) else then.level and now.level
    restored.set_principal(then.changed(role=role, level=level))
    if role != then.role:
        restored.record("user.role_changed", project, _BY, {"name": name, "role": role})
    if level != then.level:
        restored.record("token.level_set", project, _BY, {"name": name, "level": level})
    if (old := restored.password_of(then)) and (new := newer.password_of(now)) and new != old:
        restored.save_password(then, new)
        restored.record("user.password_changed", project, _BY, {"name": name})
    for seen, later in zip(restored.satellites(project, name), newer.satellites(project, name), strict=False):
        authority = min(seen.satellite.authority, later.satellite.authority, key=list(AUTHORITY).index)
        restored.save_satellite(seen.satellite.changed(authority=authority), seen.seen_at)


def trust_restore(store: Store) -> list[str] | None:
    """Returns whose credentials work again, or None if no restore awaited this."""
    with store.write() as transaction:
        if (taken_at := transaction.untrusted_restore()) is None:
            return None
        holders = [f"{project}/{name}" for project, name in transaction.distrusted_holders()]
        transaction.trust()
        transaction.record("home.trusted", DEFAULT_PROJECT, LOCAL_NAMES["admin"], {"taken_at": taken_at})
        return holders
