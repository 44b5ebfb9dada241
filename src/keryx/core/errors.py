"""Errors that a caller can act on. Each interface turns `code` into its own kind of status."""

import json
from datetime import datetime
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from http.client import HTTPResponse

FailureClass = Literal[
    "transient", "waiting", "semantic", "authority", "capability", "environment", "ambiguous", "cancelled"
]  # fmt: skip


class KeryxError(Exception):
    """A failure with a one-line message that names the cause."""

    code = "internal"
    http_status = 500
    failure: FailureClass = "environment"
    """Its class, if it ends a task."""
    resets: datetime | None = None
    """When the usage limit that caused it resets."""


class InvalidInput(KeryxError):
    """The request, or a file that it names, cannot be used as it is."""

    code = "invalid"
    http_status = 422
    failure = "capability"


class Unauthenticated(KeryxError):
    """No credential, or one that is unknown or revoked."""

    code = "unauthenticated"
    http_status = 401


class Forbidden(KeryxError):
    """The principal may not do this."""

    code = "forbidden"
    http_status = 403
    failure = "authority"


class NotFound(KeryxError):
    """No such thing in the caller's project."""

    code = "not_found"
    http_status = 404


class Conflict(KeryxError):
    """The request is sound, but the present state does not allow it."""

    code = "conflict"
    http_status = 409


class TooLarge(KeryxError):
    """The request is past a stated limit of size."""

    code = "too_large"
    http_status = 413
    failure = "capability"


class Misdirected(KeryxError):
    """The request is addressed to a host name that is not the hub's."""

    code = "misdirected"
    http_status = 421


class TooMany(KeryxError):
    """The caller is past a stated limit of number or rate."""

    code = "too_many"
    http_status = 429


class Unavailable(KeryxError):
    """A program or service that the work needs is missing or does not answer."""

    code = "unavailable"
    http_status = 503


class DiskFull(Unavailable):
    """There is no room for a file."""


class DatabaseLost(Unavailable):
    """PostgreSQL's connection broke, or SQLite's disk is full. A commit under way may or may not have happened."""


class Stopped(Exception):
    """The work was told to stop: its task was cancelled, or the hub is shutting down."""


class HubLost(Unavailable):
    """The connection broke. The request may or may not have been carried out."""


def error_from(response: "HTTPResponse") -> KeryxError:
    try:
        problem = json.loads(response.read())["error"]
        code, message = problem["code"], problem["message"]
    except (ValueError, LookupError, TypeError):
        return HubLost(f"the hub answered {response.status} {response.reason}")
    kinds = {kind.code: kind for kind in KeryxError.__subclasses__() if "code" in vars(kind)}
    return kinds.get(code, KeryxError)(message)
