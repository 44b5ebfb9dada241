"""Reading, from a model's error, when its usage limit resets. Each provider and agent words that in its own way."""

import contextlib
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil import parser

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


def reset_time(error: str, moment: datetime) -> datetime | None:
    """None unless `error` is about a limit and names a time to come. A time of day with no zone is local."""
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
