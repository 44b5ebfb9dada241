"""Credentials, and where a principal may work."""

from keryx.access._tokens import authenticate, create_token, renew_local_token, revoke_tokens
from keryx.access._workspaces import allowed_workspace

__all__ = ["allowed_workspace", "authenticate", "create_token", "renew_local_token", "revoke_tokens"]
