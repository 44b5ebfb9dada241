"""Webhooks, notifications and callbacks. Each is queued with its event, and tried until it arrives.

A function that sends one raises Unavailable if it did not arrive.
"""

import binascii
import hashlib
import json
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, Protocol

from keryx.actions.queries import get_action, get_terms, save_terms
from keryx.core.errors import InvalidInput, KeryxError, Unavailable
from keryx.core.events import Event, EventData
from keryx.core.operations import Reloader
from keryx.core.records import Record, now
from keryx.core.redaction import Redactor
from keryx.core.variables import expanded
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.db.workflows import Workflows
from keryx.notify.settings import NotifyConfig, NotifySettings, WebhookConfig
from keryx.tasks.queries import get_task

logger = logging.getLogger(__name__)
RETRY_SECONDS = (1, 5, 30, 120, 600, 1_800, 7_200, 18_000, 36_000)
_HEADLINES = {
    "action.waiting": "needs your decision",
    "action.reminder": "still needs your decision",
    "action.expired": "expired, and was not done",
    "action.unknown": "may or may not have happened",
    "task.waiting": "needs your review",
    "landing.stopped": "was not landed",
}
_SECONDS = 10
# Stricter than a URL parser, so that no two parsers can differ on the host.
_PLAIN_URL = re.compile(
    r"(https?)://([a-z0-9.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}|\*))?(/[\w.~%!$&'()*+,;=:@/-]*)?(\?[!-~]*)?",
    re.ASCII | re.IGNORECASE,
)
_LEAVES_ITS_FOLDER = re.compile(r"/(\.|%2e){2}|%2f|%5c", re.IGNORECASE)


class NotifyServices(Protocol):
    redactor: Redactor

    @property
    def config(self) -> NotifySettings: ...


class OutboundMessage(Record):
    """A message to be delivered.

    It is a workflow's argument, so it holds no address or secret: `to` is looked up at each try.
    """

    kind: Literal["webhook", "notification", "callback", "stop_event"]
    to: str
    project: str
    id: str = ""
    title: str = ""
    body: str = ""
    failures: int = 0


@dataclass(frozen=True)
class Outbox:
    store: Store
    reloader: Reloader[NotifyServices]
    workflows: Workflows
    own_url: str
    senders: Mapping[str, Callable[[str], None]]
    """For each other kind of message: what sends it, given its `to`."""

    @property
    def public_url(self) -> str:
        return (self.reloader.current.config.public_url or self.own_url).rstrip("/")

    def announce(self, transaction: Transaction, event: Event) -> None:
        services = self.reloader.current
        if event.kind.startswith("delivery.") or not (services.config.webhooks or services.config.notify.urls):
            return
        subject = f"actions/{event.action_id}" if event.action_id else event.task_id and f"tasks/{event.task_id}"
        link = f"{self.public_url}/{subject or 'inbox'}"
        messages = []
        for name, webhook in services.config.webhooks.items():
            if _covers(webhook, event) and _asks_for(webhook, event):
                data = services.redactor.json({**event.model_dump(mode="json"), "url": link})
                body = json.dumps({"type": event.kind, "timestamp": event.at.isoformat(), "data": data})
                message_id = f"evt_{event.at:%Y%m%d%H%M%S}_{event.seq}"
                messages.append(
                    OutboundMessage(kind="webhook", to=name, project=event.project, id=message_id, body=body)
                )
        if _covers(services.config.notify, event) and (notice := _notice(transaction, services.config.notify, event)):
            title, body = services.redactor.text(notice[0]), f"{notice[1]}\n{link}"
            messages += [
                OutboundMessage(
                    kind="notification", to=_fingerprint(url), project=event.project, title=title, body=body
                )
                for url in services.config.notify.urls
            ]
        for message in messages:
            enqueue_message(self.workflows, transaction, message)

    def deliver(self, packed: str) -> None:
        """Send a message, and queue a retry if that fails. After a crash it may send again, under the same id."""
        message, error = OutboundMessage.model_validate_json(packed), None
        try:
            self._send(self.reloader.current.config, message)
        except Exception as failure:
            cause = str(failure) if isinstance(failure, KeryxError) else type(failure).__name__
            error = self.reloader.current.redactor.text(cause)
            logger.warning("%s %s: %s", message.kind, message.to, error)
        if error is None and message.kind != "callback":
            return
        with self.store.write() as transaction:
            again = error is not None and message.failures < len(RETRY_SECONDS)
            if again:
                retry = message.changed(failures=message.failures + 1)
                enqueue_message(self.workflows, transaction, retry, RETRY_SECONDS[message.failures])
            _note(transaction, message, error, again)

    def _send(self, config: NotifySettings, message: OutboundMessage) -> None:
        """Send a message, if the config still names its receiver."""
        if message.kind == "webhook" and message.to in config.webhooks:
            post_webhook(config.webhooks[message.to], message.id, message.body)
        elif message.kind == "notification":
            for url in {url for url in config.notify.urls if _fingerprint(url) == message.to}:
                notify(url, message.title, message.body)
        elif message.kind in self.senders:
            self.senders[message.kind](message.to)


def enqueue_message(workflows: Workflows, transaction: Transaction, message: OutboundMessage, delay: float = 0) -> None:
    workflows.enqueue(transaction, "deliver", message.model_dump_json(), delay)


def _covers(subscriber: WebhookConfig | NotifyConfig, event: Event) -> bool:
    return subscriber.projects is None or event.project in subscriber.projects


def _asks_for(subscriber: WebhookConfig | NotifyConfig, event: Event) -> bool:
    return any(fnmatchcase(event.kind, glob) for glob in subscriber.events)


def _fingerprint(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:12]


def _notice(reader: Reader, settings: NotifyConfig, event: Event) -> tuple[str, str] | None:
    """Write a notification's title and body.

    They hold no text of an agent's, of which a chat would make links and mentions.
    """
    ended = get_task(reader, event.task_id or "") if event.kind in ("task.finished", "task.failed") else None
    in_inbox = ended is not None and ended.with_landing_dismissed().is_in_the_inbox  # a landing has its own notice
    if not settings.urls or not (in_inbox or _asks_for(settings, event)):
        return None
    what = _HEADLINES.get(event.kind, event.kind.partition(".")[2])
    if ended and in_inbox:
        what = f"was given up on ({ended.failure.kind})" if ended.failure else "awaits your acceptance"
    elif event.data.get("reason") == "budget":
        what = "is held by a budget"
    elif event.data.get("reason") == "question":
        what = "has a question for you"
    if event.action_id is None:
        verdict = f" The verdict is {event.data['verdict']}." if "verdict" in event.data else ""
        subject = f"task {event.task_id}" if event.task_id else event.kind.partition(".")[0]
        return f"Keryx: {subject} {what}", f"In the project {event.project}.{verdict}"
    action = get_action(reader, event.action_id)
    name = ": ".join(re.sub(r"[^\w-]+", " ", word, flags=re.ASCII)[:64] for word in action.action.name.split(".", 1))
    until = f" It expires at {action.expires_at:%Y-%m-%d %H:%M} UTC." if action.status == "waiting" else ""
    return (
        f"Keryx: {name} {what}",
        f"Asked by {action.authenticated_principal}, in the project {action.project}.{until}",
    )


def _note(transaction: Transaction, message: OutboundMessage, error: str | None, again: bool) -> None:
    data: EventData = {"kind": message.kind, "to": message.to, "error": error, "will_retry": again}
    action_id = message.to if message.kind == "callback" else None
    if action_id and (terms := get_terms(transaction, action_id)).callback and not terms.callback.done:
        callback = terms.callback.changed(error=error, done=error is None)
        save_terms(transaction, action_id, terms.changed(callback=callback))
    transaction.record("delivery.failed" if error else "delivery.made", message.project, "hub", data, None, action_id)


def check_callback(url: str, allowed: Sequence[str]) -> None:
    target = _PLAIN_URL.fullmatch(url)
    if target is None or target[3] == "*" or _LEAVES_ITS_FOLDER.search(target[4] or ""):
        raise InvalidInput("the callback address must be a plain http or https URL, with no user name and no `..`")
    if not any(_allows(entry, target) for entry in filter(None, map(_PLAIN_URL.fullmatch, allowed))):
        origin = f"{target[1]}://{target[2]}:{_port(target)}"
        raise InvalidInput(f"the callback address at {origin} is not under `callback_urls` in the hub's config.toml")


def _port(url: re.Match[str]) -> str:
    return url[3] or ("443" if url[1].lower() == "https" else "80")


def _allows(entry: re.Match[str], target: re.Match[str]) -> bool:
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
