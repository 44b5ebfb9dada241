"""The token with which a running attempt's agent asks for actions."""

import contextlib
import re
import secrets

from keryx.access.tokens import digest
from keryx.core.errors import NotFound
from keryx.core.principals import Principal
from keryx.db.transaction import Reader
from keryx.tasks.queries import find_task, get_state
from keryx.tasks.services import Placer

_OF_AN_ATTEMPT = re.compile(r"kx_(?:task-([0-9a-f]{12})|lease-([0-9]{1,18}))-[\w-]{43}")


def attempt_token(task_id: str) -> tuple[str, str]:
    """Make a token for a task's agent, and return it with the hash to keep."""
    token = f"kx_task-{task_id}-{secrets.token_urlsafe(32)}"
    return token, digest(token)


def agent_of_attempt(placer: Placer, reader: Reader, token: str) -> Principal | None:
    """Return the task's agent that holds this token.

    It is valid only while its attempt runs, so nothing has to revoke it.
    """
    with contextlib.suppress(NotFound):
        if found := _OF_AN_ATTEMPT.fullmatch(token):
            task = find_task(reader, found[1] or placer.task_of_lease(reader, int(found[2])) or "", None)
            if task.has_running_attempt and get_state(reader, task.id).token_sha256 == digest(token):
                return Principal.of_task(task.id, task.project)
    return None
