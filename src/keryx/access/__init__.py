"""Credentials, and where a principal may work."""

from keryx.access._accounts import Accounts
from keryx.access._bridge import renew_bridge_token
from keryx.access._connectors import Connectors, connector_of
from keryx.access._passphrase import check_passphrase, set_passphrase
from keryx.access._people import People
from keryx.access._restoring import narrow_credentials, repeat_revocations, trust_restore
from keryx.access._revocation import listed_tokens, revoke_token, revoke_tokens, void_revoked
from keryx.access._sessions import LINK_SECONDS, end_owners_sessions, link_code
from keryx.access._tokens import (
    LOCAL_NAMES,
    attempt_token,
    authenticate,
    create_token,
    id_of_token,
    local_principal,
    renew_local_token,
    set_level,
)
from keryx.access._workspaces import allowed_workspace, with_limits

__all__ = [
    "LINK_SECONDS",
    "LOCAL_NAMES",
    "Accounts",
    "Connectors",
    "People",
    "allowed_workspace",
    "attempt_token",
    "authenticate",
    "check_passphrase",
    "connector_of",
    "create_token",
    "end_owners_sessions",
    "id_of_token",
    "link_code",
    "listed_tokens",
    "local_principal",
    "narrow_credentials",
    "renew_bridge_token",
    "renew_local_token",
    "repeat_revocations",
    "revoke_token",
    "revoke_tokens",
    "set_level",
    "set_passphrase",
    "trust_restore",
    "void_revoked",
    "with_limits",
]
