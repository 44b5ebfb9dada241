"""The one token that a client holds."""

import contextlib
import re
from collections.abc import Iterator, Set

from keryx.access import authenticate, create_token, revoke_tokens
from keryx.client import Client
from keryx.model.errors import Conflict, Forbidden, InvalidInput, NotFound, Unauthenticated
from keryx.model.principal import Principal
from keryx.operations import WHOAMI
from keryx.store import Store
from keryx.store._principals import get_principal


def tokens_in(text: str) -> set[str]:
    return set(re.findall(r"kx_[\w-]{43}", text, re.ASCII))


def remote_token(project: str | None) -> tuple[str, Principal]:
    """$KERYX_TOKEN, if the hub at $KERYX_URL says that it is an agent's."""
    client = Client("agent")
    holder = client.call(WHOAMI)
    if holder.role != "agent" or holder.task_id:
        kind = "belongs to one task" if holder.task_id else f"has the role {holder.role}"
        raise Forbidden(
            f"KERYX_TOKEN {kind}, and the client's agent can read its own config; "
            "on the hub, make one with `keryx token create NAME --role agent`"
        )
    if project not in (None, holder.project):
        raise InvalidInput(f"KERYX_TOKEN is for the project `{holder.project}`, not `{project}`")
    return str(client.token), holder


def holder_of(store: Store, token: str) -> Principal | None:
    try:
        return authenticate(store, f"Bearer {token}")
    except Unauthenticated:
        return None


def live_token(store: Store, holder: Principal, candidates: Set[str]) -> str | None:
    return next((token for token in sorted(candidates) if _is_like(holder_of(store, token), holder)), None)


def _is_like(known: Principal | None, wanted: Principal) -> bool:
    return (
        known is not None
        and known.goes_by(wanted.name)
        and (known.project, known.role, known.local) == (wanted.project, wanted.role, wanted.local)
    )


@contextlib.contextmanager
def new_token(store: Store, holder: Principal) -> Iterator[tuple[str, bool]]:
    """A token, and whether it ends an earlier one. It is taken back if it cannot be saved."""
    with store.read() as reader:
        if (known := get_principal(reader, holder.project, holder.name)) and not _is_like(known, holder):
            raise Conflict(f"the name `{holder.name}` is taken by another kind of token; choose one with --name")
    replaces = revoke(store, holder)
    token = create_token(store, holder.name, "agent", holder.project, local=holder.local)
    try:
        yield token, replaces
    except BaseException:
        revoke(store, holder)
        raise


def revoke(store: Store, holder: Principal) -> bool:
    try:
        return bool(revoke_tokens(store, holder.name, holder.project))
    except NotFound:
        return False
