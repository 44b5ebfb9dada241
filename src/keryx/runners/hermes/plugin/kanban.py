"""Asking a person about blocked Kanban cards.

A worker exits when it blocks its card, so a separate process, the courier, fetches the decision, and ends when no card
waits. It keeps no list: the boards say what is blocked, the hub what was decided, and a marker file what was handled.
So any Hermes that starts later can carry on.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .hub import Action, CallRefused, NoAnswerFromHub, PluginHubClient

_LOOK_SECONDS = 20
_POLL_SECONDS = 2
_GIVE_UP_SECONDS = 600
_CARDS = """
SELECT task.id, task.title, task.status, event.id, event.created_at, event.payload
FROM tasks AS task JOIN task_events AS event ON event.id = (
    SELECT max(id) FROM task_events WHERE task_id = task.id
    AND kind IN ('created', 'blocked', 'gave_up', 'unblocked', 'claimed', 'status', 'review_requested'))
WHERE task.status IN ('blocked', 'review')
"""


@dataclass(frozen=True)
class Card:
    key: str
    """Identifies this one block of the card, so that an approval does not carry over to the next."""
    parameters: dict[str, str]


class Boards:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.root = Path(os.environ.get("HERMES_KANBAN_HOME") or settings["hermes_root"]).expanduser()
        self.markers = self.root / "keryx-cards"
        self._program = settings["hermes"]

    def waiting(self) -> list[Card]:
        return [card for card in self.held_up() if not (self.markers / card.key).exists()]

    def held_up(self) -> list[Card]:
        files = {"default": self.root / "kanban.db"}
        files |= {file.parent.name: file for file in self.root.glob("kanban/boards/*/kanban.db")}
        return [card for board, file in files.items() if file.exists() for card in _cards_in(board, file)]

    def run(self, card: Card, command: str, *words: str) -> None:
        argv = [self._program, "kanban", "--board", card.parameters["board"], command, *words]
        # A worker's variables would pin the command to that worker's own card and board.
        env = {name: value for name, value in os.environ.items() if not name.startswith("HERMES_KANBAN_")}
        env["HERMES_KANBAN_HOME"] = str(self.root)
        subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120, check=True)

    @contextlib.contextmanager
    def only_courier(self) -> Iterator[bool]:
        self.markers.mkdir(exist_ok=True)
        with (self.markers / "courier.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True


def _cards_in(board: str, file: Path) -> Iterator[Card]:
    rows = []
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(file, timeout=5)) as database:
        rows = database.execute(_CARDS).fetchall()
    for card, title, status, event, at, payload in rows:
        details = json.loads(payload or "{}")
        reason = details.get("reason") or details.get("summary") or details.get("error") or ""
        parameters = {"board": board, "card": card, "title": title, "status": status, "reason": str(reason)[:20_000]}
        yield Card(hashlib.sha256(json.dumps([parameters, event, at]).encode()).hexdigest()[:32], parameters)


def watch(ctx: Any, settings: dict[str, Any]) -> None:
    boards = Boards(settings)

    def look(tool_name: str = "kanban_", **_: Any) -> None:
        if tool_name.startswith("kanban_") and boards.waiting():
            _start_courier(boards)

    def keep_looking() -> None:
        """Poll for cards that the dispatcher, the dashboard or a command blocked, since those fire no hook."""
        while True:
            with contextlib.suppress(Exception):
                look()
            time.sleep(_LOOK_SECONDS)

    ctx.register_hook("kanban_task_blocked", look)
    ctx.register_hook("post_tool_call", look)
    threading.Thread(target=keep_looking, daemon=True).start()


def _start_courier(boards: Boards) -> None:
    with boards.only_courier() as none_is_running:
        if not none_is_running:
            return
    plugins = str(Path(__file__).parents[1])
    start = f"import sys; sys.path.append({plugins!r}); from keryx import kanban; kanban.courier()"
    with (boards.markers / "courier.log").open("w") as log:
        argv = [sys.executable, "-I", "-S", "-c", start]
        subprocess.Popen(argv, cwd="/", stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)


def courier() -> None:
    settings_file = Path(__file__).with_name("settings.json")
    settings = json.loads(settings_file.read_text())
    boards, hub, last_heard = Boards(settings), PluginHubClient.from_settings(settings), time.monotonic()
    asked: dict[str, Action] = {}
    time.sleep(0.2)  # until whoever started it has let go of the lock
    with boards.only_courier() as is_the_one:
        while is_the_one and settings_file.exists() and time.monotonic() - last_heard < _GIVE_UP_SECONDS:
            cards = boards.waiting()
            for key in asked.keys() - {card.key for card in cards}:  # dealt with, here or on the board
                hub.withdraw(asked.pop(key))
            if not cards:
                return
            for card in cards:
                try:
                    asked[card.key] = _follow(boards, hub, card, asked.get(card.key))
                    last_heard = time.monotonic()
                except NoAnswerFromHub:
                    break
                except CallRefused as refusal:
                    print(f"{card.parameters['card']}: {refusal}", flush=True)
            time.sleep(_POLL_SECONDS)


def _follow(boards: Boards, hub: PluginHubClient, card: Card, asked: Action | None) -> Action:
    if asked:
        action = hub.request("GET", f"/v1/actions/{asked['id']}")
    else:
        action = hub.propose("kanban_unblock", card.parameters, proposal_id=card.key, actor={"agent_id": "hermes"})
    if action["status"] == "denied" and action["reasons"][0].startswith("The policy cannot be used"):
        again = f"{card.key}-{int(time.time() // _GIVE_UP_SECONDS)}"  # that is no answer about this card
        return hub.propose("kanban_unblock", card.parameters, proposal_id=again, actor={"agent_id": "hermes"})
    if action["status"] == "waiting" or card not in boards.waiting():
        return action
    if action["status"] == "approved":
        hub.claim(action, will_report=True)
    (boards.markers / card.key).touch()
    if action["status"] == "approved" or action["decision"] == "deny":
        outcome = _pass_on(boards, card, action)
        if action["status"] == "approved":
            return hub.request("POST", f"/v1/actions/{action['id']}/outcome", outcome)
    return action


def _pass_on(boards: Boards, card: Card, action: Action) -> dict[str, str]:
    try:
        boards.run(card, "comment", "--author", "keryx", "--", card.parameters["card"], " ".join(action["reasons"]))
        if action["status"] == "approved":
            boards.run(card, "unblock", "--", card.parameters["card"])
            if card in boards.held_up() and card.parameters["status"] == "review":
                with contextlib.suppress(subprocess.CalledProcessError):  # only a newer Hermes has it
                    boards.run(card, "reopen-review", "--", card.parameters["card"])
            if card in boards.held_up():  # Hermes exits 0 when it refuses
                return {"outcome": "failed", "note": f"Hermes left the card in `{card.parameters['status']}`."}
    except (subprocess.SubprocessError, OSError) as error:
        return {"outcome": "failed", "note": str(getattr(error, "stderr", None) or error)[-1_000:]}
    return {"outcome": "succeeded"}
