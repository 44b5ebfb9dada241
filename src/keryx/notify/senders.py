"""Telling others: callbacks, signed webhooks and notifications. Each raises Unavailable if it did not arrive."""

import binascii
import logging
import re
from collections.abc import Mapping, Sequence

from keryx.core.errors import InvalidInput, Unavailable
from keryx.core.records import now
from keryx.core.variables import expanded
from keryx.notify.settings import WebhookConfig

_SECONDS = 10
# Stricter than a URL parser, so that no two parsers can differ on the host.
_PLAIN_URL = re.compile(
    r"(https?)://([a-z0-9.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}|\*))?(/[\w.~%!$&'()*+,;=:@/-]*)?(\?[!-~]*)?",
    re.ASCII | re.IGNORECASE,
)
_LEAVES_ITS_FOLDER = re.compile(r"/(\.|%2e){2}|%2f|%5c", re.IGNORECASE)


def check_callback(url: str, allowed: Sequence[str]) -> None:
    target = _PLAIN_URL.fullmatch(url)
    if target is None or target[3] == "*" or _LEAVES_ITS_FOLDER.search(target[4] or ""):
        raise InvalidInput("the callback address must be a plain http or https URL, with no user name and no `..`")
    if not any(_covers(entry, target) for entry in filter(None, map(_PLAIN_URL.fullmatch, allowed))):
        origin = f"{target[1]}://{target[2]}:{_port(target)}"
        raise InvalidInput(f"the callback address at {origin} is not under `callback_urls` in the hub's config.toml")


def _port(url: re.Match[str]) -> str:
    return url[3] or ("443" if url[1].lower() == "https" else "80")


def _covers(entry: re.Match[str], target: re.Match[str]) -> bool:
    same_host = (entry[1].lower(), entry[2].lower()) == (target[1].lower(), target[2].lower())
    below = f"{target[4] or ''}/".startswith(f"{(entry[4] or '').rstrip('/')}/")
    return same_host and _port(entry) in ("*", _port(target)) and below


def post_callback(url: str, allowed: Sequence[str], body: str) -> None:
    check_callback(url, allowed)  # the list may have changed since it was asked for
    _post(url, body, {})


def post_webhook(config: WebhookConfig, message_id: str, body: str) -> None:
    from standardwebhooks import Webhook

    try:
        signature = Webhook(expanded(config.secret)).sign(message_id, at := now(), body)
    except (binascii.Error, RuntimeError, ValueError):
        raise Unavailable("its `secret` is not base64") from None
    headers = {"webhook-id": message_id, "webhook-timestamp": str(int(at.timestamp())), "webhook-signature": signature}
    _post(expanded(config.url), body, headers)


def _post(url: str, body: str, headers: Mapping[str, str]) -> None:
    """Send JSON. A redirect is a failure, since following it would lead off the allow list."""
    import httpx2

    headers = {"Content-Type": "application/json", **headers}
    try:
        with httpx2.stream("POST", url, content=body.encode(), headers=headers, timeout=_SECONDS) as response:
            if not response.is_success:
                raise Unavailable(f"it answered {response.status_code}")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise Unavailable(f"it did not answer ({type(error).__name__})") from None


def notify(url: str, title: str, body: str) -> None:
    try:
        import apprise
    except ImportError:
        raise Unavailable("notifications need the `notify` extra: install Keryx as `.[notify]`") from None
    logging.getLogger("apprise").disabled = True  # its warnings quote URLs, which hold credentials
    sender = apprise.Apprise()
    if not sender.add(expanded(url)):
        raise Unavailable("Apprise does not know this kind of URL")
    if not sender.notify(title=title, body=body, body_format=apprise.NotifyFormat.TEXT):
        raise Unavailable("the service did not take it")
