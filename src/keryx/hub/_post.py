"""Webhooks, notifications and callbacks. Each is queued with its event, and tried until it arrives."""

import hashlib
import json
import logging
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from keryx.gate import notify, post_callback, post_webhook
from keryx.hub._bridge_export import send_stop_event
from keryx.hub._kit import Kits
from keryx.hub._queue import Queue
from keryx.model.action import Action, answer_for_origin
from keryx.model.config import Config
from keryx.model.errors import KeryxError
from keryx.model.event import Event, EventData
from keryx.model.gate_config import NotifyConfig, WebhookConfig
from keryx.model.record import Record
from keryx.store import Reader, Store, Transaction
from keryx.store._actions import get_action, get_terms, save_terms
from keryx.store._tasks import get_task

logger = logging.getLogger(__name__)
RETRY_SECONDS = (1, 5, 30, 120, 600, 1_800, 7_200, 18_000, 36_000)
_HEADLINES = {
    "action.waiting": "needs your decision",
    "action.reminder": "still needs your decision",
    "action.expired": "expired, and was not done",
    "action.unknown": "may or may not have happened",
    "task.waiting": "needs your review",
}


class Parcel(Record):
    """A workflow's argument, so it holds no address and no secret: `to` is looked up at each try."""

    kind: Literal["webhook", "notification", "callback", "stop_event"]
    to: str
    project: str
    id: str = ""
    title: str = ""
    body: str = ""
    failures: int = 0


@dataclass(frozen=True)
class Post:
    store: Store
    kits: Kits
    queue: Queue
    own_url: str

    @property
    def public_url(self) -> str:
        return (self.kits.current.config.public_url or self.own_url).rstrip("/")

    def announce(self, transaction: Transaction, event: Event) -> None:
        kit = self.kits.current
        if event.kind.startswith("delivery.") or not (kit.config.webhooks or kit.config.notify.urls):
            return
        subject = f"actions/{event.action_id}" if event.action_id else event.task_id and f"tasks/{event.task_id}"
        link = f"{self.public_url}/{subject or 'inbox'}"
        parcels = []
        for name, webhook in kit.config.webhooks.items():
            if _covers(webhook, event) and _asks_for(webhook, event):
                data = kit.redactor.json({**event.model_dump(mode="json"), "url": link})
                body = json.dumps({"type": event.kind, "timestamp": event.at.isoformat(), "data": data})
                message_id = f"evt_{event.at:%Y%m%d%H%M%S}_{event.seq}"
                parcels.append(Parcel(kind="webhook", to=name, project=event.project, id=message_id, body=body))
        if _covers(kit.config.notify, event) and (notice := _notice(transaction, kit.config.notify, event)):
            title, body = kit.redactor.text(notice[0]), f"{notice[1]}\n{link}"
            parcels += [
                Parcel(kind="notification", to=_fingerprint(url), project=event.project, title=title, body=body)
                for url in kit.config.notify.urls
            ]
        for parcel in parcels:
            self.queue.later(transaction, "deliver", parcel.model_dump_json())

    def call_back(self, transaction: Transaction, action: Action, delay: float = 0, *, once: bool = False) -> None:
        parcel = Parcel(kind="callback", to=action.id, project=action.project, failures=len(RETRY_SECONDS) * once)
        self.queue.later(transaction, "deliver", parcel.model_dump_json(), delay)

    def tell_of_stop(self, transaction: Transaction, request_id: str, project: str) -> None:
        """A Hermes Satellite client's callback."""
        self.queue.later(
            transaction, "deliver", Parcel(kind="stop_event", to=request_id, project=project).model_dump_json()
        )

    def deliver(self, packed: str) -> None:
        """A workflow step. After a crash it may send again, under the same id."""
        parcel, error = Parcel.model_validate_json(packed), None
        try:
            self._send(self.kits.current.config, parcel)
        except Exception as failure:
            cause = str(failure) if isinstance(failure, KeryxError) else type(failure).__name__
            error = self.kits.current.redactor.text(cause)
            logger.warning("%s %s: %s", parcel.kind, parcel.to, error)
        if error is None and parcel.kind != "callback":
            return
        with self.store.write() as transaction:
            again = error is not None and parcel.failures < len(RETRY_SECONDS)
            if again:
                retry = parcel.changed(failures=parcel.failures + 1).model_dump_json()
                self.queue.later(transaction, "deliver", retry, RETRY_SECONDS[parcel.failures])
            _note(transaction, parcel, error, again)

    def _send(self, config: Config, parcel: Parcel) -> None:
        """To whom the config still names."""
        if parcel.kind == "webhook" and parcel.to in config.webhooks:
            post_webhook(config.webhooks[parcel.to], parcel.id, parcel.body)
        elif parcel.kind == "notification":
            for url in {url for url in config.notify.urls if _fingerprint(url) == parcel.to}:
                notify(url, parcel.title, parcel.body)
        elif parcel.kind == "stop_event":
            send_stop_event(self.kits.current, self.store, parcel.to)
        elif parcel.kind == "callback":
            with self.store.read() as reader:
                action, terms = get_action(reader, parcel.to), get_terms(reader, parcel.to)
            if (callback := terms.callback) and not callback.done:
                body = {**answer_for_origin(action, terms.envelope), "id": action.id, "metadata": callback.echo}
                post_callback(callback.url, config.callback_urls, json.dumps(body))


def _covers(subscriber: WebhookConfig | NotifyConfig, event: Event) -> bool:
    return subscriber.projects is None or event.project in subscriber.projects


def _asks_for(subscriber: WebhookConfig | NotifyConfig, event: Event) -> bool:
    return any(fnmatchcase(event.kind, glob) for glob in subscriber.events)


def _fingerprint(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:12]


def _notice(reader: Reader, settings: NotifyConfig, event: Event) -> tuple[str, str] | None:
    """A title and a body, with no word of an agent's in them: a chat service would make links and mentions of it."""
    ended = get_task(reader, event.task_id or "") if event.kind in ("task.finished", "task.failed") else None
    in_inbox = ended is not None and ended.awaits_a_word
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


def _note(transaction: Transaction, parcel: Parcel, error: str | None, again: bool) -> None:
    data: EventData = {"kind": parcel.kind, "to": parcel.to, "error": error, "will_retry": again}
    action_id = parcel.to if parcel.kind == "callback" else None
    if action_id and (terms := get_terms(transaction, action_id)).callback and not terms.callback.done:
        callback = terms.callback.changed(error=error, done=error is None)
        save_terms(transaction, action_id, terms.changed(callback=callback))
    transaction.record(f"delivery.{'failed' if error else 'made'}", parcel.project, "hub", data, None, action_id)
