"""The errors that end an attempt. Each gets its class where it is raised, and never from an agent's own output."""

import contextlib
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil import parser

from keryx.core.errors import FailureClass, KeryxError
from keryx.core.records import now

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
_LIMIT = re.compile(r"limit|quota|\b429\b", re.IGNORECASE)
_SECONDS = re.compile(r"(?:resets?_in_seconds|retry.?after|retry.?delay)\W{1,6}(\d{1,7})\b", re.IGNORECASE)
_EPOCH = re.compile(r"(?:resets?_?at\W{1,6}|limit reached\|)(\d{10})\b", re.IGNORECASE)
_PART = re.compile(r"(\d{1,7}(?:\.\d+)?) ?(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)(?![a-z])")
_DURATION = re.compile(rf"(?:again|retry|resets?) (?:in|after) ((?:{_PART.pattern}(?:,? ?(?:and )?))+)")
_UNITS = {"d": "days", "h": "hours", "m": "minutes", "s": "seconds"}
_TIMESTAMP = re.compile(
    r"(?:again|resets?)[ _]?at\W{1,6}(\d{4}-\d\d-\d\d[T ][\d:.]+(?:Z|[+-]\d\d:?\d\d))", re.IGNORECASE
)
_MOMENT = re.compile(
    r"(?:again at|resets?(?: at| on)?|regain access on) "
    r"(?P<when>(?P<day>[\w ,-]{0,24}?)\d{1,2}(?::\d\d(?::\d\d)?(?: ?[ap]m)?| ?[ap]m))"
    r"(?: ?\(?(?P<zone>UTC|\w+/[\w/+-]+))?",
    re.IGNORECASE,
)


class AttemptFailed(KeryxError):
    """The attempt could not be completed, so there is no report and nothing to verify."""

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


def reset_time(error: str, moment: datetime) -> datetime | None:
    """Return the future time at which `error` says that a limit resets, if any. A time with no zone is local."""
    if not _LIMIT.search(error):
        return None
    with contextlib.suppress(ValueError, OverflowError, ZoneInfoNotFoundError):
        if (reset := _stated_reset(error, moment)) and reset > moment:
            return reset.astimezone(UTC)
    return None


def _stated_reset(error: str, moment: datetime) -> datetime | None:
    if found := _SECONDS.search(error):
        return moment + timedelta(seconds=int(found[1]))
    if found := _EPOCH.search(error):
        return datetime.fromtimestamp(int(found[1]), UTC)
    if found := _DURATION.search(error.lower()):
        return moment + timedelta(**{_UNITS[unit[0]]: float(amount) for amount, unit in _PART.findall(found[1])})
    if found := _TIMESTAMP.search(error):
        return datetime.fromisoformat(found[1])
    if found := _MOMENT.search(error):
        local = moment.astimezone(ZoneInfo(found["zone"]) if found["zone"] else None)
        reset = parser.parse(found["when"], default=local.replace(minute=0, second=0, microsecond=0))
        reset += timedelta(minutes=1)  # the seconds are cut off
        if reset > moment - timedelta(minutes=5):
            return reset
        return reset.replace(year=reset.year + 1) if found["day"] else reset + timedelta(days=1)
    return None
