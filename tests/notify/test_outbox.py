"""Webhooks and notifications, at receivers on loopback."""

import base64

from standardwebhooks import Webhook

from keryx.db.journal import events_after
from tests.support.gate import Desk, Receiver
from tests.support.machine import until

SECRET = "whsec_" + base64.b64encode(b"twenty-four bytes or more.").decode()


def test_a_webhook_is_signed_and_retried_under_one_id_through_a_crash(machine, tmp_path):
    desk, receiver = Desk(machine.start(), tmp_path), Receiver(500, 302)
    desk.declare(settings={"webhooks": {"ops": {"url": receiver.url, "secret": SECRET, "events": "action.waiting"}}})
    action = desk.propose({"version": "a private word"})
    until(lambda: len(failures(machine)) == 2)
    machine.crash()
    machine.start()
    requests = receiver.received(3)
    assert {(each.path, each.headers["webhook-id"]) for each in requests} == {("/", requests[0].headers["webhook-id"])}
    message = Webhook(SECRET).verify(requests[2].body, dict(requests[2].headers))
    assert (message["type"], message["data"]["action_id"]) == ("action.waiting", action["id"])
    assert b"private" not in requests[2].body


def failures(machine):
    with machine.store.read() as reader:
        return events_after(reader, 0, None, kinds=["delivery.failed"])


def test_a_person_gets_a_notice_a_reminder_and_word_of_the_expiry_with_a_link_that_decides_nothing(desk):
    receiver = Receiver()
    notify = {"urls": receiver.url.replace("http", "json"), "projects": desk.project}
    desk.declare(expires_seconds=8, settings={"notify": notify, "public_url": "https://keryx.example"})
    desk.propose(token=desk.hub.outsider("agent"))
    action = desk.propose({"version": "@everyone https://elsewhere.example"})
    message = receiver.received()[0].json["message"]
    assert message.endswith(f"https://keryx.example/actions/{action['id']}") and "elsewhere" not in message
    assert desk.hub.request("GET", f"/actions/{action['id']}?decision=accept", token=desk.first)[0] == 303
    assert [each.json["title"].removeprefix("Keryx: shop: deploy ") for each in receiver.received(3)] == [
        "needs your decision",
        "still needs your decision",
        "expired, and was not done",
    ]
    assert desk.runs == []
