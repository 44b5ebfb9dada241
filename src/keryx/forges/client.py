"""Requests to a forge's API: bounded in time and size, and never redirected."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from keryx.core.display import visible
from keryx.core.errors import Forbidden, InvalidInput, KeryxError, NotFound, TooLarge, TooMany, Unavailable
from keryx.core.records import first_line
from keryx.core.redaction import MASK
from keryx.forges.logins import Login

MAX_ANSWER_BYTES = 16 << 20
SECONDS = 30
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": "keryx"}


class Rejected(InvalidInput):
    """The forge would not do what was asked, as it stands."""


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    data: Any
    """The JSON of its body, or None."""


def send(method: str, url: str, login: Login | None = None, body: Mapping[str, str] | None = None) -> Answer:
    import httpx2  # slow to load

    host = url.split("/")[2]
    headers = _HEADERS | ({"Authorization": login.header} if login else {})
    deadline, content = time.monotonic() + SECONDS, bytearray()
    try:
        with httpx2.stream(method, url, headers=headers, json=body, timeout=SECONDS, follow_redirects=False) as answer:
            for chunk in answer.iter_raw():
                content += chunk
                if len(content) > MAX_ANSWER_BYTES:
                    raise TooLarge(f"the answer of {host} is larger than the limit of {MAX_ANSWER_BYTES >> 20} MiB")
                if time.monotonic() > deadline:
                    raise httpx2.ReadTimeout(f"its answer went on for more than {SECONDS} s")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise Unavailable(f"{host} did not answer: {_line(str(error) or type(error).__name__, login)}") from None
    try:
        data = json.loads(content)
    except (ValueError, RecursionError):
        data = None
    return Answer(answer.status_code, answer.headers, data)


def error_of(answer: Answer, place: str, login: Login | None, how_to_log_in: str) -> KeryxError:
    """Explain an answer that is no success. `place` is the repository's address."""
    status, reason = answer.status, _line(_reason(answer.data), login)
    said = f"{place} answered {status}" + (f" ({reason})" if reason else "")
    if status < 400:
        return InvalidInput(
            f"{said}, a redirect, which Keryx does not follow; if the repository has moved, use `git remote set-url`"
        )
    if status == 429 or (status == 403 and "rate limit" in reason.lower()):
        return TooMany(f"{said}; try again later")
    if status in (401, 403, 404):
        kind = NotFound if status == 404 else Forbidden
        if not login:
            return kind(f"{said}; if it needs a login, {how_to_log_in}")
        problem = "is wrong or has expired" if status == 401 else "may lack access"
        return kind(f"{said}; the login from {login.source} {problem}")
    return Unavailable(f"{said}; try again later") if status >= 500 else Rejected(said)


def _reason(data: Any) -> str:
    """Gather the words of an error. GitHub details them under `errors`, and GitLab may give lists and tables."""
    fields = data if isinstance(data, dict) else {}
    found = [fields.get(key) for key in ("message", "errors", "error", "error_description")]
    return "; ".join(each if isinstance(each, str) else json.dumps(each) for each in found if each)


def _line(text: str, login: Login | None) -> str:
    for secret in (login.encoded, login.secret, json.dumps(login.secret)[1:-1]) if login else ():
        text = text.replace(secret, MASK)
    return first_line(visible(" ".join(text[:2_000].split())), 300)
