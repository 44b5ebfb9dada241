"""The errors that end an attempt. Each gets its class where it is raised, and never from an agent's own output."""

import re
from datetime import datetime

from keryx.model.errors import FailureClass, KeryxError
from keryx.model.record import now
from keryx.runners._usage_limits import reset_time

_TRY_AGAIN = 75
# Those of sysexits.h, and the shell's for a program that cannot be run.
_OF_EXIT_STATUS: dict[int | None, FailureClass] = {
    _TRY_AGAIN: "transient",
    77: "authority",
    **dict.fromkeys((69, 71, 72, 73, 74, 78, 126, 127), "environment"),
}
_STATUS = re.compile(r"(?i)(?:HTTP|status|code)\W{0,3}([45]\d\d)\b")
_NO_CREDIT = re.compile(r"(?i)insufficient.quota|out of credit")
_NO_LOGIN = re.compile(r"(?i)invalid.api.key|unauthori[sz]ed")
_PASSING = re.compile(
    r"(?i)(rate|usage).limit|too many requests|overloaded|connection (error|reset|refused)"
    r"|temporar(il)?y (unavailable|failure)|request timed out"
)


class AttemptFailed(KeryxError):
    """The attempt could not be carried through. There is no report, and nothing to verify."""

    def __init__(self, message: str, failure: FailureClass = "environment", resets: datetime | None = None) -> None:
        super().__init__(message)
        self.failure, self.resets = failure, resets


def model_failed(cause: str, status: int | None = None) -> AttemptFailed:
    """Make the error for a failed call to the model. Some agents give the provider's status only in `cause`."""
    message = f"the model failed: {f'HTTP {status}: ' if status else ''}{cause[:1_000]}"
    if resets := reset_time(message, now()):
        return AttemptFailed(message, "transient", resets)
    status = status or (int(found[1]) if (found := _STATUS.search(cause)) else 0)
    if status in (401, 402, 403) or _NO_CREDIT.search(cause) or (not status and _NO_LOGIN.search(cause)):
        return AttemptFailed(message, "authority")
    is_passing = status in (408, 429) or status >= 500 or _PASSING.search(cause)
    return AttemptFailed(message, "transient" if is_passing else "capability")


def agent_exited(status: int | None, output: str) -> AttemptFailed:
    """Make the error for a command that ended with `status`. One that asks to be tried again may also say when."""
    resets = reset_time(output, now()) if status == _TRY_AGAIN else None
    return AttemptFailed(f"the agent exited with {status}: {output}", _OF_EXIT_STATUS.get(status, "semantic"), resets)
