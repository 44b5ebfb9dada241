"""The token that Hermes Satellite's clients already have."""

from keryx.access._revocation import end_principal, void_revoked
from keryx.access._tokens import digest
from keryx.model.bridge import BRIDGE_PRINCIPAL
from keryx.model.principal import DEFAULT_PROJECT, Principal
from keryx.store import Store
from keryx.store._principals import (
    add_token,
    get_principal,
    list_tokens,
    remove_bearer_tokens,
    remove_token,
    set_principal,
)


def renew_bridge_token(store: Store, token: str | None, hub: str | None) -> None:
    """Every hub calls this as it starts, so a token lasts no longer than the hub that was given it."""
    with store.write() as transaction:
        remove_bearer_tokens(transaction, DEFAULT_PROJECT, BRIDGE_PRINCIPAL, hub)
        known = get_principal(transaction, DEFAULT_PROJECT, BRIDGE_PRINCIPAL)
        if token:
            bridge = known or Principal(
                id=BRIDGE_PRINCIPAL, name=BRIDGE_PRINCIPAL, role="agent", project=DEFAULT_PROJECT
            )
            set_principal(transaction, bridge)
            remove_token(transaction, digest(token))  # another hub may have been given the same
            add_token(transaction, bridge, digest(token), hub=hub)
        elif known and not list_tokens(transaction, DEFAULT_PROJECT, BRIDGE_PRINCIPAL):
            end_principal(transaction, known, "hub")
            void_revoked(transaction, DEFAULT_PROJECT, "hub")
